"""The facts that every table, board and comparison states beside its scores."""

from collections.abc import Iterator

from cicbench.errors import counted, some
from cicbench.statistics.scores import Scores


def data_notes(scores: Scores) -> Iterator[str]:
    if scores.split != "test":
        yield f"These are {scores.split} scores, and not test scores."
    if len(scores.orders) > 1:
        yield f"Scores are means over {len(scores.orders)} task orders, and tests pair the orders."
    for entry in scores.entries:
        name = scores.label(entry)
        if entry.identical_seeds:
            yield f"Identical seeds of {name} count as one run, which leaves {entry.seeds}."
        if tuned := entry.tuned_by_order:
            yield f"{name} was tuned for each order, so they differ in {some(tuned)}."
        if entry.has_changed_code:
            yield f"The runs of {name} differ in their code, which the authors declared harmless."
    unlike = [e for e in scores.entries if e.declaration and e.declaration.is_scored_unlike_trained]
    if names := ", ".join(map(scores.label, unlike)):
        yield f"Trained with the task, but scored without it: {names}."
    for key in scores.changed_metrics:
        yield f"The metric {key} differs in its code, which the authors declared harmless."
    if repeated := max(entry.repeated_images or 0 for entry in (*scores.entries, scores.floor)):
        yield f"The training images repeat {counted(repeated, 'scored image')}."
