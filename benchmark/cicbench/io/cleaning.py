"""What every caption goes through as it is read."""

import re
import unicodedata
from collections.abc import Iterable

from cicbench.errors import CicbenchError, counted, some
from cicbench.notices import notice

MAX_CAPTION_CHARACTERS = 10_000
_MARKER = re.compile(
    r"(?<!\. )<end>"  # `paper` itself may write "st. <end>"
    r"|<(?:(?:start|begin)\w*|end\w+|pad|[bes]os|/?s|\|\w+\|)>|\[(?:cls|sep|pad|start|end|[bes]os)]"
    r"|(?:start|end)(?:of|_)?seq|^_*(?:start|[bs]os)_*(?= .* _*(?:end|eos)_*$)",
    re.IGNORECASE,
)


def clean_caption(text: object, place: object) -> str:
    """Make every run of white space one space, and compose accents as most keyboards type them."""
    if not isinstance(text, str):
        raise CicbenchError(f"{place}: a caption should be text, and one is {str(text)[:40]}.")
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise CicbenchError(
            f"{place}: a caption has {len(text):,} characters, and the limit is "
            f"{MAX_CAPTION_CHARACTERS:,}. It starts: {text[:40]!r}"
        )
    if text.isascii() and text.isprintable() and "  " not in text:  # nearly all, and quick
        return text.strip()
    if has_surrogate(text):
        raise CicbenchError(
            f"{place}: a caption has half of a Unicode character (a lone surrogate). Remove it. "
            f"The caption starts: {text[:40]!r}"
        )
    return unicodedata.normalize("NFC", " ".join(text.split()))


def has_surrogate(text: str) -> bool:
    return not text.isascii() and bool(re.search("[\ud800-\udfff]", text))


def report_markers(captions: Iterable[tuple[str, str]], origin: object) -> None:
    """Name any start and end markers among these pairs of an image id and a caption."""
    hinted = ((key, text) for key, text in captions if _may_have_marker(text.lower()))
    if marked := [(key, found) for key, text in hinted if (found := _MARKER.findall(text))]:
        markers = sorted({marker for _, found in marked for marker in found})
        named = f"markers {some(markers)} are" if markers[1:] else f"marker {markers[0]} is"
        images = some(dict.fromkeys(key for key, _ in marked), 2)
        notice(
            f"{origin}: the {named} in {counted(len(marked), 'caption')} ({images}). A marker "
            "counts as a word and changes the scores, so strip them first."
        )


def _may_have_marker(text: str) -> bool:
    """This is many times as quick as the search itself."""
    has_sign = "<" in text or "[" in text or "_" in text or "seq" in text
    return has_sign or text.endswith((" end", " eos"))
