import numpy as np
import pytest

from cicbench.metrics import bootstrap
from cicbench.metrics.description import Description
from cicbench.metrics.pooling import pool
from cicbench.metrics.registry import BUILT_IN
from cicbench.scoring.summary import summarise
from helpers import USUAL_METRICS, statistics

NAN = np.nan
R = [
    [0.40, 0.10, 0.05],
    [0.30, 0.50, 0.20],
    [0.10, 0.60, 0.20],
]
LOST = 100 * (1 - (0.1 + 0.6) / (0.4 + 0.5))
METRICS = {
    "bleu4": Description(name="BLEU-4", version="1"),
    "errors": Description(name="errors", version="1", higher_is_better=False),
}


def summary(matrix, unmatched=()):
    baseline = np.diagonal(matrix).copy()
    baseline[list(unmatched)] = NAN
    resamples = bootstrap.Resamples(np.array([matrix[-1]] * 3), np.array([baseline] * 3), None)
    return summarise(METRICS, dict.fromkeys(METRICS, matrix), dict.fromkeys(METRICS, resamples))


def resampled_summary(cells, tasks):
    resamples = bootstrap.resample([BUILT_IN["bleu4"]], cells, {}, tasks)
    return summarise({"bleu4": METRICS["bleu4"]}, {"bleu4": np.eye(tasks)}, resamples)


def test_a_matrix_worked_by_hand():
    scores = summary(R)
    assert scores.final["bleu4"] == pytest.approx(0.3)  # (.1 + .6 + .2) / 3
    assert scores.learning["bleu4"] == pytest.approx(1.1 / 3)  # (.4 + .5 + .2) / 3
    assert scores.backward_transfer["bleu4"] == pytest.approx(-0.1)  # ((.1 - .4) + (.6 - .5)) / 2
    assert scores.zero_shot["bleu4"] == pytest.approx(0.15)  # (.1 + .2) / 2
    # 100 (1 - .1/.4) = 75, and 100 (1 - .6/.5) = -20, which is a gain
    assert scores.forgetting_by_task == pytest.approx([75, -20])
    assert scores.forgetting == pytest.approx(LOST)
    assert scores.forgetting_by_metric == pytest.approx({"bleu4": LOST, "errors": -LOST})
    assert scores.mean_over_stages["bleu4"] == pytest.approx((0.4 + 0.8 / 2 + 0.9 / 3) / 3)


def test_a_task_with_no_four_gram_match_has_no_forgetting_but_counts_in_the_mean():
    scores = summary(R, unmatched=[0])
    assert scores.forgetting_by_task == [None, pytest.approx(-20)]
    assert scores.forgetting == pytest.approx(LOST)
    scores = summary(R, unmatched=[0, 1])
    assert scores.forgetting is scores.intervals["forgetting"] is None


@pytest.mark.parametrize(("learned", "own"), [(0.0025, -3900), (0.002, None), (1e-9, None)])
def test_one_weak_task_does_not_swamp_the_mean(learned, own):
    scores = summary([[learned, 0, 0], R[1], R[2]])  # 1% of the learning score is about 0.00234
    assert scores.forgetting_by_task == pytest.approx([own, -20])
    assert scores.forgetting == pytest.approx(100 * (1 - 0.7 / (learned + 0.5)))


def test_a_missing_stage_leaves_no_mean_forgetting():
    scores = summary([R[0], [NAN] * 3, R[2]])
    assert (scores.forgetting, scores.forgetting_by_task) == (None, [pytest.approx(75), None])


def test_zero_shot_needs_every_next_task():
    scores = summary([[0.4, 0.1, NAN], [0.3, 0.5, NAN], R[2]])
    assert scores.zero_shot["bleu4"] is None
    assert scores.forgetting == pytest.approx(LOST)


def test_the_last_row_alone_has_a_final_score_and_no_more():
    scores = summary([[NAN] * 3, [NAN] * 3, R[2]])
    assert scores.final["bleu4"] == pytest.approx(0.3)
    assert scores.forgetting is scores.learning["bleu4"] is None


def test_one_task_has_nothing_to_forget():
    scores = summary([[0.4]])
    assert scores.final["bleu4"] == scores.learning["bleu4"] == 0.4
    assert scores.forgetting is scores.backward_transfer["bleu4"] is None


def half_right(images):
    """Half of the captions are perfect, and half share no word with their reference."""
    references = [[[f"{word}{image}" for word in "abcde"]] for image in range(images)]
    hypotheses = [
        options[0] if image % 2 else ["x"] * 5 for image, options in enumerate(references)
    ]
    return statistics(references, hypotheses)


def test_the_interval_of_a_share_is_the_binomial_one():
    cell = half_right(400)
    assert pool(cell, USUAL_METRICS)["bleu4"] == pytest.approx(0.5)
    low, high = resampled_summary({(0, 0): cell}, 1).intervals["bleu4"]
    margin = 1.96 * (0.5 * 0.5 / 400) ** 0.5
    assert (low, high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.006)


def test_resamples_are_seeded_and_paired_across_stages():
    cells = dict.fromkeys([(0, 0), (1, 0), (1, 1)], half_right(40))
    first = resampled_summary(cells, 2)
    bootstrap.weights.cache_clear()
    assert resampled_summary(cells, 2) == first
    assert first.intervals["forgetting"] == (0, 0)
    assert first.intervals["bleu4"][0] < first.intervals["bleu4"][1]
