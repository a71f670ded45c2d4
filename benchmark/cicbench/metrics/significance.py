"""Intervals and tests that allow for the luck of training and of the test images.

Runs are given as (runs, 1 + resamples): a score, and that score in each resample of the images.
The images give a bootstrap margin, and the runs give that of Student's t. The two add in squares
(Banerjee, 1960). Resampling three seeds, or one t-test on the summed variances, claims too much.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, stdtrit

from cicbench.metrics.bootstrap import Interval, interval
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


def score_interval(seeds: Floats) -> Interval:
    """Give the 95% interval of a mean over seeds. A single run's is that of its images alone."""
    if len(seeds) == 1:
        return interval(seeds[0, 1:])
    mean = seeds.mean(axis=0)
    found = _tested(mean[0], _image_error(mean), *_seed_error(seeds[:, 0]))
    return None if math.isnan(found.low) else (found.low, found.high)


def difference(ours: Floats, theirs: Floats) -> Difference:
    """Test the difference of two means over seeds, paired by image. The seeds' test is Welch's."""
    gaps = ours.mean(axis=0) - theirs.mean(axis=0)
    return _tested(gaps[0], _image_error(gaps), *_seed_error(ours[:, 0], theirs[:, 0]))


def over_orders(orders: Floats) -> Difference:
    """Test the mean of each task order's figure, or of each order's difference, against 0.

    Orders share their images, so the luck of the images is not taken to cancel between them.
    """
    of_images = float(np.mean([_image_error(order) for order in orders]))
    return _tested(orders[:, 0].mean(), of_images, *_seed_error(orders[:, 0]))


def _image_error(resampled: Floats) -> float:
    # The interval's width stands in for the spread, since forgetting's resamples have outliers.
    bounds = interval(resampled[1:])
    return (bounds[1] - bounds[0]) / (2 * _Z) if bounds else math.nan


def _tested(gap: float, of_images: float, of_seeds: float, degrees: float) -> Difference:
    """Give the 95% interval, and as p the two-sided level at which it would just reach 0."""
    if math.isnan((gap := float(gap)) + of_images):
        return Difference(gap)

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
    """Give the standard error that the seeds add to a figure, and its degrees of freedom."""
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
