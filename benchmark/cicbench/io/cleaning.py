"""The cleaning that every caption goes through: references, hypotheses and a dataset's alike."""

import re
import unicodedata
from collections.abc import Iterable

from cicbench.errors import CicbenchError
from cicbench.io.ids import IMAGE_ENDING, has_surrogate, plain_id, stem

MAX_CAPTION_CHARACTERS = 10_000

_MARKER = re.compile(
    r"(</?(?:s|[bes]os|eot|pad|answer)>|<(?:start|begin|end)(?:_\w+|of\w+|seq)?>"
    r"|<[|\uff5c][\w\u2581]+[|\uff5c]>"  # chat models' tokens, such as <|im_end|>
    r"|\[(?:cls|sep|pad|start|end|[bes]os)]|\b(?:start|end)(?:of|_)?seq\b)",
    re.IGNORECASE,
)
# These are also words, so they are markers only as a pair.
_MARKER_PAIR = re.compile(
    r"_+(?i:start|[bs]os)_+ (.*) _+(?i:end|eos)_+|(?i:[bs]os) (.*) (?i:eos)"
    r"|START (.*[a-z].*) END|start (?!of |line |and )(.*)(?<! the)(?<! one) end"
)
_REASONING = r"(?:seed:)?(?:think|thinking|thought|reasoning)"
_REASONING_START = re.compile(rf"[<\[◁]{_REASONING}[>\]▷]|analysis<\|message\|>", re.IGNORECASE)
_ANSWER_START = re.compile(
    rf"[<\[◁]/{_REASONING}[>\]▷]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
    r"|<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(rf"\S+{IMAGE_ENDING}", re.IGNORECASE)


def clean_caption(text: object, place: object, *, verbatim: bool = False) -> str:
    """Give a caption's own words, with single spaces and composed accents.

    A model's reasoning and the markers at both ends are removed, unless `verbatim` is set.
    """
    if not isinstance(text, str):
        raise CicbenchError(f"{place}: a caption should be text, and one is {str(text)[:40]}.")
    if has_surrogate(text):
        raise CicbenchError(
            f"{place}: a caption has half of a Unicode character (a lone surrogate). Remove it. "
            f"The caption starts: {text[:40]!r}"
        )
    caption = _evenly_spaced(text)
    if not verbatim and _may_have_markup(caption.lower()):
        caption = _answer(caption, place)
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise CicbenchError(
            f"{place}: a caption has {len(caption):,} characters, and the limit is "
            f"{MAX_CAPTION_CHARACTERS:,}. It starts: {caption[:40]!r}"
        )
    return caption


def clean_references(
    texts: Iterable[object], image: str, place: object, *, verbatim: bool = False
) -> list[str]:
    """Clean the references of the image with this file name or id.

    Those that are blank, or are only the image's path or name, are left out.
    """
    cleaned = [clean_caption(text, place, verbatim=verbatim) for text in texts if text is not None]
    return [text for text in cleaned if text and not _names_image(text, image)]


def has_lost_text(written: str, caption: str) -> bool:
    """Whether cleaning `written` to `caption` did more than to even out spaces and accents."""
    return caption != written and caption != _evenly_spaced(written)


def _evenly_spaced(text: str) -> str:
    if text.isascii() and text.isprintable() and "  " not in text:  # nearly all, and quick
        return text.strip()
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _may_have_markup(text: str) -> bool:
    """This is many times as quick as the search itself."""
    has_sign = "<" in text or "[" in text or "◁" in text or "seq" in text
    return has_sign or text.endswith((" end", " eos", "_"))


def _answer(text: str, place: object) -> str:
    answer = _without_markers(_ANSWER_START.split(text)[-1])
    if _REASONING_START.match(answer):
        raise CicbenchError(
            f"{place}: the model's reasoning never ends, so there is no caption. Let it write more "
            f"tokens, or turn its reasoning off. The text starts: {text[:40]!r}"
        )
    return answer


def _without_markers(text: str) -> str:
    pieces = _MARKER.split(text)  # words, a marker, words, and so on
    if len(pieces) > 1:
        worded = [at for at in range(0, len(pieces), 2) if pieces[at].strip(" .")]
        text = "".join(pieces[worded[0] : worded[-1] + 1]) if worded else ""
    pair = _MARKER_PAIR.fullmatch(text.strip()[: MAX_CAPTION_CHARACTERS + 1])
    return ("".join(pair.groups("")) if pair else text).strip()


def _names_image(text: str, image: str) -> bool:
    if " " in text and "." not in text[-5:-1]:  # nearly all, and quick
        return False
    if stem(text) != text:
        return bool(_FILE_NAME.fullmatch(text)) or plain_id(text) == plain_id(image)
    # A word or a small number may be a caption, even of an image of that name.
    return text == stem(image) and not re.fullmatch(r"\D+|\d{1,4}", text)
