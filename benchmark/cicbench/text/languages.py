"""Words of languages other than English, by spaCy's rules."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from cicbench.errors import CicbenchError
from cicbench.text.standard import plain_form

_CHINESE_OR_JAPANESE = "[\u3040-\u30ff\u3400-\u9fff]"
_SOUTHEAST_ASIAN = "[\u0e00-\u109f\u1780-\u17ff]"  # Thai, Lao, Tibetan, Burmese and Khmer
_INDIC_OR_SOUTHEAST_ASIAN = "[\u0900-\u109f\u1780-\u17ff]"


def tokenize(text: str, language: str) -> list[str]:
    """Return lower-case tokens without punctuation, as `standard` does for English."""
    tokens = _tokenizer(language)(text.lower())
    # A Vietnamese word may hold a space, and a token may not.
    return ["_".join(each.text.split()) for each in tokens if not (each.is_punct or each.is_space)]


@cache
def _tokenizer(language: str) -> Callable[[str], Any]:
    import spacy  # it imports torch, which takes seconds

    try:
        tokenizer: Callable[[str], Any] = spacy.blank(language).tokenizer
    except ImportError as error:
        raise CicbenchError(
            f"spaCy cannot tokenize the language '{language}'. Give a code such as de, hi or zh, "
            f"or install what spaCy asks for: {error}"
        ) from error
    return tokenizer


def check_script(texts: Sequence[str], origin: object, *, only_at_spaces: bool = False) -> None:
    """Refuse captions if the English tokenizer cannot segment a tenth or more of them.

    `only_at_spaces` says that they will be split at spaces, and by no other rule.
    """
    count = sum(
        _lacks_spaces(text) or (not only_at_spaces and _loses_vowel_signs(text))
        for text in texts
        if not text.isascii()
    )
    if count and count >= len(texts) / 10:
        raise CicbenchError(
            f"{origin}: {count:,} of {len(texts):,} captions are in a script whose words the "
            "English rules cannot find. Name the language with --language, or with `language` in "
            "a recipe: zh for Chinese, for example."
        )


def check_spacing(references: Iterable[str], hypotheses: Sequence[str], origin: object) -> None:
    """Refuse unsegmented hypotheses if the references were segmented with spaces."""
    if any(_lacks_spaces(text) for text in hypotheses if not text.isascii()):
        scripts = f"{_CHINESE_OR_JAPANESE}|{_SOUTHEAST_ASIAN}"
        if fmean(bool(re.search(scripts, text)) for text in references) > 0.5:
            check_script(hypotheses, origin, only_at_spaces=True)


def _lacks_spaces(text: str) -> bool:
    """Segmented text has about two syllables between its spaces."""
    syllables = len(re.findall(_CHINESE_OR_JAPANESE, text))
    syllables += len(re.findall(_SOUTHEAST_ASIAN, text)) // 3
    return syllables + 1 >= 4 * len(text.split()) > 0


def _loses_vowel_signs(text: str) -> bool:
    return any(
        plain_form(character) == " " and unicodedata.category(character).startswith("M")
        for character in re.findall(_INDIC_OR_SOUTHEAST_ASIAN, text)
    )
