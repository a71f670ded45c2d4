"""Whether two entries differ by more than the luck of their seeds and of the test images."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from cicbench.metrics.bootstrap import interval
from cicbench.metrics.ngrams import Floats

LEVEL = 0.05
_NORMAL_WIDTH = 2 * 1.96  # of a 95% interval, in standard errors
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
    Resampling three seeds would find differences that are not there, so this is a t-test, whose
    variance is the sum of the images' and the seeds'.
    """
    gaps = ours.mean(axis=0) - theirs.mean(axis=0)
    gap, bounds = float(gaps[0]), interval(gaps[1:])
    if bounds is None or math.isnan(gap):
        return Difference(gap)
    # The interval's width stands in for the spread, since forgetting's resamples have outliers.
    of_images = ((bounds[1] - bounds[0]) / _NORMAL_WIDTH) ** 2
    of_seeds = _seed_variances(ours[:, 0], theirs[:, 0])
    variance = of_images + sum(part for part, _ in of_seeds)
    error = math.sqrt(variance)
    if error < _ROUNDING:
        return Difference(gap, gap, gap, float(abs(gap) < _ROUNDING))
    doubt = sum(part**2 / degrees for part, degrees in of_seeds)
    degrees = variance**2 / max(doubt, _ROUNDING * variance**2)
    margin = float(stdtrit(degrees, 1 - LEVEL / 2)) * error
    return Difference(gap, gap - margin, gap + margin, float(2 * stdtr(degrees, -abs(gap) / error)))


def _seed_variances(*sides: Floats) -> list[tuple[float, int]]:
    """Give what the seeds add to the variance of a difference, with its degrees of freedom."""
    repeated = [scores for scores in sides if len(scores) > 1]
    # A single run is taken to vary as much as the other side's runs do.
    single = len(sides) - len(repeated)
    return [(float(s.var(ddof=1)) * (1 / len(s) + single), len(s) - 1) for s in repeated]


def holm(p_values: ArrayLike) -> Floats:
    """Correct p-values for their number (Holm, 1979). Undefined ones stay so, and do not count."""
    corrected = np.array(p_values, dtype=float)
    order = np.argsort(corrected)[: np.isfinite(corrected).sum()]
    scaled = corrected[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return corrected
