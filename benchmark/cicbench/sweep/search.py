"""The settings that tuning tries: a full grid, or a budget of quasi-random points."""

import hashlib
import math
from collections.abc import Container, Mapping
from itertools import product
from typing import Any

from cicbench.errors import CicbenchError
from cicbench.sweep.plan import Range

Point = dict[str, Any]
Space = Mapping[str, list[Any] | Range]

_MOST_DRAWS = 10_000  # a space of lists or integers may have fewer points than the budget
_SIGNIFICANT_DIGITS = 3


def grid(space: Space) -> list[Point]:
    lists = {key: values for key, values in space.items() if isinstance(values, list)}
    if ranges := [key for key in space if key not in lists]:
        raise CicbenchError(f"`tune` has a range for {ranges[0]}, so give a number of `trials`.")
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def search(space: Space, count: int, untuned: Point, integers: Container[str]) -> list[Point]:
    """Return distinct Halton points, except the untuned one. A larger count extends the list."""
    from scipy.stats import qmc  # slow to import

    keys, points = sorted(space), list[Point]()
    # Each axis is shifted by an offset that its name seeds, and that no release of SciPy moves.
    offsets = [int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) / 2**32 for key in keys]
    for row in (qmc.Halton(len(keys), scramble=False).random(_MOST_DRAWS) + offsets) % 1:
        if len(points) == count:
            break
        shares = dict(zip(keys, row.tolist(), strict=True))
        point = {key: _value(space[key], shares[key], key in integers) for key in space}
        if point != untuned and point not in points:
            points.append(point)
    return points


def _value(values: list[Any] | Range, share: float, is_integer: bool) -> Any:
    if isinstance(values, list):
        return values[int(share * len(values))]
    # Each integer gets the interval up to the next, so that both ends are as likely as the rest.
    low, high = (
        (math.ceil(values.low), int(values.high) + 1) if is_integer else (values.low, values.high)
    )
    value = low * (high / low) ** share if values.log else low + (high - low) * share
    rounded = float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    return int(value) if is_integer else rounded if low <= rounded <= high else value
