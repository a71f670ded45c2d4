"""The types of the settings of models and learners, and derived seeds."""

import hashlib
import sys
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

Count = Annotated[int, msgspec.Meta(ge=1)]
"""A setting that is a whole number of 1 or more."""
Positive = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
"""A setting that is a finite number above 0."""
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
"""A setting that is a finite number of 0 or more."""
CountOrZero = Annotated[int, msgspec.Meta(ge=0)]
Width = Annotated[int, msgspec.Meta(ge=1, le=8192)]
MostWords = Annotated[int, msgspec.Meta(ge=1, le=1000)]


@dataclass(frozen=True)
class NoSettings:
    """The settings of a model or a learner that has none."""


def without_numpy(value: Any) -> Any:
    """Replace NumPy's numbers in a seed or a setting with Python's own."""
    if isinstance(value, dict):
        return {key: without_numpy(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_numpy, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def derived_seed(*parts: object) -> int:
    """Derive a seed for one purpose. With one for each epoch, no RNG state needs saving."""
    return int.from_bytes(hashlib.sha256(repr(without_numpy(parts)).encode()).digest()[:7])
