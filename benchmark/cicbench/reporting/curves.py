"""The scores from which a board's page draws its curves and its table of tasks."""

from typing import Any

import numpy as np

from cicbench.metrics.continual import means_so_far
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.reporting.board import Board
from cicbench.reporting.views import shown_metrics
from cicbench.ui.plots import MOST_NAMED_TASKS, colour


def curves_of(board: Board) -> dict[str, Any]:
    """Give what JSON can hold. Each metric's `entries` are in the order of the board's rows."""
    tasks, metrics = board.common.tasks, []
    for key in sorted(shown_metrics(board), key=lambda key: key != board.rank_by):
        floor = np.array([board.metrics.floor_by_task(key, j) for j in range(len(tasks))], float)
        metrics.append(
            {
                "name": board.metrics[key].name,
                "better": "Higher" if board.metrics[key].higher_is_better else "Lower",
                "entries": [_scores(row.matrix(key)) for row in board.rows],
                "floor": _scores(np.tile(floor, (len(tasks), 1))),
            }
        )
    entries = [{"name": r.first.label, "colour": colour(i)} for i, r in enumerate(board.rows)]
    return {"tasks": tasks, "entries": entries, "metrics": metrics}


def _scores(matrix: Floats) -> dict[str, Any]:
    """A task's curve starts where it is learned. A long sequence has none, to keep a page small."""
    count = len(matrix)
    drawn = range(count) if count <= MOST_NAMED_TASKS else ()
    return {
        "soFar": _rounded(means_so_far(matrix)),
        "learned": _rounded(np.diagonal(matrix)),
        "final": _rounded(matrix[-1]),
        "byTask": [_rounded(matrix[task:, task]) for task in drawn],
    }


def _rounded(scores: Floats) -> list[float | None]:
    return [defined(round(float(score), 4)) for score in scores]
