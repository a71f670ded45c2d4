"""A board's README.md and index.html."""

import math
from pathlib import Path
from typing import NamedTuple

from cicbench.evaluation.result import FLOOR_NAME
from cicbench.leaderboard import notes
from cicbench.leaderboard.board import Board
from cicbench.leaderboard.figures import MOST_SHOWN
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.ui.tables import Table
from cicbench.ui.templating import data_address, write_page

_MOST_TASKS_SAMPLED = 10


class Sample(NamedTuple):
    task: str
    image_id: str
    captions: dict[str, str]
    """By entry."""


def write_pages(board: Board, tables: list[Table], plots: dict[str, str], folder: Path) -> None:
    """`plots` has the title of each plot that is in the folder."""
    common = board.common
    shared = {
        "title": f"{common.benchmark} leaderboard",
        "summary": (
            f"Scores on the {common.split} images after learning {', '.join(common.tasks)}, ranked "
            f"by {board.metrics[board.rank_by].name} within each track. "
            f"Status: {board.status}. " + notes.verification(board)
        ),
        "fingerprint": common.fingerprint,
        "tables": tables,
        "notes": notes.how_to_read(board),
        "plots": plots,
    }
    write_page(folder / "README.md", "board.md", **shared)
    pictures = {
        name: data_address("image/svg+xml", (folder / f"{name}.svg").read_bytes()) for name in plots
    }
    write_page(
        folder / "index.html", "board.html", **shared, pictures=pictures, stages=_samples(board)
    )


def _samples(board: Board) -> dict[str, list[Sample]]:
    """For each stage that any entry has, the first seeds' captions of the same few images."""
    tasks, firsts = board.common.tasks, [row.seeds[0] for row in board.rows[:MOST_SHOWN]]
    shown = tasks[:: -math.ceil(len(tasks) / _MOST_TASKS_SAMPLED)][::-1]  # always with the last
    images = sorted({key[1:] for seed in firsts for key in seed.samples if key[1] in shown})
    stages = {}
    for stage in (BEFORE_NAME, *shown):
        samples = [
            Sample(task, image_id, captions | {FLOOR_NAME: blind})
            for task, blind in zip(tasks, board.common.floor.captions, strict=True)
            for image_id in (image_id for of_task, image_id in images if of_task == task)
            if (
                captions := {
                    seed.record.label: seed.samples[stage, task, image_id]
                    for seed in firsts
                    if (stage, task, image_id) in seed.samples
                }
            )
        ]
        if samples:
            stages["before any task" if stage == BEFORE_NAME else f"after {stage}"] = samples
    return stages
