"""The sentences that tell a reader how to read a board."""

from cicbench.evaluation.result import FLOOR_NAME
from cicbench.evaluation.tracks import IGNORES_IMAGES
from cicbench.leaderboard.board import Board
from cicbench.leaderboard.views import LIKE_ABOVE, LITTLE_IMAGE_USE
from cicbench.metrics.continual import FORGETTING_FORMULA, UNDEFINED_FORGETTING

LITTLE_IMAGE_USE_NOTE = (
    f"{LITTLE_IMAGE_USE} marks an entry whose final captions hardly depend on the image: its image "
    "use is under a quarter of its BLEU-4. It keeps its rank, but most of its score needs no image."
)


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
    notes = [
        "Scores are means over the tasks and the seeds, and sd is the spread between seeds. "
        "Intervals resample seeds and images; a single run's leaves out the luck of training.",
        f"{LIKE_ABOVE} marks an entry that a paired bootstrap cannot tell from the one above it.",
        "Image use is the part of BLEU-4 that is lost when each image is given other images' "
        "captions. It is 0 for an entry that does not look. Distinct captions is the number of "
        "different captions, as a share of a task's images.",
        f"Forgetting is {FORGETTING_FORMULA}, over all tasks but the last, and likewise in other "
        "metrics. A model that learns nothing forgets nothing, so read it beside the learning "
        "score: BLEU-4 on each task when just learned. Backward transfer is the mean change since "
        "then. The mean over stages averages each stage's mean over the tasks learned by then.",
        f"The {FLOOR_NAME} gives all of a task's images one training caption. Other fixed strings "
        "can score more, so a BLEU-4 above the floor does not show that an entry looks.",
        *warnings(board),
    ]
    for metric in board.metrics.scored.values():
        if metric.model or metric.code:
            way = "Higher" if metric.higher_is_better else "Lower"
            source = metric.code or metric.model.partition("@")[0]
            notes.append(f"The metric {metric.name} is computed with {source}. {way} is better.")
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
