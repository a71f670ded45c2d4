import numpy as np
import pytest

from cicbench.evaluation.summary import summarise
from cicbench.metrics import bootstrap
from cicbench.metrics.pooling import pool
from cicbench.metrics.references import References

NAN = np.nan
R = [
    [0.40, 0.10, 0.05],
    [0.30, 0.50, 0.20],
    [0.10, 0.60, 0.20],
]


def summary(matrix, unmatched=()):
    stack = np.array([matrix] * 3, dtype=float)
    baseline = stack.copy()
    for task in unmatched:
        baseline[:, task, task] = NAN
    return summarise({"bleu4": stack, "cider": stack, "bleu4_baseline": baseline})


def test_a_matrix_worked_by_hand():
    scores = summary(R)
    assert scores.final["bleu4"] == pytest.approx(0.3)  # (.1 + .6 + .2) / 3
    assert scores.learning["bleu4"] == pytest.approx(1.1 / 3)  # (.4 + .5 + .2) / 3
    assert scores.backward_transfer["bleu4"] == pytest.approx(-0.1)  # ((.1 - .4) + (.6 - .5)) / 2
    assert scores.zero_shot["bleu4"] == pytest.approx(0.15)  # (.1 + .2) / 2
    # 100 (1 - .1/.4) = 75, and 100 (1 - .6/.5) = -20, which is a gain
    assert scores.forgetting_by_task == pytest.approx([75, -20])
    assert scores.forgetting == pytest.approx(27.5)
    assert scores.final["meteor"] is None


def test_forgetting_is_undefined_where_no_four_gram_matched():
    scores = summary(R, unmatched=[0])
    assert scores.forgetting_by_task == [None, pytest.approx(-20)]
    assert scores.forgetting is None
    assert scores.intervals["forgetting"] is None


def test_zero_shot_needs_every_next_task():
    scores = summary([[0.4, 0.1, NAN], [0.3, 0.5, NAN], R[2]])
    assert scores.zero_shot["bleu4"] is None
    assert scores.forgetting == pytest.approx(27.5)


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
    return References(references).statistics(hypotheses)


def test_the_interval_of_a_share_is_the_binomial_one():
    statistics = half_right(400)
    assert pool(statistics)["bleu4"] == pytest.approx(0.5)
    low, high = summarise(bootstrap.matrices({(0, 0): statistics}, 1)).intervals["bleu4"]
    margin = 1.96 * (0.5 * 0.5 / 400) ** 0.5
    assert (low, high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.006)


def test_resamples_are_seeded_and_paired_across_stages():
    cells = dict.fromkeys([(0, 0), (1, 0), (1, 1)], half_right(40))
    first = summarise(bootstrap.matrices(cells, 2))
    bootstrap.weights.cache_clear()
    assert summarise(bootstrap.matrices(cells, 2)) == first
    assert first.intervals["forgetting"] == (0, 0)
    assert first.intervals["bleu4"][0] < first.intervals["bleu4"][1]
