"""Text and tables as LaTeX (booktabs), in which users' text is shown as typed."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from pylatexenc.latexencode import RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from cicbench.ui.tables import Cell, Heading, Table

_WITHOUT_BOOKTABS = (
    r"\ifdefined\toprule\else\let\toprule\hline \let\midrule\hline \let\bottomrule\hline"
    r"\def\cmidrule(#1){\cline}\fi"
)
# Generous widths in a 10 pt document, in points, by which a wide table is folded.
_LETTER, _SMALL_LETTER, _PADDING, _POINTS_AN_INCH = 5.0, 4.1, 12, 72.27
_LETTERS_A_HEADING = 14
# TeX's default font prints these as other signs, or joins them to their neighbours.
_MISREAD = {
    r"\|": r"\\textbar",
    '"': r"\\texttt{\\char34}",
    r"(-(?=-)|['`](?=['`])|[!?](?=`))": r"\1{}",
}
# The text forms of these come from a font that some installations have only as bitmaps.
_AS_MATH = {"↑": r"\\ensuremath{\\uparrow}", "↓": r"\\ensuremath{\\downarrow}"}
_encoder = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(
            RULE_REGEX, [(re.compile(k), v) for k, v in (_MISREAD | _AS_MATH).items()]
        ),
        "defaults",
    ],
    replacement_latex_protection="braces-all",
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


def as_latex(text: str) -> str:
    return str(_encoder.unicode_to_latex(" ".join(text.split())))


def as_code(text: str) -> str:
    """Set text as code. A line may end early within it, since a digest is wider than a column."""
    words = (re.findall(r"[^|/@]{1,32}[|/@]?|.", word) for word in text.split())
    code = " ".join(r"\hfil\allowbreak\hfilneg{}".join(map(as_latex, parts)) for parts in words)
    return r"\texttt{" + code.replace(r"{\textbar}", "|") + "}"


def latex_table(table: Table, width: float, with_notes: bool = True, in_float: bool = True) -> str:
    """Typeset a table whose first column has names, and whose other columns have `Cell`s.

    It is folded into blocks of columns that fit in `width` inches. Outside a float, the title is
    shown, and each block is its own `tabular`, so that a page may end between two.
    """
    title, notes, blocks = as_latex(table.title), as_latex(table.about), _blocks(table, width)
    lines = [f"% {title}. It uses booktabs if that is loaded.", _WITHOUT_BOOKTABS]
    if in_float:
        lines += _tabular(table, blocks)
    else:
        lines.append(rf"\par\bigskip{{\raggedright {title}\par}}\nopagebreak")
        for block in blocks:
            lines += [r"\par\smallskip\noindent", *_tabular(table, [block])]
    lines += [rf"\par\smallskip{{\footnotesize {notes}\par}}" if with_notes else f"% {notes}"]
    return "\n".join(lines) + "\n"


def _tabular(table: Table, blocks: Sequence[range]) -> Iterator[str]:
    # A mean and its spread are two columns, so that means line up with or without one.
    yield rf"\begin{{tabular}}{{@{{}}l{'r@{}l' * len(blocks[0])}@{{}}}}"
    for block in blocks:
        yield r"\toprule" if block is blocks[0] else r"\midrule"
        yield from _block(table, block)
    yield from (r"\bottomrule", r"\end{tabular}%")


def _blocks(table: Table, width: float) -> list[range]:
    """Fold the columns of numbers into the fewest equal blocks that fit in `width` inches."""
    (corner, *headings), (names, *columns) = table.headings, zip(*table.rows, strict=True)
    widths = [_width(*each) for each in zip(headings, columns, strict=True)]
    room = width * _POINTS_AN_INCH - _LETTER * max(map(len, [corner.name, *names]))
    for count in range(1, len(widths) + 1):
        across = -(-len(widths) // count)
        if sum(max(widths[place::across]) for place in range(across)) <= room:
            break
    places = range(1, len(table.header))
    return [places[at : at + across] for at in range(0, len(places), across)]


def _block(table: Table, block: range) -> Iterator[str]:
    headings = [table.headings[place] for place in block]
    if any(heading.part for heading in headings):
        yield from _upper_headings(headings)
    corner = as_latex(table.headings[0].name)
    yield _table_line([corner, *(_spanning(h.part or h.name + h.arrow) for h in headings)])
    yield r"\midrule"
    for row in table.rows:
        # Braces keep a name's leading [ or * from being read as part of the line before.
        yield _table_line([f"{{{as_latex(row[0])}}}", *(_latex_cell(row[at]) for at in block)])


def _table_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _upper_headings(headings: Sequence[Heading]) -> Iterator[str]:
    cells, rules, start = [""], [], 2
    for name, members in groupby(headings, lambda h: h.name + h.arrow if h.part else ""):
        count = len(list(members))
        cells.append(_spanning(name, count))
        rules += [rf"\cmidrule(lr){{{start}-{start + 2 * count - 1}}}"] * bool(name)
        start += 2 * count
    yield from (_table_line(cells), " ".join(rules))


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
    if cell.is_text and cell.mean:
        return f"{as_latex(cell.mean)} & "
    mean = cell.mean.replace(",", "{,}")
    mean = rf"\mathbf{{{mean}}}" if cell.is_best else mean
    rest = rf"{{\scriptstyle\,\pm {cell.sd}}}" * bool(cell.sd) + "{}^{*}" * cell.is_marked
    return f"${mean}$ & {f'${rest}$' if rest else ''}" if mean else "-- & "
