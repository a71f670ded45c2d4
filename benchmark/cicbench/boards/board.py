"""A leaderboard: its folder, its CSVs and its LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cicbench.boards import pages, paper
from cicbench.boards.notes import with_usual_names
from cicbench.boards.samples import samples_of
from cicbench.boards.site import SUMMARY_FILE, summary_of
from cicbench.features.image_folders import Folders
from cicbench.files import StrPath
from cicbench.metrics.metric import GivenMetrics
from cicbench.metrics.registry import featured
from cicbench.notices import notice
from cicbench.report.figures import draw_board_plots
from cicbench.report.latex import as_latex, latex_table
from cicbench.report.table import paper_table
from cicbench.scoring.result import Result
from cicbench.scoring.verification import Verifier
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.statistics.columns import FINAL, MEASURES, Column
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.finding import Results, open_results
from cicbench.statistics.notes import data_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.storage.formats import json_bytes
from cicbench.storage.outputs import output_folder
from cicbench.storage.tables import write_csv

Benches = Benchmark | StrPath | Sequence[Benchmark | StrPath]

_CONTINUAL = ("learning_score", "mean_over_stages", "backward_transfer", "zero_shot")
_DECLARED = (
    *("encoder", "images", "pretraining", "pretraining_saw_images", "from_scratch", "decoding"),
    *("task_identity", "old_data", "parameters", "parameters_per_task", "code"),
)
_SPREAD = ("_sd", "_low", "_high")
_MOST_TASKS_IN_FULL = 5
_TEXT_WIDTH = 4.75  # in inches, of LaTeX's article class


def build_leaderboard(
    results: Results,
    out: StrPath,
    *,
    rank_by: str = "bleu4",
    verify: Benches | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    note: str = "",
    title: str = "",
    closed: bool = False,
    allow_changed_code: bool = False,
    force: bool = False,
) -> pd.DataFrame:
    """Write one board, of results or RESULT folders, and return its leaderboard.csv as a frame.

    With the benchmark as `verify`, every stored caption is scored again, and a result whose scores
    differ is refused. Pass a list if there are several task orders. A user's metric is verified
    only if it is among `metrics`, and one that needs the image files only with `images`. The pages
    name any that was not. With both `verify` and `images`, index.html also shows photographs.

    A `note` is shown under the first table, and a `title` replaces the benchmark's name. A `closed`
    board has no steps for submitting. `allow_changed_code` aggregates seeds that differ only in
    the user's code.
    """
    scores = publish_board(**locals())
    return _overview(scores).assign(**scores.qualifiers)


def publish_board(
    results: Results,
    out: StrPath,
    rank_by: str = "bleu4",
    verify: Benches | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    note: str = "",
    title: str = "",
    closed: bool = False,
    allow_changed_code: bool = False,
    force: bool = False,
) -> Scores:
    """Write a board as `build_leaderboard` does, and return its ranked scores."""
    benches = [verify] if isinstance(verify, Benchmark | str | PathLike) else list(verify or ())
    opened = {bench.fingerprint: bench for bench in map(as_benchmark, benches)}

    def verified() -> Iterator[tuple[str, Result]]:
        for origin, result in open_results(results):
            yield origin, result
            if opened:
                verifier.verify(result, origin)

    with output_folder(out, "a leaderboard", force=force) as folder:
        with Verifier([*opened.values()], metrics, images) as verifier:
            scores = read_scores(verified(), allow_changed_code=allow_changed_code).ranked(rank_by)
        unverified = verifier.unchecked if opened else None
        scores = replace(scores, title=title or scores.title, unverified=unverified)
        samples = samples_of(scores, opened.get(scores.common.fingerprint), images)
        write_board(scores, folder, list(samples), note, closed)
    if opened and images:
        notice("index.html holds photographs and reference captions, so their terms apply to it.")
    return scores


def write_board(scores: Scores, folder: Path, samples: list[Any], note: str, closed: bool) -> None:
    """Write the files of a board, from scores that are ranked."""
    frames = {"leaderboard": _overview(scores), "per_metric": _per_metric(scores)}
    by_order = [_per_task(scores.in_order(order)) for order in scores.orders]
    frames["per_task"] = pd.concat(by_order).drop(columns=["order"] * (len(by_order) == 1))
    if not (from_paper := paper.differences(scores)).empty:
        frames["paper"] = from_paper
    for name, frame in frames.items():
        write_csv(frame.assign(**scores.qualifiers), folder / f"{name}.csv")
    scores = with_usual_names(scores)
    (folder / "table.tex").write_bytes("".join(_latex(scores)).encode())
    summary = summary_of(scores, note, closed)
    (folder / SUMMARY_FILE).write_bytes(json_bytes(summary))
    plots = draw_board_plots(scores, folder)
    pages.write_pages(scores, folder, plots, samples, summary=summary, note=note, closed=closed)


def _overview(scores: Scores) -> pd.DataFrame:
    """leaderboard.csv. Metrics are final scores, and the continual scores are in BLEU-4."""
    tested = [*dict.fromkeys([*featured(()), *scores.metric_keys]), "forgetting"]
    keys = [
        *("track", "rank", "name", "seeds", "like_above", "little_image_use", "unchanged"),
        *(*tested, *_CONTINUAL, "before", "gain"),
        *(key + part for key in tested for part in _SPREAD),
        *("role", "source", "track_reason", *_DECLARED, "signature"),
        *("identical_seeds", "repeated_images", "covers"),
    ]
    keys += [key for key in MEASURES if key not in (*keys, FINAL, "whole")]
    keys += [*(f"{key}_whole" for key in scores.metric_keys), "memory_mb", "trials", "like_leader"]
    lines = []
    for entry in (*scores.entries, scores.floor):
        line = _names(scores, entry) | {"track": entry.track}
        line |= {} if entry.is_floor else _facts(entry)
        line |= {key: scores.columns[key].value(entry) for key in keys if key in scores.columns}
        for key in tested:
            line |= _spread(key, scores.columns[key], entry)
        lines.append(list(map(line.get, keys)))
    numbers = {key: float if each.digits else "Int64" for key, each in scores.columns.items()}
    numbers |= dict.fromkeys(["rank", "seeds", "identical_seeds", "repeated_images"], "Int64")
    frame = pd.DataFrame(lines, columns=keys)
    return frame.astype({key: numbers[key] for key in keys if key in numbers})


def _names(scores: Scores, entry: PooledEntry) -> dict[str, object]:
    return {"name": scores.label(entry), "signature": scores.signature(entry)}


def _facts(entry: PooledEntry) -> dict[str, object]:
    is_given = any(run.record.source == "captions" for run in entry.runs)
    own = ("rank", "seeds", "identical_seeds", "repeated_images", "covers")
    return {
        **{key: getattr(entry, key) for key in own},
        **{key: getattr(entry.declaration, key, None) for key in ("role", *_DECLARED)},
        "like_above": entry.is_like_above,
        "like_leader": entry.is_like_leader,
        "little_image_use": entry.has_little_image_use,
        "unchanged": all(run.is_unchanged for run in entry.runs),
        "track_reason": entry.placing.reason,
        "source": "from captions" if is_given else "from checkpoints",
    }


def _spread(key: str, column: Column, entry: PooledEntry) -> dict[str, object]:
    values = np.array([column.sd(entry), *column.interval(entry)], float)
    return {key + part: value for part, value in zip(_SPREAD, values, strict=True)}


def _per_metric(scores: Scores) -> pd.DataFrame:
    """per_metric.csv: each entry's continual scores in each metric that any entry has."""
    keys = ["name", "metric", FINAL, *_CONTINUAL, "forgetting"]
    keys += [*(f"forgetting{part}" for part in _SPREAD), "signature"]
    lines = (
        {key: scores.columns[f"{metric}_{key}"].value(entry) for key in MEASURES}
        | _spread("forgetting", scores.columns[f"{metric}_forgetting"], entry)
        | {"metric": metric, **_names(scores, entry)}
        for entry, metric in product(scores.entries, scores.metrics)
    )
    return pd.DataFrame(lines, columns=[*dict.fromkeys([*keys, *MEASURES])])


def _per_task(scores: Scores) -> pd.DataFrame:
    """per_task.csv in one order: every R[i][j], with forgetting beside the final scores."""
    metrics, tasks, rows = scores.metric_keys, scores.tasks, []
    for entry in (*scores.entries, scores.floor):
        name, signature = _names(scores, entry).values()
        means = np.stack([entry.stages(key).mean(axis=0) for key in metrics], axis=-1)
        lost = np.full(means.shape[:2], np.nan)
        lost[-1] = np.array([scores.columns["forgetting"].on(t).value(entry) for t in tasks], float)
        stages = [None if entry.is_floor else stage for stage in (BEFORE_NAME, *tasks)]
        rows += [
            [name, stages[i], tasks[j], *means[i, j], lost[i, j], signature, " ".join(tasks)]
            for i, j in np.argwhere(~np.isnan(means[..., metrics.index("bleu4")]))
        ]
    keys = ["name", "stage", "task", *metrics, "forgetting", "signature", "order"]
    return pd.DataFrame(rows, columns=keys)


def _latex(scores: Scores) -> Iterator[str]:
    """table.tex: each track's final scores. A long sequence has only one metric by task."""
    keys = [*pages.shown_metrics(scores), "forgetting"]
    by_task = keys if len(scores.tasks) <= _MOST_TASKS_IN_FULL else [scores.ranked_by]
    keys = [*keys, *(f"{key}@tasks" for key in by_task)]
    columns = [column for key in keys for column in scores.find_columns(key, "table.tex")]
    for track in scores.tracks():
        rows = [*track.entries, scores.floor]
        table = paper_table(replace(scores, entries=rows), columns, 4)
        title = f"{scores.title}, {scores.split} images ({scores.status}). Track: {rows[0].track}"
        about = " ".join([table.about, *data_notes(track)])
        yield f"% Fingerprint {as_latex(scores.fingerprints)}\n"
        yield latex_table(table._replace(title=title, about=about), _TEXT_WIDTH, in_float=False)
