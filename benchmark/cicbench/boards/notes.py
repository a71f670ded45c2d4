"""The sentences of a board that depend on its results. The fixed ones are in texts.toml."""

import re
import textwrap
from importlib import resources
from itertools import chain, pairwise

from cicbench.scoring.tracks import IGNORES_IMAGES
from cicbench.statistics.columns import all_columns
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.notes import data_notes, second_seed_notes
from cicbench.statistics.scores import Scores
from cicbench.storage.formats import read_toml

TEXTS = read_toml(resources.files(__package__) / "texts.toml")


def paragraphs(note: str) -> list[tuple[str, bool]]:
    """Split a board's own note at its blank lines. A paragraph that is indented is a command."""
    parts = [part for part in re.split(r"\n\s*\n", "\n".join(note.splitlines())) if part.strip()]
    return [(textwrap.dedent(part).strip(), part.startswith(("    ", "\t"))) for part in parts]


def headline(scores: Scores) -> str:
    """Name the leader of the first track that has rivals, and any check that beats every entry."""
    if not (ranked := [entry for entry in scores.entries if entry.rank]):
        return "No entry is ranked yet."
    column = all_columns(scores)[scores.ranked_by]
    rivals = (pair for pair in pairwise(ranked) if pair[0].track == pair[1].track)
    best, second = next(rivals, (ranked[0], None))
    name = scores.label(best)
    name += ", whose captions hardly depend on the image," * best.has_little_image_use
    score = f"{column.value(scores, best):z.3f} in {scores.qualified(column.heading)}"
    text = f"In the {best.placing.track} track, {name} {'leads' if second else 'is alone'}"
    text += f", with {score}"
    if second and second.is_like_above:
        text += f", but is not significantly different from {scores.label(second)}"
    elif second and second.is_like_above is None:
        text += f", but a second seed is needed to test its lead over {scores.label(second)}"
    sign, everyone = 1 if column.higher_is_better else -1, [*scores.entries, scores.floor]
    means = {e: sign * mean for e in everyone if (mean := column.value(scores, e)) is not None}
    top = max(means[entry] for entry in ranked)
    checks = " or ".join(scores.label(e) for e in means if role_of(e) == "check" and means[e] > top)
    return f"{text}." + f" No ranked entry scores as well as {checks}." * bool(checks)


def verification(scores: Scores) -> str:
    """Say what was checked against the captions, and what was not."""
    if scores.unverified is None:
        return "The results' scores were not verified against their captions."
    return "Every stored caption was scored again for this board." + "".join(
        f" {scores.metrics[key].name} was not verified, for lack of {what}."
        for key, what in sorted(scores.unverified.items())
    )


def footnotes(scores: Scores) -> list[str]:
    """Explain the marks and gaps that this board has."""
    entries, known = scores.entries, all_columns(scores)
    applies = {
        "like_above": any(entry.is_like_above for entry in entries),
        "ignores_images": any(entry.placing == IGNORES_IMAGES for entry in entries),
        "little_image_use": any(entry.has_little_image_use for entry in entries),
        "no_image_use": any("image_use" not in run.stages for e in entries for run in e.runs),
        "no_forgetting": any(known["forgetting"].value(scores, e) is None for e in entries),
        "saw_images": any(entry.saw_images for entry in entries),
    }
    rivals = (pair for pair in pairwise(entries) if pair[0].track == pair[1].track and pair[1].rank)
    untested = second_seed_notes(scores, dict.fromkeys(chain.from_iterable(rivals)))
    marks = [text for key, text in TEXTS["marks"].items() if applies[key]]
    return [*marks, *untested, *data_notes(scores)]


def learner_of(entry: PooledEntry) -> str:
    return str(entry.declaration.settings.get("learner", "")) if entry.declaration else ""


def role_of(entry: PooledEntry) -> str:
    return "check" if entry.is_floor else getattr(entry.declaration, "role", "entry")
