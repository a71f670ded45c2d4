"""A paper's table: an entry a row, as mean ± sd over its seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from cicbench.errors import CicbenchError, counted, some
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_file, write_whole
from cicbench.io.tables import write_csv
from cicbench.metrics.significance import LEVEL
from cicbench.notices import notice
from cicbench.reporting.board import Results
from cicbench.reporting.columns import Column, find_columns
from cicbench.reporting.comparison import Comparison, with_baseline
from cicbench.reporting.rows import Row
from cicbench.reporting.selection import Names, Selection, check_width, listed, select
from cicbench.ui.paper_tables import Cell, Heading, PaperTable
from cicbench.ui.tables import figure_text

DEFAULT_COLUMNS = "bleu4,image_use,cider,forgetting"


def report_table(
    results: Results,
    out: StrPath | None = None,
    *,
    columns: Names = DEFAULT_COLUMNS,
    baseline: str | None = None,
    entries: Names = (),
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    width: float = 6.75,
    notes: bool = True,
    force: bool = False,
) -> pd.DataFrame:
    """Give a table of entries, and write it to `out` if that is a .tex, .md or .csv file.

    The frame has each column's mean over the seeds and its `_sd`. With a `baseline`, a column that
    can be tested also has `_p`, corrected for the whole table. `labels` renames entries, tasks and
    columns. A LaTeX table that would be wider than `width` inches is folded into blocks.
    """
    check_width(width)
    if not 1 <= digits <= 8:
        raise CicbenchError(f"--digits is from 1 to 8, and cannot be {digits}.")
    path = None if out is None else output_file(out, (".tex", ".md", ".csv"), force)
    selection = select(results, with_baseline(listed(entries), baseline), labels)
    keys = listed(columns) or listed(DEFAULT_COLUMNS)
    chosen = find_columns(keys, selection.metrics, selection.common.tasks, "--columns")
    selection.check_labels([*keys, *(key for c in chosen for key in (c.key, _untasked(c)))])
    testable = [column for column in chosen if column.is_testable]
    if baseline is not None and not testable:
        raise CicbenchError(
            "--baseline: none of these columns can be tested. Add a metric or its forgetting."
        )
    comparison = None if baseline is None else Comparison(selection, baseline, testable)
    for column in chosen:
        if lacking := [row.first.name for row in selection.rows if column.mean(row) is None]:
            notice(f"{column.key} is undefined or was not recorded for {some(lacking)}.")
    frame = _frame(selection, chosen, comparison)
    if path:
        _write(frame, _table(selection, chosen, comparison, digits), path, width, notes)
    if comparison and not path:
        for text in comparison.caveats():
            notice(text)
    return frame


def _write(frame: pd.DataFrame, table: PaperTable, path: Path, width: float, notes: bool) -> None:
    if path.suffix.lower() == ".csv":
        write_csv(frame, path)
    else:
        is_latex = path.suffix.lower() == ".tex"
        write_whole(
            path, (table.latex(width, notes) if is_latex else table.markdown(notes)).encode()
        )
    if not notes or path.suffix.lower() == ".csv":
        for text in table.notes[1:] if notes else table.notes:
            notice(text)


def _frame(
    selection: Selection, columns: Sequence[Column], comparison: Comparison | None
) -> pd.DataFrame:
    rows = selection.rows
    parts = {
        "name": pd.Series(map(selection.label, rows)),
        "track": pd.Series(row.track for row in rows),
        "seeds": pd.Series(len(row.seeds) for row in rows),
    }
    for column in columns:
        parts[column.key] = pd.Series(map(column.mean, rows), dtype=float)
        parts[f"{column.key}_sd"] = pd.Series(map(column.sd, rows), dtype=float)
        if comparison and column.is_testable:
            p = comparison.frame[comparison.frame["metric"] == column.key].set_index("name")["p"]
            parts[f"{column.key}_p"] = pd.Series((p.get(r.first.name) for r in rows), dtype=float)
    return pd.DataFrame(parts)


def _table(
    selection: Selection, columns: Sequence[Column], comparison: Comparison | None, digits: int
) -> PaperTable:
    rows, common = selection.rows, selection.common
    headings = [_heading(selection, column) for column in columns]
    cells = [cells_of(rows, column, comparison, digits) for column in columns]
    if len({len(row.seeds) for row in rows}) > 1:
        headings.insert(0, Heading("seeds"))
        cells.insert(0, [Cell(str(len(row.seeds))) for row in rows])
    names = [selection.label(row) + " †" * row.has_little_image_use for row in rows]
    source = f"{common.benchmark}, {common.split} images, fingerprint {common.fingerprint}"
    return PaperTable(names, headings, cells, _notes(selection, columns, comparison), source)


def _heading(selection: Selection, column: Column) -> Heading:
    name = selection.labels.get(_untasked(column), column.heading)
    if column.task is None:
        return Heading(name, column.higher_is_better)
    task = selection.labels.get(column.key, selection.text(column.task))
    return Heading(name, column.higher_is_better, task)


def _untasked(column: Column) -> str:
    return column.key.partition("@")[0]


def cells_of(
    rows: Sequence[Row], column: Column, comparison: Comparison | None, digits: int
) -> list[Cell]:
    """Give each entry's cell. Entries that tie for the best in the digits shown are all in bold."""
    digits = digits if column.digits > 1 else column.digits
    rivals = [m for row in rows if _competes(row) and (m := column.mean(row)) is not None]
    best = None
    if column.higher_is_better is not None and len(rivals) > 1:
        best = figure_text((max if column.higher_is_better else min)(rivals), digits)

    def cell(row: Row) -> Cell:
        mean, sd = column.mean(row), column.sd(row)
        if mean is None:
            return Cell()
        is_exact = column.higher_is_better is None and not sd
        return Cell(
            f"{mean:z,.{digits}f}",
            "" if is_exact else figure_text(sd, digits, ""),
            _competes(row) and figure_text(mean, digits) == best,
            bool(comparison and comparison.differs(row, column)),
        )

    return list(map(cell, rows))


def _competes(row: Row) -> bool:
    """An entry with no declaration is not ranked on a board, but may be a paper's best."""
    is_undeclared = row.first.declaration is None and row.first.source != "floor"
    return is_undeclared or row.placing.track != "unranked"


def _notes(
    selection: Selection, columns: Sequence[Column], comparison: Comparison | None
) -> list[str]:
    rows, label = selection.rows, selection.label
    counts = {len(row.seeds) for row in rows}
    seeds = counted(max(counts), "seed") if len(counts) == 1 else "seeds"
    first = "Each figure is of a single run." if counts == {1} else f"Mean ± sd over {seeds}."
    if sum(map(_competes, rows)) > 1 and any(c.higher_is_better is not None for c in columns):
        apart = [label(row) for row in rows if not _competes(row)]
        first += f" Bold is the best{' apart from ' * bool(apart)}{', '.join(apart)}."
    if comparison:
        first += (
            f" * marks a difference from {label(comparison.baseline)} at p < {LEVEL}, "
            f"{comparison.correction()}."
        )
    notes = [first, *(comparison.caveats() if comparison else [])]
    untested = [c for c in columns if not c.is_testable and c.higher_is_better is not None]
    if comparison and untested:
        names = ", ".join(_heading(selection, column).name for column in untested)
        notes.append(f"There is no test of {names}.")
    if any(row.has_little_image_use for row in rows):
        notes.append("† marks an entry whose final captions hardly depend on the image.")
    return notes + _tracks(selection) + _devices(rows, columns)


def _tracks(selection: Selection) -> list[str]:
    """Entries of different tracks had different means, which a reader must be told."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for row in selection.rows:
        kind, role = row.placing.track, row.first.declaration and row.first.declaration.role
        of_kind = kinds.setdefault("bound" if role == "bound" else kind, {})
        of_kind.setdefault(row.track, []).append(selection.label(row))
    groups = [
        f"{kind if len(tracks) == 1 else track}: {', '.join(names)}"
        for kind, tracks in kinds.items()
        for track, names in tracks.items()
    ]
    return [f"The tracks differ ({'; '.join(groups)})."] * (len(groups) > 1)


def _devices(rows: Sequence[Row], columns: Sequence[Column]) -> list[str]:
    declared = [seed.record.declaration for row in rows for seed in row.seeds]
    devices = sorted({d.costs.device for d in declared if d and d.costs and d.costs.device})
    is_timed = any(column.key == "training_minutes" for column in columns)
    return [f"Training ran on {' and '.join(devices)}."] * (is_timed and bool(devices))
