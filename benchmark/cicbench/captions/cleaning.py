"""The cleaning that every caption goes through: references, hypotheses and a dataset's alike."""

import math
import re
import unicodedata
from collections.abc import Iterable

from cicbench.captions.ids import IMAGE_ENDING, has_surrogate, plain_id, stem
from cicbench.errors import CicbenchError

MAX_CAPTION_CHARACTERS = 10_000
_MAX_RAW_CHARACTERS = 1_000_000  # with a model's reasoning
MISSING_VALUES = {"NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
"""How R, pandas and spreadsheets write a missing value."""

_MARKER = re.compile(
    r"(</?(?:s|[bes]o[cdpst]|pad|null|stop|answer|caption|conclusion|output|image)>"
    r"|<(?:start|begin|end)(?:_\w+|of\w+|seq)?>|< (?:start|end) >"  # NLTK splits at the brackets
    r"|<[|\uff5c][\w\u2581]+[|\uff5c]>|<\w+\|>|\[\|\w+\|]"  # chat models', such as <|im_end|>
    r"|\[(?:cls|sep|pad|start|end|[bes]os)]"
    r"|\b(?:(?:start|end)(?:of|_)?seq|[es]ostok|xx[be]os)\b)",
    re.IGNORECASE,
)
# These are also words, so they are markers only as a pair.
_MARKER_PAIR = re.compile(
    r"_+(?i:start|[bs]os)_+ (.*) _+(?i:end|eos)_+|(?i:[bs]os) (.*) (?i:eos)|startcap (.*) endcap"
    r"|START (.*[a-z].*) END"
)
_FIRST_LETTERS, _LAST_LETTERS = ("start", "sos", "xx"), ("seq", "cap", "tok", "end", "eos", "_")
"""How the markers that have no brackets start and end."""
_REASONING = r"(?i:(?:seed:)?(?:think|thinking|thought|reason|reasoning|analysis))"
_REASONING_START = re.compile(
    rf"[<◁]{_REASONING}[>▷]|\[THINK]|<\|begin_of_thought\|>|analysis<\|message\|>|<\|channel>"
    rf"|<\|(?:START_)?{_REASONING}\|>"
)
# An answer follows the model's reasoning, or the prompt if that was decoded with it.
_ANSWER_START = re.compile(
    rf"[<\[◁]/{_REASONING}[>\]▷]|<\|end_of_thought\|>|final<\|message\|>|<channel\|>|<answer>"
    r"|<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model"
    rf"|<\|(?:END_|/){_REASONING}\|>|<[|\uff5c][Aa]ssistant[|\uff5c]>|\[\|assistant\|]|\[/INST]"
    r"|\bUSER:.{0,2000}?\bASSISTANT:|\bUser:.{0,2000}?\bAssistant:"
)
# With its special tokens skipped, a decoded prompt has each role on a line of its own.
_BARE_PROMPT = re.compile(r"\A\s*(?:system|user)\r?\n.*\n(?:assistant|model)\r?\n", re.DOTALL)
_ADDRESS = re.compile(rf"https?://\S+|\S+{IMAGE_ENDING}(?:[#?]\S*)?", re.IGNORECASE)
_INVISIBLE = " \u200b\u200c\u200d\u2060\ufeff"


def clean_caption(text: object, place: object, *, verbatim: bool = False) -> str:
    """Normalize a caption's white space and accents.

    A model's reasoning and the markers at both ends are removed, unless `verbatim` is set.
    """
    if not isinstance(text, str):
        raise CicbenchError(f"{place}: a caption should be text, and one is {str(text)[:40]}.")
    if has_surrogate(text):
        raise CicbenchError(
            f"{place}: a caption has half of a Unicode character (a lone surrogate). Remove it. "
            f"The caption starts: {text[:40]!r}"
        )
    caption = text
    if len(text) <= _MAX_RAW_CHARACTERS:
        caption = _normalized(text if verbatim or "\n" not in text else _BARE_PROMPT.sub("", text))
        if not verbatim and _may_have_markup(caption):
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

    Those that are blank or missing, or are only an image's path, name or address, are left out.
    """
    given = (text for text in texts if not _is_missing(text))
    cleaned = [clean_caption(text, place, verbatim=verbatim) for text in given]
    return [text for text in cleaned if text.strip(_INVISIBLE) and not _names_image(text, image)]


def _is_missing(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in MISSING_VALUES
    return value is None or (isinstance(value, float) and math.isnan(value))


def has_lost_text(written: str, caption: str) -> bool:
    """Whether cleaning `written` to `caption` changed more than white space and accents."""
    return caption != written and caption != _normalized(written)


def _normalized(text: str) -> str:
    if text.isascii() and text.isprintable() and "  " not in text:  # nearly all, and quick
        return text.strip()
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _may_have_markup(text: str) -> bool:
    """A cheap test that spares most captions the regular expressions."""
    if "<" in text or "[" in text or ":" in text or "◁" in text:
        return True
    edges = text.lower().rstrip(" .")
    return edges.startswith(_FIRST_LETTERS) or edges.endswith(_LAST_LETTERS)


def _answer(text: str, place: object) -> str:
    answer = _ANSWER_START.split(text)[-1]
    if _REASONING_START.search(answer):
        raise CicbenchError(
            f"{place}: the model's reasoning never ends, so there is no caption. Let it write more "
            f"tokens, or turn its reasoning off. The text starts: {text[:40]!r}"
        )
    return _without_markers(answer)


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
    if _ADDRESS.fullmatch(text):
        return True
    if stem(text) != text:
        return plain_id(text) == plain_id(image)
    # A word or a small number may be a caption, even of an image of that name.
    return text == stem(image) and not re.fullmatch(r"\D+|\d{1,4}", text)
