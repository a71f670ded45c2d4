"""LaTeX in which users' text is shown as typed."""

import re
from collections.abc import Iterable

from pylatexenc.latexencode import RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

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


def table_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
