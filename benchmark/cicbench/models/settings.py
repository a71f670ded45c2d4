"""What the settings of models and learners are made of."""

import hashlib
import sys
from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Width = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


def derived_seed(*parts: object) -> int:
    """A seed for one purpose. With one for each epoch, no generator's state needs saving."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])
