"""The sentences that tell a reader how to read a board."""

import re
import textwrap
from itertools import groupby
from typing import NamedTuple

from cicbench.errors import counted
from cicbench.metrics.continual import UNDEFINED_FORGETTING
from cicbench.reporting.board import Board
from cicbench.reporting.rows import lone_entries
from cicbench.reporting.views import LITTLE_IMAGE_USE
from cicbench.scoring.tracks import IGNORES_IMAGES

_MOST_TASKS_NAMED = 10
FLOOR = (
    "This is not an entry: it gives all of a task's images the same training caption. Other fixed "
    "strings can score more, so a BLEU-4 above the floor does not show that an entry looks."
)
LITTLE_IMAGE_USE_NOTE = (
    f"{LITTLE_IMAGE_USE} marks an entry whose final captions hardly depend on the image: its image "
    "use is under a quarter of its BLEU-4. It keeps its rank, but most of its score needs no image."
)


class Paragraph(NamedTuple):
    text: str
    is_code: bool


def paragraphs(note: str) -> list[Paragraph]:
    """Split a board's own note at its blank lines. A paragraph that is indented is a command."""
    parts = [part for part in re.split(r"\n\s*\n", "\n".join(note.splitlines())) if part.strip()]
    return [Paragraph(textwrap.dedent(p).strip(), p.startswith(("    ", "\t"))) for p in parts]


def introduction(board: Board) -> str:
    common, tasks = board.common, board.common.tasks
    named = tasks if len(tasks) <= _MOST_TASKS_NAMED else [*tasks[:3], "…", tasks[-1]]
    return (
        "cicbench is a benchmark for continual image captioning: a model learns to describe images "
        "one task after another, and is scored on how well it learns each task and how much it "
        f"forgets. The {common.benchmark} benchmark has {counted(len(tasks), 'task')}: "
        f"{', '.join(named)}."
    )


def headline(board: Board) -> str:
    """Give the result in one sentence, from the first track that has rivals."""
    ranked = (row for row in board.rows if row.rank)
    tracks = [list(rows) for _, rows in groupby(ranked, lambda row: row.track)]
    if not tracks:
        return "No entry is ranked yet."
    best, *rest = next((rows for rows in tracks if len(rows) > 1), tracks[0])
    kind, name = best.placing.track, best.first.label
    has_namesakes = sum(rows[0].placing.track == kind for rows in tracks) > 1
    track = f"the {kind} track{best.track.removeprefix(kind) if has_namesakes else ''}"
    score = f"{board.metrics[board.rank_by].name} ({best.final(board.rank_by):z.3f})"
    if best.has_little_image_use:
        name += ", whose captions hardly depend on the image,"
    if not rest:
        return f"{name} has no rival yet in {track}, so its {score} ranks it against nothing."
    second = rest[0].first.label
    if rest[0].rank == best.rank:
        return f"In {track}, {name} and {second} share the lead in {score}."
    if rest[0].is_like_above:
        return f"In {track}, {name} leads in {score}, but cannot be told from {second}."
    # With few seeds the board's intervals are too narrow to claim that a lead is real.
    behind = f"{second} ({rest[0].final(board.rank_by):z.3f})"
    return f"In {track}, {name} leads in {score}, ahead of {behind}."


def provenance(board: Board) -> str:
    return (
        f"Scores are on the {board.common.split} images after the last task, as means over the "
        f"tasks and the seeds. Entries are ranked by {board.metrics[board.rank_by].name} within "
        f"each track. Status: {board.status}. {verification(board)}"
    )


def how_to_submit(board: Board) -> list[str]:
    return [
        f"Build the {board.common.benchmark} benchmark with “cicbench split”, and check that it "
        "has the fingerprint below.",
        "Score your checkpoints or your captions with “cicbench evaluate”, once for each seed. "
        "docs/submit.md in cicbench's repository explains how.",
        "Send the result folders to whoever keeps this board. For cicbench's own boards, that is a "
        "pull request, as leaderboard/README.md in the repository explains.",
    ]


def verification(board: Board) -> str:
    """Say what was checked against the captions, and what was not."""
    if board.unverified is None:
        return "The results' figures were not verified against their captions."
    lacking = [
        f" {board.metrics[key].name} was not verified, for lack of {what}."
        for key, what in sorted(board.unverified.items())
    ]
    return "Every stored caption was scored again for this board." + "".join(lacking)


def warnings(board: Board) -> list[str]:
    """Explain the marks and gaps that this board has. Even a terminal shows these."""
    rows, notes = board.rows, []
    if any(row.placing == IGNORES_IMAGES for row in rows):
        notes.append(
            f"An entry is not ranked if {IGNORES_IMAGES.reason}: even on the tasks that it had "
            "just learned, its image use was under a tenth of its BLEU-4."
        )
    if any(row.has_little_image_use for row in rows):
        notes.append(LITTLE_IMAGE_USE_NOTE)
    if older := [
        row.first.name
        for row in rows
        if any("image_use" not in seed.record.metrics for seed in row.seeds)
    ]:
        notes.append(
            f"Image use is undefined for {', '.join(older)}, since a result was stored without it. "
            "`cicbench evaluate BENCH RESULT --out NEW` adds it."
        )
    if any(row.final("forgetting") is None for row in rows):
        notes.append(UNDEFINED_FORGETTING)
    return notes


def how_to_read(board: Board) -> list[str]:
    notes = [*warnings(board), *lone_entries(board.rows)]
    notes += [
        f"Some seeds of {row.first.name} have the very same captions, so they may be one run."
        for row in board.rows
        if len({seed.digest for seed in row.seeds}) < len(row.seeds)
    ]
    if any(row.first.saw_images for row in board.rows):
        notes.append("An entry that saw the images declares that its pretraining data held them.")
    return notes
