"""What a learner holds: its size, and whether a resumed run holds it again."""

import hashlib
import random
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cicbench.code_digests import code_digests, digest_of
from cicbench.learners.learner import Learner, Lesson
from cicbench.learners.memory import Memory
from cicbench.models.model import Model
from cicbench.plugins import is_outside

Array = torch.Tensor | NDArray[Any]
_SCALAR = None | int | float | str | bytes | np.generic


def attribute_digests(learner: Learner, model: Model, lesson: Lesson) -> dict[str, str]:
    """Hash all that a learner may change and that the loop does not save."""
    held = attributes_of(learner) | {
        "settings": learner.settings,
        "lesson.examples": "\n".join(f"{each.image_id} {each.text}" for each in lesson.examples),
    }
    skipped = {id(model), id(learner.state)}
    return {name: digest_of([*map(_content, _leaves(held[name], skipped))]) for name in held}


def has_state(learner: Learner, model: Model) -> bool:
    """Whether it holds anything but its settings, the lesson, the model and single values."""
    held = [each for each in attributes_of(learner).values() if each is not model]
    return bool(learner.state) or any(
        each.ndim if isinstance(each, torch.Tensor | np.ndarray) else len(_parts(each))
        for each in held
        if not isinstance(each, str | Lesson | Memory)
    )


def attributes_of(learner: Learner) -> dict[str, Any]:
    """Return the attributes of a learner and of its classes, but for `state` and `settings`."""
    owners = [*filter(is_outside, reversed(type(learner).__mro__)), learner]
    return {
        name: value
        for owner in owners
        for name, value in vars(owner).items()
        if not (name.startswith("__") or name in ("state", "settings", "_abc_impl"))
    }


def arrays_in(value: Any) -> Iterator[Array]:
    return filter(_is_array, _leaves(value, set()))


def _leaves(value: Any, skipped: set[int]) -> Iterator[Any]:
    """Yield the scalars and arrays within a value, and the length of each container."""
    if isinstance(value, _SCALAR) or _is_array(value):
        yield value
    elif id(value) not in skipped:
        yield len(parts := _parts(value))
        for part in parts:
            yield from _leaves(part, skipped | {id(value)})


def _is_array(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not value.is_sparse
    return isinstance(value, np.ndarray) and value.dtype != object


def _content(leaf: Any) -> object:
    if isinstance(leaf, torch.Tensor):
        flat = leaf.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        leaf = flat.view(torch.uint8).numpy()
    return hashlib.sha256(leaf.tobytes()).digest() if isinstance(leaf, np.ndarray) else leaf


def _parts(value: Any) -> Collection[Any]:
    if isinstance(value, type):
        return []
    if isinstance(value, Lesson):
        return [value.index]  # the loop restores the current one, and no earlier one
    if isinstance(value, Model):
        return value.trained_tensors().values()  # without the frozen weights of a pretrained one
    if isinstance(value, torch.nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, torch.Tensor):  # a sparse one
        return [value.to_dense()]
    for method in ("state_dict", "to_numpy"):  # an optimizer or a memory; a frame
        if hasattr(value, method):
            return [getattr(value, method)()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Collection):
        return sorted(value, key=repr) if isinstance(value, Set) else value
    if isinstance(value, random.Random | np.random.RandomState | torch.Generator):
        return [value.getstate() if isinstance(value, random.Random) else value.get_state()]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    is_a_record = (
        is_dataclass(value) or isinstance(value, SimpleNamespace) or bool(code_digests(type(value)))
    )
    return [getattr(value, "__dict__", None)] if is_a_record else []
