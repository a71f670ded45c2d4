"""The sentences that tell a reader how to read a board or a table."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from cicbench.errors import counted, some
from cicbench.metrics.continual import UNDEFINED_FORGETTING
from cicbench.metrics.registry import featured
from cicbench.scoring.result import Record
from cicbench.scoring.tracks import IGNORES_IMAGES
from cicbench.splits.recipe import Published, built_in_recipes, load_recipe
from cicbench.statistics.columns import LITTLE_IMAGE_USE, all_columns, repeated_images
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores

_MOST_TASKS_NAMED = 10
ABOUT_CICBENCH = (
    "cicbench is a benchmark for continual image captioning: a model learns to describe images one "
    "task after another, and is scored on how well it learns each task and how much it forgets."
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


def fingerprints(scores: Scores) -> str:
    """Each task order has its own."""
    return ", ".join(run.record.fingerprint for run in scores.floor.runs)


def status_of(record: Record) -> str:
    """Say whether a result is of the split that the built-in recipe of that name publishes."""
    name = record.benchmark
    published = load_recipe(name).published if name in built_in_recipes() else Published()
    return published.status(record.membership, record.fingerprint)


def shown_metrics(scores: Scores) -> list[str]:
    """Give the metrics that a board has tables and curves of."""
    keys = dict.fromkeys([*featured(scores.metrics), scores.ranked_by])
    return [key for key in keys if key in scores.metrics]


def introduction(scores: Scores) -> str:
    common, tasks = scores.common, scores.tasks
    count = len(scores.orders)
    named = tasks if len(tasks) <= _MOST_TASKS_NAMED else [*tasks[:3], "…", tasks[-1]]
    return (
        f"{ABOUT_CICBENCH} The {common.benchmark} benchmark has {counted(len(tasks), 'task')}: "
        f"{', '.join(named)}{f', in {count} orders' * (count > 1)}."
    )


def headline(scores: Scores) -> str:
    """Give the result of the first track that has rivals, and how it stands to the checks."""
    ranked = (entry for entry in scores.entries if entry.rank)
    tracks = [list(entries) for _, entries in groupby(ranked, lambda entry: entry.track)]
    if not tracks:
        return "No entry is ranked yet."
    best, *rest = next((entries for entries in tracks if len(entries) > 1), tracks[0])
    sentences = [_lead(scores, best, rest, tracks), *_against_checks(scores, best)]
    for first, *others in tracks:
        if others and first is not best and first.placing.track == "memory":
            sentences.append(_lead(scores, first, others, tracks))
            break
    return " ".join(sentences)


def _lead(
    scores: Scores, best: PooledEntry, rest: list[PooledEntry], tracks: list[list[PooledEntry]]
) -> str:
    kind, name = best.placing.track, scores.label(best)
    has_namesakes = sum(entries[0].placing.track == kind for entries in tracks) > 1
    track = f"the {kind} track{best.track.removeprefix(kind) if has_namesakes else ''}"
    column = all_columns(scores)[scores.ranked_by]
    score = f"{scores.qualified(column.heading)} ({column.value(scores, best):z.3f})"
    if best.has_little_image_use:
        name += ", whose captions hardly depend on the image,"
    if not rest:
        return f"{name} has no rival yet in {track}, so its {score} ranks it against nothing."
    second = scores.label(rest[0])
    if rest[0].rank == best.rank:
        return f"In {track}, {name} and {second} share the lead in {score}."
    if rest[0].is_like_above:
        return f"In {track}, {name} leads in {score}, but cannot be told from {second}."
    behind = f"{second} ({column.value(scores, rest[0]):z.3f})"
    gap = scores.difference(column.read, best, rest[0])
    low, high = sorted([abs(gap.low), abs(gap.high)])
    is_of_runs = max(len(best.runs), len(rest[0].runs)) > 1
    noise = "noise" if is_of_runs else "the luck of the images, though each has only one run"
    return (
        f"In {track}, {name} leads in {score}, ahead of {behind}. That lead is more than {noise}: "
        f"its 95% interval is {low:.3f} to {high:.3f}."
    )


def _against_checks(scores: Scores, best: PooledEntry) -> Iterator[str]:
    """A check scores without learning to describe images, so a leader should beat every one."""
    column = all_columns(scores)[scores.ranked_by]
    sign = 1 if column.higher_is_better else -1
    checks = [e for e in scores.entries if e.declaration and e.declaration.role == "check"]
    merits = {e: sign * v for e in scores.entries if (v := column.value(scores, e)) is not None}
    verdicts: dict[str, list[str]] = {"beats": [], "cannot be told from": [], "is beaten by": []}
    for check in (*(each for each in checks if not each.is_floor), scores.floor):
        gap = scores.difference(column.read, best, check)
        if not math.isnan(gap.low):
            low, high = sorted([sign * gap.low, sign * gap.high])
            verdict = "beats" if low > 0 else "is beaten by" if high < 0 else "cannot be told from"
            kind = "the" if check.is_floor else "the check"
            score = column.value(scores, check)
            verdicts[verdict].append(f"{kind} {scores.label(check)} ({score:z.3f})")
    for verdict, names in verdicts.items():
        if names:
            yield f"It {verdict} {_in_words(names)}."
    highest = max(merit for entry, merit in merits.items() if entry.rank)
    if above := [scores.label(each) for each in checks if merits.get(each, highest) > highest]:
        yield f"No ranked entry scores as well as {_in_words(above, 'or')}."


def _in_words(names: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def provenance(scores: Scores) -> str:
    return (
        f"Scores are on the {scores.split} images after the last task, as means over the "
        f"tasks and the {scores.varied}. Entries are ranked by "
        f"{scores.metrics[scores.ranked_by].name} within each track. "
        f"Status: {status_of(scores.common)}. {verification(scores)}"
    )


def verification(scores: Scores) -> str:
    """Say what was checked against the captions, and what was not."""
    if scores.unverified is None:
        return "The results' figures were not verified against their captions."
    lacking = [
        f" {scores.metrics[key].name} was not verified, for lack of {what}."
        for key, what in sorted(scores.unverified.items())
    ]
    return "Every stored caption was scored again for this board." + "".join(lacking)


def warnings(scores: Scores) -> list[str]:
    """Explain the marks and gaps that this board has. Even a terminal shows these."""
    entries, notes = scores.entries, []
    if any(entry.placing == IGNORES_IMAGES for entry in entries):
        notes.append(
            f"An entry is not ranked if {IGNORES_IMAGES.reason}: even on the tasks that it had "
            "just learned, its image use was under a tenth of its BLEU-4."
        )
    if any(entry.has_little_image_use for entry in entries):
        notes.append(LITTLE_IMAGE_USE_NOTE)
    if lacking := [
        entry.name
        for entry in entries
        if any("image_use" not in run.record.metrics for run in entry.runs)
    ]:
        notes.append(
            f"Image use is undefined for {', '.join(lacking)}, since a result was stored without "
            "it. `cicbench evaluate BENCH RESULT --out NEW` adds it."
        )
    forgetting = all_columns(scores)["forgetting"]
    if any(forgetting.value(scores, entry) is None for entry in entries):
        notes.append(UNDEFINED_FORGETTING)
    return notes + about_the_data(scores)


def about_the_data(scores: Scores) -> list[str]:
    """Give the facts that travel with these scores, into every table."""
    notes = [
        f"Of the {entry.seeds + entry.identical_seeds} seeds of {scores.label(entry)}, those with "
        f"identical captions at every stage count as one run, which leaves {entry.seeds}."
        for entry in scores.entries
        if entry.identical_seeds
    ]
    if scores.split != "test":
        notes.append(f"These are {scores.split} scores, and not test scores.")
    if len(scores.orders) > 1:
        notes.append(
            f"Each entry is the mean over {len(scores.orders)} task orders, and differences are "
            "paired by order."
        )
        notes += [
            f"{scores.label(entry)} was tuned for each order, so they differ in {some(tuned)}."
            for entry in scores.entries
            if (tuned := entry.tuned_by_order)
        ]
    if repeated := max(repeated_images(entry) or 0 for entry in (*scores.entries, scores.floor)):
        notes.append(
            f"The training images repeat {counted(repeated, 'scored image')}: the same photograph "
            "is in both."
        )
    if unlike := [
        scores.label(entry)
        for entry in scores.entries
        if entry.declaration and entry.declaration.is_scored_unlike_trained
    ]:
        notes.append(f"Trained with the task, but scored without it: {', '.join(unlike)}.")
    return notes


def how_to_read(scores: Scores) -> list[str]:
    notes = [*warnings(scores), *lone_entries(scores)]
    if any(entry.saw_images for entry in scores.entries):
        notes.append("An entry that saw the images declares that its pretraining data held them.")
    return notes


def lone_entries(scores: Scores) -> Iterator[str]:
    """Say of each entry that is first only for want of rivals what keeps it from the others."""
    ranked = [entry for entry in scores.entries if entry.rank]
    sizes = Counter(entry.track for entry in ranked)
    for entry in ranked:
        if sizes[entry.track] == 1 and len(sizes) > 1:
            others = (other for other in ranked if other is not entry)
            other = max(
                others, key=lambda r: (r.placing.track == entry.placing.track, sizes[r.track])
            )
            yield (
                f"{entry.name} is alone in its track, so its rank says nothing. What keeps it "
                f"from {other.name}'s track: {_separation(entry, other)}."
            )


def _separation(entry: PooledEntry, other: PooledEntry) -> str:
    for each in (entry, other):
        if each.placing.track == "open":
            return f"{each.name} is in the open track, as {each.placing.reason}"
    has_total = any(each.declaration and each.declaration.memory_total for each in (entry, other))
    pairs = {
        key: [getattr(each.declaration, key) or 0 for each in (entry, other)]
        for key in ("encoder", "images", "memory_total" if has_total else "memory")
    }
    return ", and ".join(f"its {k} = {a!r}, against {b!r}" for k, (a, b) in pairs.items() if a != b)
