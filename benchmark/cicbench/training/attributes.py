"""What a learner holds outside its `state`, which a resumed run must hold again."""

import hashlib
import random
from collections.abc import Collection, Mapping, Set
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from cicbench.code_digests import code_digests, digest_of
from cicbench.learners.learner import Learner, Lesson
from cicbench.learners.memory import Memory
from cicbench.models.model import Model
from cicbench.plugins import is_outside


def attribute_digests(learner: Learner, model: Model) -> dict[str, str]:
    """Hash each attribute of a learner and of its classes. The lesson and the model are skipped."""
    skipped = {id(model), id(learner.state)}
    return {k: digest_of(_content(v, skipped)) for k, v in attributes_of(learner).items()}


def has_state(learner: Learner, model: Model) -> bool:
    """Whether it holds anything but its settings, the lesson, the model and single values."""
    held = [each for each in attributes_of(learner).values() if each is not model]
    return bool(learner.state) or any(
        _parts(each) if not isinstance(each, torch.Tensor | np.ndarray) else each.ndim
        for each in held
        if not isinstance(each, str | Lesson | Memory | type)
    )


def attributes_of(learner: Learner) -> dict[str, Any]:
    owners = [*filter(is_outside, reversed(type(learner).__mro__)), learner]
    return {
        name: value
        for owner in owners
        for name, value in vars(owner).items()
        if not (name.startswith("__") or name in ("state", "settings", "_abc_impl"))
    }


def _content(value: Any, skipped: set[int]) -> object:
    if isinstance(value, None | int | float | str | bytes | np.generic):
        return value
    if isinstance(value, torch.Tensor):
        value = value.detach().to_dense().cpu().flatten().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hashlib.sha256(value.tobytes()).digest()
    if id(value) in skipped or isinstance(value, type):
        return None
    parts = [_content(part, skipped | {id(value)}) for part in _parts(value)]
    return sorted(map(repr, parts)) if isinstance(value, Set) else parts


def _parts(value: Any) -> Collection[Any]:
    if isinstance(value, Lesson):
        return [value.index]  # the loop restores the current one, and no earlier one
    if isinstance(value, Model):
        return value.trained_tensors().values()  # without the frozen weights of a pretrained one
    if hasattr(value, "state_dict"):  # a module, an optimizer or a memory
        return [value.state_dict()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Collection):
        return value
    if isinstance(value, random.Random | np.random.RandomState | torch.Generator):
        return [value.getstate() if isinstance(value, random.Random) else value.get_state()]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    is_a_record = (
        is_dataclass(value) or isinstance(value, SimpleNamespace) or bool(code_digests(type(value)))
    )
    return [getattr(value, "__dict__", None)] if is_a_record else []
