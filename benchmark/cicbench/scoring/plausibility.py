"""A notice for scores that more likely come from a mistake than from a model."""

from itertools import combinations

import numpy as np

from cicbench.notices import notice
from cicbench.scoring.result import Record
from cicbench.scoring.stages import stage_stem

_SUSPICIOUS_RATIO = 1.15


def report_swapped_stages(result: Record) -> None:
    """A model is at its best on the task that it has just learned, unless files were swapped."""
    scores = np.array(result.scores["bleu4"], float)
    gains = {}
    for one, other in combinations(range(len(scores)), 2):
        as_named = scores[one, one] + scores[other, other]
        swapped = scores[one, other] + scores[other, one]
        if swapped > _SUSPICIOUS_RATIO * as_named + 0.01:  # near 0, a ratio means nothing
            gains[one, other] = swapped - as_named
    if gains:
        first, second = (stage_stem(result.tasks[at]) for at in max(gains, key=gains.__getitem__))
        notice(
            f"{first} and {second} together score much better on each other's task than on their "
            "own. Check that their files were not swapped."
        )
