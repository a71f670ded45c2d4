"""A result's two tables of numbers: each image's statistics, and a user's metric's resamples."""

from collections.abc import Mapping, Sequence
from typing import cast

import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.metrics.bootstrap import RESAMPLES, Cells, Resamples, resample
from cicbench.metrics.description import Description
from cicbench.metrics.registry import BUILT_IN
from cicbench.scoring.stages import BEFORE
from cicbench.splits.recipe import BEFORE_NAME

ROW_KEYS = ["system", "stage", "task", "image_id"]
"""The columns that say whose statistics a row holds."""


def cells_of(statistics: pd.DataFrame, tasks: Sequence[str], system: str) -> Cells:
    """Give the statistics of each R[i][j] of the `entry` or of the `floor`."""
    place = {BEFORE_NAME: BEFORE} | {name: index for index, name in enumerate(tasks)}
    numbers = statistics.drop(columns=ROW_KEYS)
    values = numbers.to_numpy(float)
    return {
        (place[stage], place[task]): dict(zip(numbers.columns, values[rows].T, strict=True))
        for key, rows in statistics.groupby(ROW_KEYS[:3]).indices.items()
        for owner, stage, task in [cast(tuple[str, str, str], key)]
        if owner == system and stage in place and task in tasks
    }


def resamples_table(
    metrics: Mapping[str, Description], resamples: Mapping[str, Resamples]
) -> pd.DataFrame:
    """Only its own code can pool a user's metric, so a result keeps what that code gave."""
    return pd.DataFrame(
        {
            f"{key}.{part}": scores.ravel()
            for key, metric in metrics.items()
            if metric.code
            for part, scores in resamples[key]._asdict().items()
        }
    )


def stored_resamples(
    metrics: Mapping[str, Description],
    tasks: Sequence[str],
    statistics: pd.DataFrame,
    table: pd.DataFrame,
    origin: object,
) -> dict[str, Resamples]:
    """Give each of a result's metrics in each resample, with no model and no user's code."""
    entry, floor = (cells_of(statistics, tasks, system) for system in ("entry", "floor"))
    if not (entry and floor):
        system = "floor" if entry else "entry"
        raise CicbenchError(f"{origin} has no statistics of its {system}. Evaluate it again.")
    built_in = [BUILT_IN[key] for key, metric in metrics.items() if not metric.code]
    try:
        found = resample(built_in, entry, floor, len(tasks))
        for key in metrics.keys() - found.keys():
            columns = (table[f"{key}.{part}"].to_numpy(float) for part in Resamples._fields)
            found[key] = Resamples(*(each.reshape(1 + RESAMPLES, len(tasks)) for each in columns))
    except (CicbenchError, KeyError, ValueError) as error:
        raise CicbenchError(
            f"{origin} lacks the stored numbers of one of its metrics ({error.__cause__ or error})"
            ". Evaluate it again."
        ) from error
    return found
