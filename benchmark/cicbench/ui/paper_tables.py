"""A table of means with their spreads and marks, as LaTeX (booktabs) or as Markdown."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple

from cicbench.ui.latex import as_latex, table_line
from cicbench.ui.tables import as_markdown, markdown_table

# Generous widths in a 10 pt document, in points, by which a wide table is folded.
_LETTER, _SMALL_LETTER, _PADDING, _POINTS_AN_INCH = 5.0, 4.1, 12, 72.27
_LETTERS_A_HEADING = 14
PLAIN_RULES = (
    r"\ifdefined\toprule\else\let\toprule\hline \let\midrule\hline \let\bottomrule\hline\fi"
)
"""LaTeX that lets a table with one line of headings do without booktabs."""


class Heading(NamedTuple):
    name: str
    higher_is_better: bool | None = None
    part: str = ""
    """A task, say. Neighbours with the same `name` then stand under it together."""

    @property
    def arrow(self) -> str:
        return {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]


class Cell(NamedTuple):
    mean: str = ""
    """Empty if it is undefined."""
    sd: str = ""
    is_best: bool = False
    is_marked: bool = False


class PaperTable(NamedTuple):
    names: Sequence[str]
    headings: Sequence[Heading]
    columns: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    source: str = ""
    """What was scored. It goes into a comment."""
    corner: str = "method"
    groups: Sequence[str] = ()
    """For each row, the heading that it shares with its neighbours. Only LaTeX shows them."""

    def markdown(self, with_notes: bool = True) -> str:
        header = [
            self.corner,
            *(f"{h.name}{' on ' * bool(h.part)}{h.part}{h.arrow}" for h in self.headings),
        ]
        rows = [
            [as_markdown(name), *map(_markdown_cell, cells)]
            for name, *cells in zip(self.names, *self.columns, strict=True)
        ]
        is_numeric = [False] + [True] * len(self.headings)
        parts = [markdown_table(list(map(as_markdown, header)), rows, is_numeric)]
        return "\n\n".join(parts + [as_markdown(" ".join(self.notes))] * with_notes) + "\n"

    def latex(self, width: float, with_notes: bool = True) -> str:
        """Give a `tabular` for a float of the user's own. Without its notes, they are a comment."""
        lines = [f"% {as_latex(self.source)}. It needs \\usepackage{{booktabs}}."]
        lines += self._tabular(self._blocks(width))
        notes = " ".join(map(as_latex, self.notes))
        lines += [rf"\par\smallskip{{\footnotesize {notes}\par}}" if with_notes else f"% {notes}"]
        return "\n".join(lines) + "\n"

    def latex_in_parts(self, width: float, most_rows: int) -> Iterator[str]:
        """Give a `tabular` for each block and each page of rows, so that any table fits."""
        for block, start in product(self._blocks(width), range(0, len(self.names), most_rows)):
            rows = slice(start, start + most_rows)
            columns = [cells[rows] for cells in self.columns]
            page = self._replace(names=self.names[rows], groups=self.groups[rows], columns=columns)
            yield "\n".join(page._tabular([block]))

    def _tabular(self, blocks: Sequence[range]) -> Iterator[str]:
        # A mean and its spread are two columns, so that means line up with or without one.
        layout = "l" * bool(self.groups) + "l" + "r@{}l" * len(blocks[0])
        yield rf"\begin{{tabular}}{{@{{}}{layout}@{{}}}}"
        for block in blocks:
            yield r"\toprule" if block is blocks[0] else r"\midrule"
            yield from self._block(block)
        yield from (r"\bottomrule", r"\end{tabular}%")

    def _blocks(self, width: float) -> list[range]:
        """Fold the columns into the fewest equal blocks that fit in `width` inches."""
        widths = [_width(*each) for each in zip(self.headings, self.columns, strict=True)]
        room = width * _POINTS_AN_INCH - _LETTER * max(map(len, [self.corner, *self.names]))
        if self.groups:
            room -= _PADDING + _LETTER * max(map(len, self.groups))
        for count in range(1, len(widths) + 1):
            across = -(-len(widths) // count)
            if sum(max(widths[place::across]) for place in range(across)) <= room:
                break
        return [range(len(widths))[at : at + across] for at in range(0, len(widths), across)]

    def _block(self, block: range) -> Iterator[str]:
        headings = [self.headings[place] for place in block]
        left = [""] * bool(self.groups) + [as_latex(self.corner)]
        if any(heading.part for heading in headings):
            yield from _upper_headings(headings, len(left))
        lowest = (_spanning(h.part or h.name + h.arrow) for h in headings)
        yield table_line([*left, *lowest])
        for row, name in enumerate(self.names):
            group = self.groups[row : row + 1]
            if is_first := row == 0 or group != self.groups[row - 1 : row]:
                yield r"\midrule"
            # Braces keep a name's leading [ or * from being read as part of the line before.
            texts = [f"{{{as_latex(text)}}}" for text in [*(g * is_first for g in group), name]]
            yield table_line(texts + [_latex_cell(self.columns[place][row]) for place in block])


def _upper_headings(headings: Sequence[Heading], skipped: int) -> Iterator[str]:
    cells, rules, start = [""] * skipped, [], skipped + 1
    for name, members in groupby(headings, lambda h: h.name + h.arrow if h.part else ""):
        count = len(list(members))
        cells.append(_spanning(name, count))
        rules += [rf"\cmidrule(lr){{{start}-{start + 2 * count - 1}}}"] * bool(name)
        start += 2 * count
    yield from (table_line(cells), " ".join(rules))


def _lines(heading: str, columns: int = 1) -> list[str]:
    """Break a long heading, but never before its arrow."""
    glued = heading.replace(" ↑", "\xa0↑").replace(" ↓", "\xa0↓").replace(" %", "\xa0%")
    return textwrap.wrap(glued, _LETTERS_A_HEADING * columns, break_long_words=False)


def _spanning(heading: str, columns: int = 1) -> str:
    lines = [as_latex(line) for line in _lines(heading, columns)]
    text = r"\\{}".join(lines)
    if len(lines) > 1:
        text = rf"\begin{{tabular}}[b]{{@{{}}c@{{}}}}{text}\end{{tabular}}"
    return rf"\multicolumn{{{2 * columns}}}{{c}}{{{text}}}"


def _width(heading: Heading, cells: Sequence[Cell]) -> float:
    words = [*_lines(heading.name + heading.arrow), *_lines(heading.part)]
    means = _LETTER * max(len(cell.mean) for cell in cells)
    rest = _SMALL_LETTER * max(len(c.sd) + 2 * bool(c.sd) + c.is_marked for c in cells)
    return _PADDING + max(means + rest, _LETTER * max(map(len, words), default=0))


def _latex_cell(cell: Cell) -> str:
    mean = cell.mean.replace(",", "{,}")
    mean = rf"\mathbf{{{mean}}}" if cell.is_best else mean
    rest = rf"{{\scriptstyle\,\pm {cell.sd}}}" * bool(cell.sd) + "{}^{*}" * cell.is_marked
    return f"${mean}$ & {f'${rest}$' if rest else ''}" if mean else "-- & "


def _markdown_cell(cell: Cell) -> str:
    mean = f"**{cell.mean}**" if cell.is_best else cell.mean or "–"
    return mean + f" ± {cell.sd}" * bool(cell.sd) + r" \*" * cell.is_marked
