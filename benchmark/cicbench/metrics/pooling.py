"""Images' statistics to a corpus's scores."""

import math

import numpy as np

from cicbench.metrics import bleu, meteor
from cicbench.metrics.ngrams import ORDERS, Floats, Statistics

METRICS = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
}
"""Each metric's key in files, and its name in print."""

COLUMNS = (
    *("length", "reference_length", "rouge_l", "cider"),
    *(f"{count}{order}" for order in ORDERS for count in ("matches", "ngrams")),
)
"""The statistics that every image has. METEOR adds its own."""

Scores = dict[str, float | None]
"""By metric. None is undefined, or not scored."""


def pool(statistics: Statistics) -> Scores:
    pooled = pool_weighted(statistics, np.ones((1, len(statistics["length"]))))
    return {metric: defined(pooled[metric][0]) if metric in pooled else None for metric in METRICS}


def pool_weighted(statistics: Statistics, weights: Floats) -> Statistics:
    """Score once for each row of `weights`, which says how often each image counts.

    `bleu4_baseline` is BLEU-4 where that can be forgetting's baseline, and NaN where no 4-gram
    matches, since smoothing alone makes the score then.
    """
    sums = weights @ np.column_stack(list(statistics.values()))
    totals = dict(zip(statistics, sums.T, strict=True))
    scores = bleu.pool(totals)
    scores["bleu4_baseline"] = np.where(totals["matches4"] > 0, scores["bleu4"], np.nan)
    for metric in ("rouge_l", "cider"):
        scores[metric] = totals[metric] / weights.sum(axis=1)
    if totals.keys() >= set(meteor.COLUMNS):
        scores["meteor"] = meteor.pool(totals)
    return scores


def defined(value: float | Floats) -> float | None:
    """Arithmetic marks what is undefined with NaN; files and users get None."""
    return float(value) if math.isfinite(value) else None
