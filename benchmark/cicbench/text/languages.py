"""Words of languages other than English, by spaCy's rules."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cicbench.errors import CicbenchError
from cicbench.notices import notice
from cicbench.text.characters import plain_form

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, in a run that is too long for one word.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff]{12}|[\u3040-\u30ff\u3400-\u9fff]{5}")
_INDIC_OR_SOUTHEAST_ASIAN = re.compile("[\u0900-\u109f\u1780-\u17ff]")


def tokenize(text: str, language: str) -> list[str]:
    """Lower-case tokens without punctuation, as `standard` gives for English."""
    tokens = _tokenizer(language)(text.lower())
    # A Vietnamese word may hold a space, and a token may not.
    return ["_".join(each.text.split()) for each in tokens if not (each.is_punct or each.is_space)]


@cache
def _tokenizer(language: str) -> Callable[[str], Any]:
    if not re.fullmatch("[a-z]{2,3}", language):
        raise CicbenchError(f"'{language}' is not a language code. Give one such as de, hi or zh.")
    import spacy  # it imports torch, which takes seconds

    try:
        tokenizer: Callable[[str], Any] = spacy.blank(language).tokenizer
    except ImportError as error:
        raise CicbenchError(
            f"spaCy cannot tokenize the language '{language}'. Check the code, or install what "
            f"spaCy asks for: {error}"
        ) from error
    return tokenizer


def report_script(texts: Sequence[str], origin: object) -> None:
    """Tell the user if the English rules fail on a tenth or more of these captions."""
    count = sum(_needs_language(text) for text in texts if not text.isascii())
    if count and count >= len(texts) / 10:
        notice(
            f"{origin}: {count:,} of {len(texts):,} captions are in a script whose words the "
            "English rules cannot find, so their scores will mean little. Name the language "
            "with --language, or with `language` in a recipe: zh for Chinese, for example."
        )


def _needs_language(text: str) -> bool:
    return bool(_UNSPACED.search(text)) or any(
        plain_form(character) == " " and unicodedata.category(character).startswith("M")
        for character in _INDIC_OR_SOUTHEAST_ASIAN.findall(text)
    )
