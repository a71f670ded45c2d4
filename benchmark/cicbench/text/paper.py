"""The `paper` tokenizer: `word_tokenize` of NLTK 3.4.5, without its sentence splitter."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from cicbench.text.vocabulary import END, SPECIAL_WORDS, UNKNOWN_WORD

_END_WORD = SPECIAL_WORDS[END]
_STAND_IN = "UNK"  # NLTK splits <unk> at its brackets; no lower-cased text has this
_APOSTROPHE_BEFORE_LONE_LETTER = re.compile(r"'(?![mtsd])(\w)\b")


def tokenize(text: str) -> list[str]:
    """Lower-case Treebank tokens, with punctuation."""
    chunks = text.lower().split()
    # Only the caption's last full stop is split from its word.
    last = len(chunks) - 1
    if chunks[-1:] == [_END_WORD]:
        chunks.pop()
    return [
        token for place, chunk in enumerate(chunks) for token in _chunk_tokens(chunk, place == last)
    ]


def join(tokens: Sequence[str]) -> str:
    """Return text that tokenizes back to `tokens`. `<end>` keeps a final `st.` in one piece."""
    text = " ".join(tokens)
    return text if tokenize(text) == list(tokens) else f"{text} {_END_WORD}"


@lru_cache(maxsize=2**18)
def _chunk_tokens(chunk: str, is_last: bool) -> tuple[str, ...]:
    """Tokenize text that has no spaces, between stand-ins for its neighbours."""
    if chunk == "''":  # NLTK would take it for an opening quote, and then it would not come back
        return (chunk,)
    chunk = _APOSTROPHE_BEFORE_LONE_LETTER.sub(r"' \1", chunk).replace(UNKNOWN_WORD, _STAND_IN)
    tokens = _treebank()(f"x {chunk}")[1:] if is_last else _treebank()(f"x {chunk} x")[1:-1]
    return tuple(token.replace(_STAND_IN, UNKNOWN_WORD) for token in tokens)


@cache
def _treebank() -> Callable[[str], list[str]]:
    from nltk.tokenize import TreebankWordTokenizer  # slow to import, and seldom needed

    split: Callable[[str], list[str]] = TreebankWordTokenizer().tokenize
    return split
