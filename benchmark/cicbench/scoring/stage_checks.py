"""Mistakes in exporting a model's stages, which would give a wrong forgetting."""

from itertools import combinations
from statistics import fmean

import numpy as np
import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.metrics.ngrams import Floats
from cicbench.scoring.declaration import DECLARATION_FILE
from cicbench.scoring.result import Result, cells_of
from cicbench.scoring.stages import stage_stem
from cicbench.scoring.submission import Submission

_SAME_SHARE = 0.98  # rounding may change a few captions when one model is run twice
_SWAPPED_RATIO = 1.15
_SWAPPED_STANDARD_ERRORS = 2


def check_not_one_model(submission: Submission) -> None:
    """Refuse caption files that hold the final model's captions at every stage."""
    declared, stages = submission.declaration, submission.captions
    is_exempt = declared.isolates_parameters or declared.role == "check" or submission.images.limit
    if submission.source != "captions" or is_exempt or not stages:
        return
    last = max(stages)
    are_same = [
        captions[image_id] == stages[last].get(image_id)
        for (stage, task), captions in submission.cells().items()
        if task <= stage < last
        for image_id in captions
    ]
    if are_same and fmean(are_same) >= _SAME_SHARE:
        raise CicbenchError(
            f"{submission.origin}: every stage has the final stage's captions, as if the last "
            "checkpoint had been loaded each time, so forgetting would be 0. Caption each stage "
            "with its own checkpoint. If your method never changes the parameters that an earlier "
            f"task uses, put isolates_parameters = true in {DECLARATION_FILE}."
        )


def check_not_swapped(submission: Submission, result: Result, statistics: pd.DataFrame) -> None:
    """A model is at its best on the task that it has just learned, unless files were swapped."""
    cells, names = cells_of(statistics, result.tasks, "entry"), result.tasks
    bleu4 = np.array(result.scores["bleu4"], float)
    gains = {}
    for one, other in combinations(range(len(names)), 2):
        as_named = bleu4[one, one] + bleu4[other, other]
        swapped = bleu4[one, other] + bleu4[other, one]
        if (
            swapped > _SWAPPED_RATIO * as_named + 0.01  # near 0, a ratio means nothing
            and _is_clearly_above(cells[one, other]["rouge_l"], cells[other, other]["rouge_l"])
            and _is_clearly_above(cells[other, one]["rouge_l"], cells[one, one]["rouge_l"])
            and not all(map(submission.declaration.confirms, (names[one], names[other])))
        ):
            gains[names[one], names[other]] = swapped - as_named
    if gains:
        first, second = max(gains, key=gains.__getitem__)
        raise CicbenchError(
            f"{submission.origin}: {stage_stem(first)} and {stage_stem(second)} each score much "
            "better on the other's task than the other does, as if their files were swapped. "
            f'Rename them. If they are right, put confirmed_stages = ["{first}", "{second}"] in '
            f"{DECLARATION_FILE}."
        )


def _is_clearly_above(one: Floats, other: Floats) -> bool:
    gains = one - other
    return bool(gains.mean() * np.sqrt(len(gains)) > _SWAPPED_STANDARD_ERRORS * gains.std())
