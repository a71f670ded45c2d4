"""Intervals and tests that allow for variance between seeds and between test images.

Runs are given as (runs, 1 + resamples): a score, and that score in each resample of the images.
The images give a bootstrap margin, and the runs give that of Student's t. The two add in squares
(Banerjee, 1960). A bootstrap of three seeds, or one t-test on the summed variances, is too narrow.
"""

import math
from bisect import bisect_left
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.special on first use
from numpy.typing import ArrayLike

from cicbench.metrics.bootstrap import Interval, interval
from cicbench.metrics.ngrams import Floats

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)
_Z_STEP, _Z_STEPS = 2.0**-42, 2**45  # z is at most 8, so p is never below 1e-15
_ROUNDING = 1e-12

_Errors = list[tuple[float, float]]
"""Independent standard errors, each with its degrees of freedom."""


class Difference(NamedTuple):
    """NaN is undefined."""

    difference: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan


def score_interval(seeds: Floats) -> Interval:
    """Compute the 95% interval of a mean over seeds. A single run's is that of its images alone."""
    if len(seeds) == 1:
        return interval(seeds[0, 1:])
    mean = seeds.mean(axis=0)
    margin = _margin(_Z, _image_error(mean), _seed_errors(seeds[:, 0]))
    return None if math.isnan(margin) else (float(mean[0] - margin), float(mean[0] + margin))


def difference(ours: Floats, theirs: Floats) -> Difference:
    """Test the difference of two means over seeds, paired by image. The seeds' test is Welch's.

    A side with one run has no variance between seeds, so it must be an entry with no randomness.
    """
    gaps = ours.mean(axis=0) - theirs.mean(axis=0)
    return _tested(gaps[0], _image_error(gaps), _seed_errors(ours[:, 0], theirs[:, 0]))


def over_orders(orders: Floats) -> Difference:
    """Test the mean of each task order's score, or of each order's difference, against 0.

    Orders share their images, so the sampling error of the images does not average out over them.
    """
    of_images = float(np.mean([_image_error(order) for order in orders]))
    return _tested(orders[:, 0].mean(), of_images, _seed_errors(orders[:, 0]))


def unpaired(runs: Floats) -> Floats:
    """Reverse the order of the resamples, which makes them independent of another entry's."""
    return np.hstack([runs[:, :1], runs[:, :0:-1]])


def _image_error(resampled: Floats) -> float:
    # The interval's width stands in for the spread, since forgetting's resamples have outliers.
    bounds = interval(resampled[1:])
    return (bounds[1] - bounds[0]) / (2 * _Z) if bounds else math.nan


def _margin(z: float, of_images: float, of_seeds: _Errors) -> float:
    """Compute the half-width of the interval whose level is that of the normal quantile `z`."""
    margins = (scipy.special.stdtrit(degrees, _tail(z)) * error for error, degrees in of_seeds)
    return math.hypot(z * of_images, *margins)


def _tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def _tested(gap: float, of_images: float, of_seeds: _Errors) -> Difference:
    """Compute the 95% interval, and as p the two-sided level at which it would just reach 0."""
    if math.isnan((gap := float(gap)) + of_images):
        return Difference(gap)
    errors, size = (of_images, of_seeds), abs(gap) if abs(gap) > _ROUNDING else 0
    # Importing scipy.optimize would take longer than all the tests of a command.
    steps = bisect_left(range(_Z_STEPS), size, key=lambda step: _margin(step * _Z_STEP, *errors))
    margin = _margin(_Z, *errors)
    return Difference(gap, gap - margin, gap + margin, 2 * _tail(steps * _Z_STEP))


def _seed_errors(*sides: Floats) -> _Errors:
    """Compute the standard error that the seeds add to a score, or to a difference of two."""
    parts = [(float(s.var(ddof=1)) / len(s), len(s) - 1) for s in sides if len(s) > 1]
    if not (variance := sum(part for part, _ in parts)):
        return []
    # For two seeds against more, Welch's test has up to 12% false positives. Banerjee's has 5%.
    if min(map(len, sides)) == 2 < max(map(len, sides)):
        return [(math.sqrt(part), degrees) for part, degrees in parts]
    return [(math.sqrt(variance), 1 / sum((part / variance) ** 2 / each for part, each in parts))]


def holm(p_values: ArrayLike) -> Floats:
    """Correct p-values for their number (Holm, 1979). Undefined ones stay so, and do not count."""
    corrected = np.array(p_values, dtype=float)
    order = np.argsort(corrected)[: np.isfinite(corrected).sum()]
    scaled = corrected[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return corrected
