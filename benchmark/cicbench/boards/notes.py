"""The sentences of a board that depend on its results. The fixed ones are in texts.toml."""

import re
import textwrap
from dataclasses import replace
from importlib import resources

from cicbench.scoring.tracks import IGNORES_IMAGES
from cicbench.statistics.columns import Column
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.notes import data_notes
from cicbench.statistics.scores import Labels, Scores
from cicbench.storage.formats import read_toml
from cicbench.ui.tables import number_text

TEXTS = read_toml(resources.files(__package__) / "texts.toml")


def paragraphs(note: str) -> list[tuple[str, bool]]:
    """Split a board's own note at its blank lines. A paragraph that is indented is a command."""
    parts = [part for part in re.split(r"\n\s*\n", "\n".join(note.splitlines())) if part.strip()]
    return [(textwrap.dedent(part).strip(), part.startswith(("    ", "\t"))) for part in parts]


def method_of(entry: PooledEntry) -> str:
    """Return an entry's learner or, if it declares none, its name."""
    return str(getattr(entry.declaration, "settings", {}).get("learner", entry.name))


def with_usual_names(scores: Scores) -> Scores:
    """Label entries as papers do: derpp as DER++, and ratt-hidden as RATT (hidden)."""
    names = {}
    for entry in scores.entries:
        if (key := method_of(entry)) in TEXTS["methods"] and f"{entry.name}-".startswith(f"{key}-"):
            name, variant = TEXTS["methods"][key]["name"], entry.name[len(key) + 1 :]
            variant = TEXTS["variants"].get(variant, variant)
            names[entry.name] = f"{name} ({variant})" if variant else name
    return replace(scores, labels=Labels(names, ()))


def headline(scores: Scores) -> str:
    """Name the leader of the first track that has rivals, and say how sure its lead is."""
    tracks = ([entry for entry in track.entries if entry.rank] for track in scores.tracks())
    if not (ranked := max(tracks, key=lambda own: min(len(own), 2))):
        return "No entry is ranked yet."
    (best, *rivals), columns = ranked, main_columns(scores)
    name = scores.label(best)
    name += ", whose captions hardly depend on the image," * best.has_little_image_use
    values = (f"{scores.qualified(c.heading)} {number_text(c.value(best), 3)}" for c in columns)
    text = f"{name} {'leads' if rivals else 'is alone in'} the {best.placing.track} track"
    text += f" with {' and '.join(values)}"
    if alike := [scores.label(entry) for entry in rivals if entry.is_like_leader]:
        others = " or ".join(alike) if len(alike) <= 2 else f"{len(alike)} other entries"
        return f"{text}, but is not significantly different in {columns[0].heading} from {others}."
    if rivals and rivals[0].is_like_leader is None:
        return f"{text}, but a second seed is needed to test its lead."
    return f"{text}."


def main_columns(scores: Scores) -> list[Column]:
    """The metric that ranks the entries, with CIDEr or, if it is CIDEr, BLEU-4."""
    keys = scores.ranked_by, "bleu4" if scores.ranked_by == "cider" else "cider"
    return [scores.columns[key] for key in keys]


def check_ahead(scores: Scores) -> str:
    """Name the best check if it scores higher than every ranked entry, and test that lead."""
    means = ((e, scores.merit(e)) for e in [*scores.entries, scores.floor])
    merits = {entry: mean for entry, mean in means if mean is not None}
    check = max((e for e in merits if role_of(e) == "check"), key=merits.__getitem__, default=None)
    best = max((e for e in merits if e.rank), key=merits.__getitem__, default=None)
    if not (check and best and merits[check] > merits[best]):
        return ""
    verdict = {True: "is not significant", False: "is significant", None: "is not tested"}
    return (
        f"The check “{scores.label(check)}” has a better {main_columns(scores)[0].heading} than "
        f"every ranked entry. Its lead over {scores.label(best)} "
        f"{verdict[scores.is_like(check, best)]}."
    )


def rank_text(entry: PooledEntry) -> str:
    """An entry's rank with its marks, which `footnotes` explains."""
    is_untested = entry.is_like_leader is None and (entry.rank or 1) > 1
    marks = {"†": entry.has_little_image_use, "≈": entry.is_like_leader, "?": is_untested}
    return " ".join([str(entry.rank or ""), *filter(marks.get, marks)]).strip()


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
    entries, known = scores.entries, scores.columns
    applies = {
        "ignores_images": any(entry.placing == IGNORES_IMAGES for entry in entries),
        "no_image_use": any("image_use" not in run.stages for e in entries for run in e.runs),
        "no_forgetting": any(known["forgetting"].value(e) is None for e in entries),
        "saw_images": any(e.declaration and e.declaration.pretraining_saw_images for e in entries),
    }
    applies |= {mark: any(mark in rank_text(entry) for entry in entries) for mark in "†≈?"}
    metric = scores.metrics[scores.ranked_by].name
    marks = [text.format(metric=metric) for key, text in TEXTS["marks"].items() if applies[key]]
    return [*marks, *data_notes(scores)]


def role_of(entry: PooledEntry) -> str:
    return "check" if entry.is_floor else getattr(entry.declaration, "role", "entry")
