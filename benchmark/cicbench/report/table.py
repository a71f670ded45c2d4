"""A paper's table: an entry a row, as mean ± sd over its seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cicbench.errors import counted
from cicbench.files import StrPath
from cicbench.metrics.significance import LEVEL
from cicbench.notices import notice
from cicbench.report.latex import latex_table
from cicbench.statistics.columns import SCORE_DIGITS, Column
from cicbench.statistics.comparison import IMAGES_ONLY, Comparison, with_baseline
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.notes import data_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.statistics.settings import check_setting, find_setting, setting_text, settings_notes
from cicbench.storage.outputs import output_file, write_whole
from cicbench.storage.tables import write_csv
from cicbench.ui.tables import Cell, Heading, Table, as_markdown, number_text

DEFAULT_COLUMNS = "bleu4,image_use,cider,forgetting"
_ROUNDING = 1e-12
_SETTING = "settings."


def report_table(
    results: Results,
    out: StrPath | None = None,
    *,
    columns: Names = DEFAULT_COLUMNS,
    baseline: str | None = None,
    images_only: bool = False,
    entries: Names = (),
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    width: float = 6.75,
    notes: bool = True,
    allow_changed_code: bool = False,
    force: bool = False,
) -> pd.DataFrame:
    """Build a table of entries, and write it to `out` if that is a .tex, .md or .csv file.

    The frame has each column's mean over the seeds and its `_sd`. With a `baseline`, a column that
    can be tested also has `_p`, corrected for the whole table. It is empty where a trained entry
    has one run, unless `images_only` tests the captions over the images alone.

    `labels` renames entries, tasks and columns. A LaTeX table that would be wider than `width`
    inches is folded into blocks. `allow_changed_code` aggregates seeds that differ only in the
    user's code.
    """
    names, keys = with_baseline(entries, baseline), listed(columns or DEFAULT_COLUMNS)
    with output_file(out, (".tex", ".md", ".csv"), force) as path:
        found, how = open_results(results, names), {"allow_changed_code": allow_changed_code}
        scores = read_scores(found, labels, columns=keys, intervals=bool(baseline), **how)
        chosen = [*dict.fromkeys(column for key in keys for column in _find(scores, key))]
        testable = [column for column in chosen if column.is_testable]
        comparison = Comparison(scores, baseline, testable, images_only) if baseline else None
        frame = _frame(scores, chosen, comparison)
        table = paper_table(scores, chosen, digits, comparison)
        caveats = [*(comparison.caveats() if comparison else ()), *data_notes(scores)]
        caveats += _tracks(scores) + settings_notes(scores)
        table = table._replace(about=" ".join([table.about, *caveats]))
        scores.labels.check_spelling()
        ending = path.suffix.lower() if path else ".csv"
        if path and ending == ".csv":
            write_csv(frame, path)
        elif path:
            markdown = table.markdown(arrows=True) + f"\n\n{as_markdown(table.about)}" * notes
            text = latex_table(table, width, notes) if ending == ".tex" else f"{markdown}\n"
            write_whole(path, text.encode())
    if ending == ".csv" or not notes:
        for text in caveats if ending == ".csv" else [table.about]:
            notice(text)
    return frame


def _find(scores: Scores, key: str) -> list[Column]:
    """Find a key's columns. Only this table can have one for a setting, which is not a number."""
    if (name := key.removeprefix(_SETTING)) == key:
        return scores.find_columns(key, "--columns")
    check_setting(name, [entry.declaration for entry in scores.entries], "--columns")
    return [Column(key, name.replace("_", " "), _SETTING, digits=0)]


def _setting(column: Column, entry: PooledEntry) -> object:
    """An entry that was tuned for each order lists each value."""
    name = column.key.removeprefix(_SETTING)
    found = (find_setting(run.record.declaration, name) for run in entry.runs)
    values = list(dict.fromkeys(value for each in found for value in each.values()))
    return " / ".join(map(setting_text, values)) if values[1:] else next(iter(values), None)


def _frame(scores: Scores, columns: list[Column], comparison: Comparison | None) -> pd.DataFrame:
    entries = scores.entries
    frame: dict[str, Any] = {"name": list(map(scores.label, entries))}
    frame |= {key: [getattr(entry, key) for entry in entries] for key in ("track", "seeds")}
    if any(identical := [entry.identical_seeds for entry in entries]):
        frame["identical_seeds"] = identical
    for column in columns:
        if column.measure == _SETTING:
            frame[column.key] = pd.array([_setting(column, entry) for entry in entries])
        else:
            frame[column.key] = np.array(list(map(column.value, entries)), float)
            frame[f"{column.key}_sd"] = np.array(list(map(column.sd, entries)), float)
        if comparison and column.is_testable:
            frame[f"{column.key}_p"] = [comparison.p.get((column, e), np.nan) for e in entries]
    if comparison and comparison.is_images_only:
        frame["covers"] = IMAGES_ONLY
    return pd.DataFrame(frame | scores.qualifiers)


def paper_table(
    scores: Scores, columns: Sequence[Column], digits: int, comparison: Comparison | None = None
) -> Table:
    entries = scores.entries
    corner = "method" if scores.split == "test" else f"method ({scores.split} scores)"
    header = [Heading(corner), *(_heading(scores, column) for column in columns)]
    cells = [_cells(scores, column, digits, comparison) for column in columns]
    if len(_seed_counts(scores)) > 1:
        header.insert(1, Heading("seeds"))
        cells.insert(0, [Cell("" if entry.is_floor else str(entry.seeds)) for entry in entries])
    names = [scores.label(e) + " †" * e.has_little_image_use for e in entries]
    title = f"{scores.title}, {scores.split} images, fingerprint {scores.fingerprints}"
    legend = _legend(scores, [column for column in columns if column.metric], comparison)
    return Table(title, header, list(zip(names, *cells, strict=True)), legend)


def _seed_counts(scores: Scores) -> set[int]:
    return {entry.seeds for entry in scores.entries if not entry.is_floor} or {1}


def _heading(scores: Scores, column: Column) -> Heading:
    name = scores.labels(column.key.partition("@")[0], column.heading)
    task = scores.labels(column.key, scores.labels(column.task)) if column.task else ""
    return Heading(name, column.higher_is_better, task)


def _cells(
    scores: Scores, column: Column, digits: int, comparison: Comparison | None
) -> list[Cell]:
    """Format each entry's cell. Entries that tie for the best in the digits shown are all bold."""
    if column.measure == _SETTING:
        values = (_setting(column, entry) for entry in scores.entries)
        return [Cell("" if each is None else setting_text(each), is_text=True) for each in values]
    digits = digits if column.digits == SCORE_DIGITS else column.digits
    means = {entry: column.value(entry) for entry in scores.entries}
    rivals = [mean for entry, mean in means.items() if _competes(entry) and mean is not None]
    best = None
    if column.metric and len(rivals) > 1:
        best = number_text((max if column.higher_is_better else min)(rivals), digits)

    def cell(entry: PooledEntry) -> Cell:
        if (mean := means[entry]) is None:
            return Cell()
        sd, shown = column.sd(entry), digits if column.metric else column.digits_of(mean)
        is_exact = not column.metric and (sd or 0) <= _ROUNDING * mean
        return Cell(
            f"{mean:z,.{shown}f}",
            "" if is_exact else number_text(sd, shown, ""),
            is_best=_competes(entry) and number_text(mean, digits) == best,
            is_marked=comparison is not None and comparison.p.get((column, entry), 1) < LEVEL,
        )

    return list(map(cell, means))


def _competes(entry: PooledEntry) -> bool:
    """Whether a board would rank it. Otherwise a model that learned nothing would forget least."""
    return entry.placing.track != "unranked"


def _legend(scores: Scores, columns: Sequence[Column], comparison: Comparison | None) -> str:
    """Say what a cell and its marks mean."""
    entries, counts = scores.entries, _seed_counts(scores)
    seeds = counted(max(counts), "seed") if len(counts) == 1 else "seeds"
    text = "Each score is of a single run." if counts == {1} else f"Mean ± sd over {seeds}."
    if len(scores.orders) > 1:
        each = f"each is the mean of its {seeds}" if counts != {1} else "each has a single run"
        text = f"Mean ± sd over {len(scores.orders)} task orders, of which {each}."
    if sum(map(_competes, entries)) > 1 and columns:
        apart = [scores.label(entry) for entry in entries if not _competes(entry)]
        text += f" Bold is the best{' apart from ' * bool(apart)}{', '.join(apart)}."
    if comparison and comparison.p:
        text += (
            f" * marks a difference from {scores.label(comparison.baseline)} at p < {LEVEL}, "
            f"{'over the images only, ' * comparison.is_images_only}{comparison.correction}."
        )
    untested = [_heading(scores, column).name for column in columns if not column.is_testable]
    if comparison and untested:
        text += f" There is no test of {', '.join(untested)}."
    if any(entry.has_little_image_use for entry in entries):
        text += " † marks an entry whose final captions hardly use the image."
    return text


def _tracks(scores: Scores) -> list[str]:
    """Entries of different tracks had different resources, which a reader must be told."""
    tracks: dict[str, list[str]] = {}
    for entry in scores.entries:
        is_bound = entry.declaration and entry.declaration.role == "bound"
        tracks.setdefault("bound" if is_bound else entry.track, []).append(scores.label(entry))
    groups = [f"{track}: {', '.join(names)}" for track, names in tracks.items()]
    return [f"The tracks differ ({'; '.join(groups)})."] * (len(groups) > 1)
