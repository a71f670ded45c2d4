import math

import numpy as np
import pytest
from scipy import stats

from cicbench.metrics.bootstrap import RESAMPLES, weights
from cicbench.metrics.significance import difference, holm, over_orders, score_interval

NORMAL = stats.norm.ppf((np.arange(RESAMPLES) + 0.5) / RESAMPLES)


def runs(scores, image_error=0.0):
    """Runs whose resamples are spread normally, and alike for all of them."""
    return np.add.outer(scores, np.append(0, image_error * NORMAL))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([1, 2, 4], [0, 0.5, 0.2]),
        ([5, 5.1, 5], [1, 9, 3, 2, 4]),
        ([5, 6], [1, 3]),
        ([1, 1.2, 1.1], [7, 7.2, 7.3]),
    ],
)
def test_with_no_variance_between_images_it_is_welchs_test(ours, theirs):
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    expected = (np.mean(ours) - np.mean(theirs), *welch.confidence_interval(), welch.pvalue)
    assert difference(runs(ours), runs(theirs)) == pytest.approx(expected, rel=1e-6)


def test_against_an_entry_with_no_randomness_it_is_the_one_sample_test():
    found = difference(runs([1, 1.5, 2.2]), runs([3]))
    expected = stats.ttest_1samp(np.subtract([1, 1.5, 2.2], 3), 0)
    assert found[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue), rel=1e-6)


def test_two_variable_seeds_against_many_seldom_differ():
    """Welch's test errs in over 10% of these."""
    rng = np.random.default_rng(0)
    found = [difference(runs(rng.normal(0, 2, 2)), runs(rng.normal(0, 1, 10))) for _ in range(1000)]
    assert np.mean([each.p < 0.05 for each in found]) < 0.05


def test_with_one_seed_it_is_the_paired_test_of_the_images():
    draw = np.random.default_rng(0)
    theirs = draw.gamma(1, 3, 400)
    ours = theirs + draw.normal(0.05, 0.5, 400)
    found = difference(*((weights(0, 400) @ each / 400)[None] for each in (ours, theirs)))
    paired = stats.ttest_rel(ours, theirs)
    assert (found.low, found.high) == pytest.approx(tuple(paired.confidence_interval()), abs=0.005)
    assert stats.norm.isf(found.p / 2) == pytest.approx(abs(paired.statistic), rel=0.1)


def test_the_margins_of_seeds_and_images_add_in_squares():
    ours, theirs = [2, 3, 3.5], [0, 0.5, 0.2]
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    found = difference(runs(ours, 0.5), runs(theirs))
    margin = math.hypot((high - low) / 2, 1.96 * 0.5)
    assert found.high - found.difference == pytest.approx(margin, rel=0.002)
    at_the_edge = difference(runs(np.subtract(ours, found.low), 0.5), runs(theirs))
    assert (at_the_edge.low, at_the_edge.p) == pytest.approx((0, 0.05), abs=1e-9)


@pytest.mark.parametrize("spreads", [(1, 1), (4, 4), (4, 0)])
def test_equal_entries_of_three_seeds_seldom_differ(spreads):
    draw, found = np.random.default_rng(0), []
    for _ in range(1000):
        ours, theirs = (draw.normal(0, spread, 3) for spread in spreads)
        found.append(difference(runs(ours + draw.normal(), 1), runs(theirs)).p < 0.05)
    assert 0.01 < np.mean(found) < 0.055


@pytest.mark.parametrize("scores", [[1, 2], [1, 2, 4], [5, 5.1, 4, 6, 5]])
def test_a_scores_interval_is_students_and_the_images_in_squares(scores):
    of_runs = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    margin = math.hypot(of_runs, 1.96 * 0.5)
    expected = pytest.approx((np.mean(scores) - margin, np.mean(scores) + margin), abs=0.01)
    assert score_interval(runs(scores, 0.5)) == expected
    assert over_orders(runs(scores, 0.5))[1:3] == expected


def test_the_variance_between_images_does_not_cancel_between_orders():
    opposed = np.vstack([runs([1], 0.5), runs([1], -0.5)])
    assert over_orders(opposed).high == pytest.approx(1 + 1.96 * 0.5, abs=0.01)


def test_no_spread_and_undefined_scores():
    assert difference(runs([1, 1]), runs([1, 1])) == (0, 0, 0, 1)
    assert difference(runs([2]), runs([1])) == pytest.approx((1, 1, 1, 0))
    assert np.isnan(difference(runs([1, np.nan]), runs([1, 2]))).all()
    shaky = runs([2.0], 1)
    shaky[0, 1:40] = np.nan
    assert difference(shaky, runs([1])) == pytest.approx((1, *[np.nan] * 3), nan_ok=True)


@pytest.mark.parametrize(
    ("given", "corrected"),
    [
        ([0.01, 0.04, 0.03, 0.005], [0.03, 0.06, 0.06, 0.02]),
        ([0.6, np.nan, 0.02, 0.7], [1, np.nan, 0.06, 1]),
        ([0.03], [0.03]),
    ],
)
def test_holm(given, corrected):
    assert holm(given) == pytest.approx(corrected, nan_ok=True)
