"""Whether two entries differ by more than the luck of their seeds and of the test images."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, stdtrit

from cicbench.metrics.bootstrap import interval
from cicbench.metrics.ngrams import Floats

LEVEL = 0.05
_Z = float(ndtri(1 - LEVEL / 2))
_LARGEST_Z = 8.0  # so p is never below 1e-15
_ROUNDING = 1e-12


class Difference(NamedTuple):
    """NaN is undefined."""

    difference: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan


def difference(ours: Floats, theirs: Floats) -> Difference:
    """Test the difference of two means over seeds, with a 95% interval and a two-sided p-value.

    Each side is (seeds, 1 + resamples): a score, and that score in each resample of the images.
    The images give a bootstrap margin, and the seeds give that of Welch's t-test. The two add in
    squares (Banerjee, 1960), and p is the level at which the interval would just reach 0.
    Resampling three seeds, or one t-test on the summed variances, finds too many differences.
    """
    gaps = ours.mean(axis=0) - theirs.mean(axis=0)
    gap, bounds = float(gaps[0]), interval(gaps[1:])
    if bounds is None or math.isnan(gap):
        return Difference(gap)
    # The interval's width stands in for the spread, since forgetting's resamples have outliers.
    of_images = (bounds[1] - bounds[0]) / (2 * _Z)
    of_seeds, degrees = _seed_error(ours[:, 0], theirs[:, 0])

    def margin(z: float) -> float:
        return math.hypot(z * of_images, stdtrit(degrees, ndtr(-z)) * of_seeds)

    if abs(gap) <= margin(0) + _ROUNDING:
        z = 0.0
    elif abs(gap) >= margin(_LARGEST_Z):
        z = _LARGEST_Z
    else:
        z = brentq(lambda z: margin(z) - abs(gap), 0, _LARGEST_Z)
    return Difference(gap, gap - margin(_Z), gap + margin(_Z), float(2 * ndtr(-z)))


def _seed_error(*sides: Floats) -> tuple[float, float]:
    """Give the standard error that the seeds add to a difference, and its degrees of freedom."""
    repeated = [scores for scores in sides if len(scores) > 1]
    # A single run is taken to vary as much as the other side's runs do.
    single = len(sides) - len(repeated)
    parts = [(float(s.var(ddof=1)) * (1 / len(s) + single), len(s) - 1) for s in repeated]
    if not (variance := sum(part for part, _ in parts)):
        return 0, 1
    return math.sqrt(variance), 1 / sum((part / variance) ** 2 / each for part, each in parts)


def holm(p_values: ArrayLike) -> Floats:
    """Correct p-values for their number (Holm, 1979). Undefined ones stay so, and do not count."""
    corrected = np.array(p_values, dtype=float)
    order = np.argsort(corrected)[: np.isfinite(corrected).sum()]
    scaled = corrected[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return corrected
