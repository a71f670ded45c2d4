"""A leaderboard: its folder, its CSVs and its LaTeX."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from cicbench.boards import paper
from cicbench.boards.pages import Sample, illustrated, samples_of, write_pages
from cicbench.boards.site import SUMMARY_FILE, summary_of
from cicbench.errors import CicbenchError
from cicbench.features.image_folders import Folders
from cicbench.files import StrPath
from cicbench.metrics.metric import GivenMetrics
from cicbench.metrics.registry import featured, find_metrics
from cicbench.notices import notice
from cicbench.report.figures import draw_board_plots
from cicbench.report.latex import PLAIN_RULES, as_latex, tabulars
from cicbench.report.table import cells_of, marked_name
from cicbench.scoring.verification import Verifier
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.statistics import notes
from cicbench.statistics.columns import (
    DECLARED,
    FINAL,
    MEASURES,
    SCORE_DIGITS,
    Column,
    all_columns,
    measured,
    values_of,
)
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.finding import Results, open_results
from cicbench.statistics.scores import Scores, scores_of
from cicbench.storage.formats import json_bytes
from cicbench.storage.outputs import output_folder
from cicbench.storage.tables import write_csv
from cicbench.ui.tables import Cell, Table

Benches = Benchmark | StrPath | Sequence[Benchmark | StrPath]

KIND = "a leaderboard"
_CONTINUAL = ("learning_score", "mean_over_stages", "backward_transfer", "zero_shot")
_SPREAD = ("_sd", "_low", "_high")
_MOST_TASKS_IN_FULL = 5


def build_leaderboard(
    results: Results,
    out: StrPath,
    *,
    rank_by: str = "bleu4",
    verify: Benches | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    note: str = "",
    force: bool = False,
) -> pd.DataFrame:
    """Write one board, of results or RESULT folders, and give its leaderboard.csv as a frame.

    With the benchmark as `verify`, every stored caption is scored again, and a result whose
    figures differ is refused. Give a list if there are several task orders.
    A user's metric is verified only if it is among `metrics`, and one
    that needs the image files only with `images`. The pages name any that was not.

    With `images`, index.html also shows each sample's photograph and a reference caption. A `note`
    is shown at the top of both pages.
    """
    scores = publish_board(results, out, rank_by, verify, metrics, images, note, force)
    return _overview(scores).frame().assign(**scores.qualifiers)


def publish_board(
    results: Results,
    out: StrPath,
    rank_by: str = "bleu4",
    verify: Benches | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    note: str = "",
    force: bool = False,
) -> Scores:
    """Write a board as `build_leaderboard` does, and give its ranked scores."""
    benches = [verify] if isinstance(verify, Benchmark | str | PathLike) else list(verify or ())
    if not benches and (metrics or images):
        raise CicbenchError(
            "--metric and --images need the benchmark, so give --verify too. A board "
            "shows every metric that its results have, and `evaluate` adds one to a result."
        )
    with output_folder(out, KIND, force=force) as folder:
        opened = {bench.fingerprint: bench for bench in map(as_benchmark, benches)}
        given = find_metrics(metrics)
        with Verifier([*opened.values()], given, images) if opened else nullcontext() as verifier:
            scores = scores_of(open_results(results), verifier=verifier).ranked(rank_by)
        if unused := [metric.key for metric in given if metric.key not in scores.metrics]:
            raise CicbenchError(
                f"No result has {unused[0]}, so --metric has nothing to verify. Leave it out, or "
                "add it to each result with `cicbench evaluate BENCH RESULT --metric NAME`."
            )
        if len(opened) > len(scores.orders):
            raise CicbenchError("No result is of one of the benchmarks in --verify. Leave it out.")
        samples = samples_of(scores)
        if images and samples:
            bench = opened[scores.common.fingerprint]
            samples = illustrated(samples, bench, scores.common.split, images)
            notice(
                "index.html holds photographs and reference captions, so their terms apply to it."
            )
        write_board(scores, folder, samples, note)
    for text in notes.lone_entries(scores):
        notice(text)
    return scores


def write_board(
    scores: Scores, folder: Path, samples: Sequence[Sample] | None = None, note: str = ""
) -> None:
    """Write the files of a board, from scores that are ranked."""
    tables = {"leaderboard": _overview(scores), "per_metric": _per_metric(scores)}
    frames = {name: table.frame() for name, table in tables.items()}
    by_order = [_per_task(scores.in_order(order)).frame() for order in scores.orders]
    frames["per_task"] = pd.concat(by_order).drop(columns=["order"] * (len(by_order) == 1))
    if from_paper := paper.differences(scores):
        frames["paper"] = paper.values_table(scores, from_paper).frame()
    for name, frame in frames.items():
        write_csv(frame.assign(**scores.qualifiers), folder / f"{name}.csv")
    (folder / "table.tex").write_bytes(_latex(scores).encode())
    (folder / SUMMARY_FILE).write_bytes(json_bytes(summary_of(scores)))
    plots = draw_board_plots(scores, folder)
    write_pages(scores, folder, plots, samples_of(scores) if samples is None else samples, note)


def _overview(scores: Scores) -> Table:
    """leaderboard.csv. Metrics are final scores, and the continual scores are in BLEU-4."""
    tested = [*dict.fromkeys([*featured(()), *scores.metric_keys]), "forgetting"]
    keys = [
        *("track", "rank", "name", "seeds", "like_above", "little_image_use", "unchanged"),
        *(*tested, *_CONTINUAL, "before", "gain"),
        *(key + part for key in tested for part in _SPREAD),
        *("role", "source", "track_reason", *DECLARED, "signature"),
        *("identical_seeds", "repeated_images", "covers"),
    ]
    for measure in (each for each in MEASURES if each.key not in keys):
        metrics = scores.metric_keys if measure.names_its_metric else ["bleu4"]
        keys += [measured(scores, measure, metric).key for metric in metrics]
    known = all_columns(scores)
    columns = [known[key] for key in keys if key in known]
    entries = [*scores.entries, scores.floor]
    return Table.of_lines(keys, (values_of(scores, entry, columns) for entry in entries))


def _per_metric(scores: Scores) -> Table:
    """per_metric.csv: each entry's continual scores in each metric that any entry has."""
    keys = ["name", "metric", FINAL.key, *_CONTINUAL, "forgetting"]
    keys += [*(f"forgetting{part}" for part in _SPREAD), "signature"]
    keys += [measure.key for measure in MEASURES if measure.key not in keys]
    known, lines = all_columns(scores), []
    for entry in scores.entries:
        for metric in scores.metrics:
            columns = [replace(measured(scores, m, metric), key=m.key) for m in (FINAL, *MEASURES)]
            columns += [known["name"], known["signature"]]
            lines.append(values_of(scores, entry, columns) | {"metric": metric})
    return Table.of_lines(keys, lines)


def _per_task(scores: Scores) -> Table:
    """per_task.csv in one order: every R[i][j], with forgetting beside the final scores."""
    known, metrics, tasks, rows = all_columns(scores), scores.metric_keys, scores.tasks, []
    for entry in (*scores.entries, scores.floor):
        name, signature = (known[key].value(scores, entry) for key in ("name", "signature"))
        means = np.stack([scores.stages(entry, key).mean(axis=0) for key in metrics], axis=-1)
        lost = np.full(means.shape[:2], np.nan)
        lost[-1] = np.array([known["forgetting"].on(t).value(scores, entry) for t in tasks], float)
        stages = [None if entry.is_floor else stage for stage in (BEFORE_NAME, *tasks)]
        rows += [
            [name, stages[i], tasks[j], *means[i, j], lost[i, j], signature, " ".join(tasks)]
            for i, j in np.argwhere(~np.isnan(means[..., metrics.index("bleu4")]))
        ]
    return Table("", ["name", "stage", "task", *metrics, "forgetting", "signature", "order"], rows)


def _latex(scores: Scores) -> str:
    """table.tex: as in the paper, each task's scores after the last one, with an entry a column.

    The tables use booktabs if it is loaded, and need no package. A large track takes several.
    """
    common = scores.common
    lines = [
        f"% {as_latex(common.benchmark)}, {as_latex(scores.split)} images, after the last task: "
        f"{notes.status_of(common)}.",
        f"% Fingerprint {as_latex(notes.fingerprints(scores))}. Forgetting is in BLEU-4.",
        PLAIN_RULES,
    ]
    tracks = [(track, [*own]) for track, own in groupby(scores.entries, lambda each: each.track)]
    for track, entries in tracks or [("unranked", [])]:
        title = as_latex(f"{common.benchmark}, {scores.split}. Track: {track}")
        for part in tabulars(_by_task(scores, entries)):
            lines += [rf"\noindent {title}\par\nopagebreak\smallskip\noindent", part]
            lines.append(r"\par\medskip")
        if any(entry.has_little_image_use for entry in entries):
            lines.append(rf"\noindent {as_latex(notes.LITTLE_IMAGE_USE_NOTE)}\par\medskip")
    lines += [rf"\noindent {as_latex(text)}\par" for text in notes.about_the_data(scores)]
    return "\n".join(lines) + "\n"


def _by_task(scores: Scores, entries: list[PooledEntry]) -> Table:
    groups, rows = [""], [["seeds", *(Cell(str(entry.seeds)) for entry in entries), Cell()]]
    for group, name, column in _lines(scores):
        cells = cells_of(scores, [*entries, scores.floor], column, SCORE_DIGITS)
        groups.append(group)
        rows.append([name, *(cell._replace(sd="") for cell in cells)])
    header = ["", *(marked_name(scores, entry) for entry in entries), "floor"]
    return Table("", header, rows, groups=groups)


def _lines(scores: Scores) -> list[tuple[str, str, Column]]:
    """A long sequence has one line for each task, in the ranking's metric, so that it fits."""
    tasks, known = scores.tasks, all_columns(scores)
    shown = [known[key] for key in (*notes.shown_metrics(scores), "forgetting")]
    means = [("mean", column.heading, column) for column in shown]
    if len(tasks) > _MOST_TASKS_IN_FULL:
        ranked = known[scores.ranked_by]
        return [(ranked.heading, task, ranked.on(task)) for task in tasks] + means
    return [
        (task, column.heading, column.on(task))
        for task in tasks
        for column in shown
        if (task, column.key) != (tasks[-1], "forgetting")
    ] + means
