"""What the settings of models and learners are made of."""

import hashlib
import sys
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")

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


def opt_in(default: T, changes_result: bool = True) -> T:
    """Declare a built-in setting that changes nothing at its default.

    Until it is changed, it is no part of a run's declaration. One that changes no result, but for
    rounding, never is. If a user's learner or decoder has a setting of the same name, the name
    alone means the user's.
    """
    return field(default=default, metadata={"opt_in": True, "changes_result": changes_result})


def opt_in_names(settings: Any) -> set[str]:
    """Name the opt-in settings of a class of settings, or of an instance of one."""
    return {each.name for each in fields(settings) if each.metadata.get("opt_in")}


def undeclared_names(settings: Any) -> set[str]:
    """Name the opt-in settings that are no part of this run's declaration."""
    return {
        each.name
        for each in fields(settings)
        if each.metadata.get("opt_in")
        and (getattr(settings, each.name) == each.default or not each.metadata["changes_result"])
    }


def without_numpy(value: Any) -> Any:
    """Give a seed or a setting with Python's own numbers in place of NumPy's."""
    if isinstance(value, dict):
        return {key: without_numpy(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_numpy, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def derived_seed(*parts: object) -> int:
    """A seed for one purpose. With one for each epoch, no generator's state needs saving."""
    return int.from_bytes(hashlib.sha256(repr(without_numpy(parts)).encode()).digest()[:7])
