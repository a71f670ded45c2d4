"""A pretrained base, whose weights are held once however many models are built on it."""

import copy
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from cicbench import hub
from cicbench.errors import CicbenchError

_SAMPLE_STEP = 997


class FrozenWeight(nn.Parameter):
    """A weight that copies of a model share, as a teacher does with its student."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def frozen_base(kind: str, model: str, precision: str) -> Any:
    """Give a model with modules of its own, so that hooks stay apart, and the shared weights."""
    base, sample = _loaded(kind, model, precision)
    if any(w.requires_grad for w in base.parameters()) or not torch.equal(_sample(base), sample):
        _loaded.cache_clear()
        raise CicbenchError(
            f"The learner has thawed or changed the frozen weights of {hub.short_name(model)}, "
            "which no checkpoint holds. Train only the model's `trained_tensors`, or an adapter."
        )
    return copy.deepcopy(base)


@lru_cache(maxsize=1)
def _loaded(kind: str, model: str, precision: str) -> tuple[Any, Tensor]:
    with torch.random.fork_rng(devices=[]):  # a run must not depend on whether it loaded the base
        base = hub.load_weights(kind, model, precision)
    for weights in base.parameters():
        weights.__class__ = FrozenWeight
    return base, _sample(base)


def _sample(base: nn.Module) -> Tensor:
    return torch.cat([w.detach().flatten()[::_SAMPLE_STEP].cpu() for w in base.parameters()])
