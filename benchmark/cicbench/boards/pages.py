"""A board's README.md and index.html: their tables, curves and sample captions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cicbench.boards import paper, submitting
from cicbench.features.image_folders import Folders, paths_of
from cicbench.images import open_image
from cicbench.metrics.continual import means_so_far
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import featured
from cicbench.report.citation import citation_of
from cicbench.scoring.result import FLOOR_NAME
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.statistics import notes
from cicbench.statistics.columns import (
    DECLARED,
    LIKE_ABOVE,
    MEASURES,
    Column,
    all_columns,
    measured,
    spread_columns,
    text_table,
)
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.glossary import FLOOR, LEARNERS, TRACKS, explain_entry, learner_of
from cicbench.statistics.scores import Scores
from cicbench.ui.plots import MOST_NAMED_TASKS, colour
from cicbench.ui.tables import Table
from cicbench.ui.templating import packed, photograph_address, write_page

_DRAWN_BY_THE_PAGE = ("summary", "stages")
_DOWNLOADS = {
    "leaderboard.csv": "a row for each entry",
    "per_metric.csv": "the continual scores in each metric",
    "per_task.csv": "every score on every task after every stage",
    "paper.csv": "the differences from the paper",
    "table.tex": "the final scores as LaTeX",
}
_MOST_SAMPLED_TASKS = 10
_MOST_SAMPLED_STAGES = 4
_LONGEST_SIDE = 400


class Sample(NamedTuple):
    """An image whose captions the page shows, stage by stage."""

    task: str
    image_id: str
    stages: list[str]
    """From the one in which the task is learned to the last."""
    captions: list[list[str | None]]
    """For each entry, its first seed's caption in each stage, or None if it has none."""
    before: list[str | None]
    """For each entry, its caption before any task."""
    floor: str
    photograph: str = ""
    reference: str = ""


def write_pages(
    scores: Scores, folder: Path, plots: dict[str, str], samples: Sequence[Sample], note: str
) -> None:
    """The folder must already hold the CSVs, the LaTeX and the `plots`, whose titles are given."""
    downloads = {name: holds for name, holds in _DOWNLOADS.items() if (folder / name).exists()}
    tracks = track_tables(scores)
    shared = {
        "title": f"{scores.common.benchmark} {scores.qualified('leaderboard')}",
        "introduction": notes.introduction(scores),
        "headline": notes.headline(scores),
        "provenance": notes.provenance(scores),
        "note": notes.paragraphs(note),
        "tracks": tracks,
        "details": _continual_tables(scores) + paper.text_tables(scores),
        "declared": _declared_tables(scores),
        "entries": _descriptions(scores),
        "methods": [LEARNERS[key] for key in LEARNERS if key in map(learner_of, scores.entries)],
        "floor": {"name": FLOOR_NAME, "explanation": FLOOR},
        "notes": notes.how_to_read(scores),
        "downloads": downloads,
        "citation": citation_of(scores),
        "submitting": submitting.steps(scores),
        "fingerprint": notes.fingerprints(scores),
    }
    headings = {heading.key: heading for table in tracks for heading in table.headings}
    write_page(folder / "README.md", "board.md", **shared, plots=plots, headings=headings.values())

    plots = {name: text for name, text in plots.items() if name not in _DRAWN_BY_THE_PAGE}
    files = [*downloads, *(f"{name}.svg" for name in plots)]
    main = list(dict.fromkeys([scores.ranked_by, *featured(())]))[:3]
    shown = [sample._asdict() for sample in samples]
    write_page(
        folder / "index.html",
        "board.html",
        **shared,
        plots=plots,
        samples=samples,
        files={name: packed((folder / name).read_bytes()) for name in files},
        like_above=LIKE_ABOVE,
        on_a_phone=[*main, "rank", "name", "forgetting", "task", "metric", "difference"],
        ranked_by=scores.metrics[scores.ranked_by].name,
        data=_curves(scores) | {"samples": shown, "floorName": FLOOR_NAME},
    )


def track_tables(scores: Scores, brief: bool = False) -> list[Table]:
    """Give one table for each track, each with the floor. `brief` ones fit a terminal."""
    tables = []
    for entries in [[*own] for _, own in groupby(scores.entries, lambda e: e.track)] or [[]]:
        first, columns = (entries or [scores.floor])[0], _track_columns(scores, entries, brief)
        title, about = _title(first), TRACKS[first.placing.track]
        tables.append(text_table(title, scores, [*entries, scores.floor], columns, about))
    return tables


def _title(entry: PooledEntry) -> str:
    return f"Track: {entry.track}"


def _track_columns(scores: Scores, entries: list[PooledEntry], brief: bool) -> list[Column]:
    known = all_columns(scores)
    ranked, forgetting = known[scores.ranked_by], known["forgetting"]

    def present(*keys: str) -> list[Column]:
        columns = (known[key] for key in keys)
        return [c for c in columns if any(c.value(scores, each) is not None for each in entries)]

    def forgetting_text(scores: Scores, entry: PooledEntry) -> str:
        never = " (never changes)" if known["unchanged"].value(scores, entry) else ""
        return f"{forgetting.text(scores, entry)}{never}"

    meaning = (
        f"The place within the track, by {ranked.heading}. {LIKE_ABOVE} marks an entry that cannot "
        f"be told from the one above it: the 95% interval of their difference in {ranked.heading} "
        "includes 0. That test is cautious when there are few seeds, so their own intervals need "
        "not overlap."
    )
    rank = [replace(column, meaning=meaning) for column in present("rank")]
    leading = ["bleu4", "image_use"] if ranked.key == "bleu4" else [ranked.key]
    others = [key for key in dict.fromkeys(featured(scores.metrics)) if key not in leading]
    return [
        *(*rank, known["name"], known["seeds"], *([] if rank else present("track_reason"))),
        *(known[key] for key in leading),
        *(
            []
            if brief
            else spread_columns(scores, ranked, f" of {ranked.heading}" * len(leading[1:]))
        ),
        *(known[key] for key in others),
        *(replace(forgetting, describe=forgetting_text), known["learning_score"]),
        *present("before", "gain"),
        *([] if brief else [known["source"]]),
    ]


def _continual_tables(scores: Scores) -> list[Table]:
    """Give one table for each continual score, with a column for each metric."""
    known, tables = all_columns(scores), []
    for measure in (each for each in MEASURES if each.about and len(scores.tasks) > 1):
        columns = [
            replace(own, key=key, heading=known[key].heading, meaning=known[key].meaning)
            for key in notes.shown_metrics(scores)
            for own in [measured(scores, measure, key)]
        ]
        entries = [each for each in scores.entries if columns[0].text(scores, each)]
        title = f"{measure.heading.capitalize()} in each metric"
        tables.append(text_table(title, scores, entries, [known["name"], *columns], measure.about))
    return [table for table in tables if table.rows]


def _declared_tables(scores: Scores) -> list[Table]:
    """The reference track's rules say what its entries are. The others must say it themselves."""
    known, entries = all_columns(scores), [each for each in scores.entries if each.placing.reason]

    def text(key: str, entry: PooledEntry) -> object:
        value = known[key].value(scores, entry)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if value in (None, ""):
            is_pretrained = not known["from_scratch"].value(scores, entry)
            return "unknown" if key.startswith("pretraining") and is_pretrained else ""
        return value

    keys = [key for key in DECLARED if any(text(key, entry) != "" for entry in entries)]
    rows = [[scores.label(entry), *(text(key, entry) for key in keys)] for entry in entries]
    about = (
        "These are the entrants' own statements. Pretraining is what a pretrained model's makers "
        "trained it on, and is unknown unless it was declared: it may have held this benchmark's "
        "images. Task identity says whether the model is told a test image's task, and old data "
        "whether it keeps any of earlier tasks."
    )
    title = "What entries outside the reference track declared"
    header = ["name", *(key.replace("_", " ") for key in keys)]
    return [Table(title, header, rows, about)] if keys else []


def _descriptions(scores: Scores) -> dict[str, dict[str, object]]:
    """Say in words what each entry is, by its label."""
    described: dict[str, dict[str, object]] = {}
    for above, entry in zip([scores.floor, *scores.entries], scores.entries, strict=False):
        method = LEARNERS.get(learner_of(entry))
        described[scores.label(entry)] = {
            "table": _title(entry),
            "method": method.title if method else "",
            "explanation": explain_entry(entry),
            "level_with": scores.label(above) if entry.is_like_above else "",
            "unranked_because": entry.placing.reason if entry.track == "unranked" else "",
        }
    return described


def _curves(scores: Scores) -> dict[str, Any]:
    """Give what the page draws, for JSON. Each metric's entries are in the board's order."""
    metrics = []
    keys = sorted(notes.shown_metrics(scores), key=lambda key: key != scores.ranked_by)
    for key, (number, order) in product(keys, enumerate(scores.orders, start=1)):
        part, name = scores.in_order(order), scores.qualified(scores.metrics[key].name)
        floor = part.matrices(part.floor, key)[0, -1]
        metrics.append(
            {
                "name": name + f" in order {number}" * (len(scores.orders) > 1),
                "tasks": order,
                "better": "Higher" if scores.metrics[key].higher_is_better else "Lower",
                "entries": [_curve(part.matrices(e, key).mean(axis=0)) for e in part.entries],
                "floor": _curve(np.tile(floor, (len(floor), 1))),
            }
        )
    entries = [{"name": scores.label(e), "colour": colour(i)} for i, e in enumerate(scores.entries)]
    return {"entries": entries, "metrics": metrics}


def _curve(matrix: Floats) -> dict[str, Any]:
    """A task's curve starts where it is learned. A long sequence has none, to keep a page small."""
    drawn = range(len(matrix)) if len(matrix) <= MOST_NAMED_TASKS else ()
    return {
        "soFar": _rounded(means_so_far(matrix)),
        "learned": _rounded(np.diagonal(matrix)),
        "final": _rounded(matrix[-1]),
        "byTask": [_rounded(matrix[task:, task]) for task in drawn],
    }


def _rounded(scores: Floats) -> list[float | None]:
    return [defined(round(float(score), 4)) for score in scores]


def samples_of(scores: Scores) -> list[Sample]:
    """Give them from the first task order."""
    entries = scores.in_order(scores.orders[0]).entries
    tasks, firsts = scores.tasks, [entry.runs[0].samples for entry in entries]
    samples = []
    for index in range(0, len(tasks), math.ceil(len(tasks) / _MOST_SAMPLED_TASKS)):
        task = tasks[index]
        places = np.linspace(index, len(tasks) - 1, _MOST_SAMPLED_STAGES).round().astype(int)
        stages = [tasks[place] for place in sorted(set(places))]
        for image_id in sorted({key[2] for found in firsts for key in found if key[1] == task}):
            captions = [[found.get((s, task, image_id)) for s in stages] for found in firsts]
            before = [found.get((BEFORE_NAME, task, image_id)) for found in firsts]
            if any(text is not None for own in captions for text in own):
                floor = scores.common.floor.captions[index]
                samples.append(Sample(task, image_id, stages, captions, before, floor))
    return samples


def illustrated(
    samples: list[Sample], bench: Benchmark, split: str, images: Folders
) -> list[Sample]:
    """Add each sample's photograph, and its first reference caption."""
    paths = paths_of(bench, [sample.image_id for sample in samples], images)
    return [
        sample._replace(
            photograph=photograph_address(open_image(path), _LONGEST_SIDE),
            reference=bench[sample.task].reference_texts(split)[sample.image_id][0],
        )
        for sample, path in zip(samples, paths, strict=True)
    ]
