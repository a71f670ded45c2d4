"""A paper's table: an entry a row, as mean ± sd over its seeds."""

from collections.abc import Mapping, Sequence

import pandas as pd

from cicbench.errors import CicbenchError, counted, some
from cicbench.files import StrPath
from cicbench.metrics.significance import LEVEL
from cicbench.notices import notice
from cicbench.report.latex import check_width, latex_table
from cicbench.statistics.columns import (
    LITTLE_IMAGE_USE,
    SCORE_DIGITS,
    Column,
    all_columns,
    find_columns,
    values_of,
)
from cicbench.statistics.comparison import Comparison, with_baseline
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.finding import Names, Results, listed
from cicbench.statistics.notes import about_the_data, fingerprints
from cicbench.statistics.scores import Scores, read_scores
from cicbench.storage.outputs import output_file, write_whole
from cicbench.storage.tables import write_csv
from cicbench.ui.tables import Cell, Heading, Table, as_markdown, figure_text

DEFAULT_COLUMNS = "bleu4,image_use,cider,forgetting"
_DEFAULT_DIGITS = 3


def report_table(
    results: Results,
    out: StrPath | None = None,
    *,
    columns: Names = DEFAULT_COLUMNS,
    baseline: str | None = None,
    entries: Names = (),
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    width: float | None = None,
    notes: bool = True,
    force: bool = False,
) -> pd.DataFrame:
    """Give a table of entries, and write it to `out` if that is a .tex, .md or .csv file.

    The frame has each column's mean over the seeds and its `_sd`. With a `baseline`, a column that
    can be tested also has `_p`, corrected for the whole table. `labels` renames entries, tasks and
    columns. A score is shown with 3 `digits` by default. A LaTeX table that would be wider than
    `width` inches, by default 6.75, is folded into blocks.
    """
    with output_file(out, (".tex", ".md", ".csv"), force) as path:
        ending = path.suffix.lower() if path else ".csv"
        scores = read_scores(results, with_baseline(listed(entries), baseline), labels)
        chosen = find_columns(listed(columns) or listed(DEFAULT_COLUMNS), scores, "--columns")
        _check_options(ending, chosen, baseline, digits, width, notes)
        testable = [column for column in chosen if column.is_testable]
        comparison = None if baseline is None else Comparison(scores, baseline, testable)
        frame, caveats = _frame(scores, chosen, comparison), _caveats(scores, chosen, comparison)
        if ending == ".csv":
            scores.labels.check_used()
            if path:
                write_csv(frame, path)
        elif path:
            caveats.insert(0, _legend(scores, chosen, comparison))
            table = _table(scores, chosen, comparison, digits or _DEFAULT_DIGITS)
            table = table._replace(about=" ".join(caveats))
            scores.labels.check_used()
            is_latex = ending == ".tex"
            text = latex_table(table, width, notes) if is_latex else _markdown(table, notes)
            write_whole(path, text.encode())
    for column in chosen:
        if lacking := [each.name for each in scores.entries if column.value(scores, each) is None]:
            notice(f"{column.key} is undefined or was not recorded for {some(lacking)}.")
    if ending == ".csv" or not notes:
        for text in caveats:
            notice(text)
    return frame


def _check_options(
    ending: str,
    columns: Sequence[Column],
    baseline: str | None,
    digits: int | None,
    width: float | None,
    notes: bool,
) -> None:
    if width is not None:
        check_width(width)
    if digits is not None and not 1 <= digits <= 8:
        raise CicbenchError(f"--digits is from 1 to 8, and cannot be {digits}.")
    if baseline is not None and not any(column.is_testable for column in columns):
        raise CicbenchError(
            "--baseline: none of these columns can be tested. Add a metric or its forgetting."
        )
    has_scores = any(column.digits == SCORE_DIGITS for column in columns)
    ignored = {
        "--width, which only folds a .tex file": width is not None and ending != ".tex",
        "--digits, since a CSV or a frame is not rounded": digits and ending == ".csv",
        "--digits, which rounds scores and none of these columns": digits and not has_scores,
        "--no-notes, since only a .tex or .md file has notes": not notes and ending == ".csv",
    }
    for option, is_ignored in ignored.items():
        if is_ignored:
            raise CicbenchError(f"Leave out {option}.")


def _frame(
    scores: Scores, columns: Sequence[Column], comparison: Comparison | None
) -> pd.DataFrame:
    known, keys = all_columns(scores), ["name", "track", "seeds"]
    keys += ["identical_seeds"] * any(entry.identical_seeds for entry in scores.entries)
    lines = [
        values_of(scores, each, [*map(known.__getitem__, keys), *columns])
        for each in scores.entries
    ]
    figures = []
    for column in columns:
        figures += [column.key, f"{column.key}_sd"]
        if comparison and column.is_testable:
            figures.append(f"{column.key}_p")
            for line, entry in zip(lines, scores.entries, strict=True):
                line[figures[-1]] = comparison.p(entry, column)
    frame = Table.of_lines(keys + figures, lines).frame().astype(dict.fromkeys(figures, float))
    return frame.assign(**scores.qualifiers)


def _markdown(table: Table, with_notes: bool) -> str:
    return table.markdown(arrows=True) + f"\n\n{as_markdown(table.about)}" * with_notes + "\n"


def _table(
    scores: Scores, columns: Sequence[Column], comparison: Comparison | None, digits: int
) -> Table:
    entries, common = scores.entries, scores.common
    corner = "method" if scores.split == "test" else f"method ({scores.split} scores)"
    header = [Heading(corner), *(_heading(scores, column) for column in columns)]
    cells = [cells_of(scores, entries, column, digits, comparison) for column in columns]
    if len({entry.seeds for entry in entries}) > 1:
        header.insert(1, Heading("seeds"))
        cells.insert(0, [Cell(str(entry.seeds)) for entry in entries])
    names = [marked_name(scores, entry) for entry in entries]
    source = f"{common.benchmark}, {scores.split} images, fingerprint {fingerprints(scores)}"
    return Table(source, header, list(zip(names, *cells, strict=True)))


def marked_name(scores: Scores, entry: PooledEntry) -> str:
    return scores.label(entry) + f" {LITTLE_IMAGE_USE}" * entry.has_little_image_use


def _heading(scores: Scores, column: Column) -> Heading:
    name = scores.labels(column.key.partition("@")[0], column.heading)
    task = scores.labels(column.key, scores.labels(column.task)) if column.task else ""
    return Heading(name, column.higher_is_better, task)


def cells_of(
    scores: Scores,
    entries: Sequence[PooledEntry],
    column: Column,
    digits: int,
    comparison: Comparison | None = None,
) -> list[Cell]:
    """Give each entry's cell. Entries that tie for the best in the digits shown are all in bold."""
    digits = digits if column.digits == SCORE_DIGITS else column.digits or 0
    found = {entry: column.estimate(scores, entry) for entry in entries}
    rivals = [x.value for entry, x in found.items() if _competes(entry) and x.value is not None]
    best = None
    if column.higher_is_better is not None and len(rivals) > 1:
        best = figure_text((max if column.higher_is_better else min)(rivals), digits)

    def cell(entry: PooledEntry) -> Cell:
        mean, sd, *_ = found[entry]
        if mean is None:
            return Cell()
        is_exact = column.higher_is_better is None and not sd
        p = comparison.p(entry, column) if comparison else None
        return Cell(
            f"{mean:z,.{digits}f}",
            "" if is_exact else figure_text(sd, digits, ""),
            is_best=_competes(entry) and figure_text(mean, digits) == best,
            is_marked=p is not None and p < LEVEL,
        )

    return list(map(cell, entries))


def _competes(entry: PooledEntry) -> bool:
    """An entry with no declaration is not ranked on a board, but may be a paper's best."""
    is_undeclared = entry.declaration is None and not entry.is_floor
    return is_undeclared or entry.placing.track != "unranked"


def _legend(scores: Scores, columns: Sequence[Column], comparison: Comparison | None) -> str:
    """Say what a cell and its marks mean."""
    entries = scores.entries
    counts = {entry.seeds for entry in entries}
    seeds = counted(max(counts), "seed") if len(counts) == 1 else "seeds"
    text = "Each figure is of a single run." if counts == {1} else f"Mean ± sd over {seeds}."
    if len(scores.orders) > 1:
        each = f"each is the mean of its {seeds}" if counts != {1} else "each has a single run"
        text = f"Mean ± sd over {len(scores.orders)} task orders, of which {each}."
    if sum(map(_competes, entries)) > 1 and any(c.higher_is_better is not None for c in columns):
        apart = [scores.label(entry) for entry in entries if not _competes(entry)]
        text += f" Bold is the best{' apart from ' * bool(apart)}{', '.join(apart)}."
    if comparison:
        text += (
            f" * marks a difference from {scores.label(comparison.baseline)} at p < {LEVEL}, "
            f"{comparison.correction()}."
        )
    untested = [c for c in columns if not c.is_testable and c.higher_is_better is not None]
    if comparison and untested:
        text += f" There is no test of {', '.join(_heading(scores, c).name for c in untested)}."
    if any(entry.has_little_image_use for entry in entries):
        text += (
            f" {LITTLE_IMAGE_USE} marks an entry whose final captions hardly depend on the image."
        )
    return text


def _caveats(scores: Scores, columns: Sequence[Column], comparison: Comparison | None) -> list[str]:
    tests = comparison.caveats() if comparison else []
    return tests + about_the_data(scores) + _tracks(scores) + _devices(scores, columns)


def _tracks(scores: Scores) -> list[str]:
    """Entries of different tracks had different means, which a reader must be told."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for entry in scores.entries:
        is_bound = entry.declaration and entry.declaration.role == "bound"
        of_kind = kinds.setdefault("bound" if is_bound else entry.placing.track, {})
        of_kind.setdefault(entry.track, []).append(scores.label(entry))
    groups = [
        f"{kind if len(tracks) == 1 else track}: {', '.join(names)}"
        for kind, tracks in kinds.items()
        for track, names in tracks.items()
    ]
    return [f"The tracks differ ({'; '.join(groups)})."] * (len(groups) > 1)


def _devices(scores: Scores, columns: Sequence[Column]) -> list[str]:
    declared = [run.record.declaration for entry in scores.entries for run in entry.runs]
    devices = sorted({d.costs.device for d in declared if d and d.costs and d.costs.device})
    is_timed = any(column.key == "training_minutes" for column in columns)
    return [f"Training ran on {' and '.join(devices)}."] * (is_timed and bool(devices))
