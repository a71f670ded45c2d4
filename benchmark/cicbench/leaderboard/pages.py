"""A board's README.md and index.html."""

from pathlib import Path
from typing import NamedTuple

from cicbench.evaluation.result import FLOOR_NAME
from cicbench.leaderboard.board import Board
from cicbench.leaderboard.figures import MOST_SHOWN
from cicbench.leaderboard.views import LIKE_ABOVE
from cicbench.metrics.continual import FORGETTING_FORMULA, UNDEFINED_FORGETTING
from cicbench.metrics.pooling import METRICS
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.ui.tables import Table
from cicbench.ui.templating import data_address, write_page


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
            f"by {METRICS[board.rank_by]} within each track. Status: {board.status}. "
            + (
                "Every stored caption was scored again for this board."
                if board.is_verified
                else "The results' figures were not verified against their captions."
            )
        ),
        "fingerprint": common.fingerprint,
        "tables": tables,
        "notes": _notes(board),
        "plots": plots,
    }
    write_page(folder / "README.md", "board.md", **shared)
    pictures = {
        name: data_address("image/svg+xml", (folder / f"{name}.svg").read_bytes()) for name in plots
    }
    write_page(
        folder / "index.html", "board.html", **shared, pictures=pictures, stages=_samples(board)
    )


def _notes(board: Board) -> list[str]:
    notes = [
        "Scores are means over the tasks and the seeds, and sd is the spread between seeds. "
        "Intervals resample seeds and images; a single run's leaves out the luck of training.",
        f"{LIKE_ABOVE} marks an entry that a paired bootstrap cannot tell from the one above it.",
        f"Forgetting is {FORGETTING_FORMULA}, over all tasks but the last. A model that learns "
        "nothing forgets nothing, so read it beside the learning score: BLEU-4 on each task when "
        "just learned. Backward transfer is the mean change in BLEU-4 since then.",
        f"The {FLOOR_NAME} gives all of a task's images one training caption.",
    ]
    if any(row.final("forgetting") is None for row in board.rows):
        notes.append(UNDEFINED_FORGETTING)
    notes += [
        f"Some seeds of {row.first.name} have the very same captions, so they may be one run."
        for row in board.rows
        if len({seed.digest for seed in row.seeds}) < len(row.seeds)
    ]
    if any(row.first.before for row in board.rows):
        notes.append("Gain is the final BLEU-4 less that of the same model before any task.")
    if any(row.first.saw_images for row in board.rows):
        notes.append("An entry that saw the images declares that its pretraining data held them.")
    return notes


def _samples(board: Board) -> dict[str, list[Sample]]:
    """For each stage that any entry has, the first seeds' captions of the same few images."""
    tasks, firsts = board.common.tasks, [row.seeds[0] for row in board.rows[:MOST_SHOWN]]
    images = sorted({key[1:] for seed in firsts for key in seed.samples})
    stages = {}
    for stage in (BEFORE_NAME, *tasks):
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
