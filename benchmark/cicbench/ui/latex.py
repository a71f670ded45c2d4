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
_encoder = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_REGEX, [(re.compile(k), v) for k, v in _MISREAD.items()]),
        "defaults",
    ],
    replacement_latex_protection="braces-all",
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


def as_latex(text: str) -> str:
    return str(_encoder.unicode_to_latex(" ".join(text.split())))


def as_code(text: str) -> str:
    """Set text as code. It may be broken anywhere, since a digest is wider than a column."""
    return r"\texttt{" + r"\allowbreak{}".join(as_latex(letter) or " " for letter in text) + "}"


def table_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
