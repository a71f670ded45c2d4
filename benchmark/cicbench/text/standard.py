"""The `standard` tokenizer: Stanford's PTBTokenizer as pycocoevalcap runs it, on spaCy's engine."""

import html
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_DROPPED = re.compile(r"[-'`\".,:;?!]|\.\.+|--+|''|``")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_PLAIN_FORMS = str.maketrans(
    {"‘": "`", "’": "'", "“": '"', "”": '"', "«": '"', "»": '"', "–": "--", "—": "--", "…": "..."}
    | dict.fromkeys("\u00ad\u200b\ufeff")
)
_FUSED = {
    "cannot": ("can", "not"),
    "gonna": ("gon", "na"),
    "gotta": ("got", "ta"),
    "wanna": ("wan", "na"),
    "lemme": ("lem", "me"),
    "gimme": ("gim", "me"),
}
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|mt|ft|ave|blvd|rd|co|corp|inc|ltd|bros|dept|univ|etc|vs|sq|"
    "lt|sgt|capt|col|gen|gov|sen|rep|rev|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|calif"
)
_LETTER = r"[^\W\d_]"
_ALNUM = r"[^\W_]"
_CLITIC = rf"(?:n't|'(?:s|m|d|re|ve|ll))(?!{_LETTER})"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?(?:(?!{_CLITIC}){_ALNUM})+"
_TOKEN = "|".join(
    [
        r"-[lr][rsc]b-",
        r"</?[a-z][a-z0-9]*>",  # <unk> and its like
        r"https?://[^\s\"<>|()]*[^\s\"<>|.!?(){},-]",
        rf"{_ALNUM}[\w.]*@\w+(?:\.\w+)*",
        rf"[#@]{_LETTER}+",
        _CLITIC,
        rf"'(?:n'|(?:n|em|till?|cause|[2-9]0s)(?!{_ALNUM})|\d\d$)",
        rf"(?:[a-z]\.){{2,}}(?:-{_PART})*(?!{_LETTER})",
        rf"(?:{_ABBREVIATIONS}|[a-z])\.(?!{_LETTER})",
        r"[a-z]{1,2}&[a-z]{1,2}\b",  # at&t
        rf"{_LETTER}+[aeiouy]'(?!(?:re|ve|ll)\b)[aeiou]{_LETTER}*",  # ma'am
        rf"{_ALNUM}+(?:[.,]{_ALNUM}*)+(?:-{_PART})+",  # 3.5-inch
        r"[-+]?\d*(?:[.:,]\d+)+|[-+]\d+",
        rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+",  # example.com
        rf"{_PART}(?:[-_/]{_PART})*",
        r"\.{2,}|-{2,}|[?!]+|\*+|_+|#+",
        r".",
    ]
)


def tokenize(text: str) -> list[str]:
    """Lower-case Penn Treebank tokens, without punctuation."""
    return [token for chunk in text.lower().split() for token in _chunk_tokens(chunk)]


def tokenize_all(texts: Sequence[str]) -> pa.ListArray:
    """`tokenize` for many texts with single spaces, with no Python object for each token."""
    chunks = pc.split_pattern(pa.array(texts, pa.string()), " ")
    encoded = chunks.flatten().dictionary_encode()
    distinct = pa.array(map(tokenize, encoded.dictionary.to_pylist()), pa.list_(pa.string()))
    by_chunk = distinct.take(encoded.indices)
    return pa.ListArray.from_arrays(by_chunk.offsets.take(chunks.offsets), by_chunk.values)


@lru_cache(maxsize=2**18)
def _chunk_tokens(chunk: str) -> tuple[str, ...]:
    """Tokenize text that has no spaces. Captions repeat few words, so each is done once."""
    pieces: Iterable[str] = [chunk]
    if not chunk.isalpha():
        plain = re.sub(r"&(amp|quot|apos|lt|gt);", lambda entity: html.unescape(entity[0]), chunk)
        pieces = (token.text for token in _tokenizer()(plain.translate(_PLAIN_FORMS)))
    return tuple(
        token
        for piece in pieces
        if not _DROPPED.fullmatch(piece)
        for token in _FUSED.get(piece, [_BRACKETS.get(piece, piece)])
    )


@cache
def _tokenizer() -> Callable[[str], Any]:
    # Imported here because spaCy imports torch, which takes seconds.
    from spacy.tokenizer import Tokenizer
    from spacy.vocab import Vocab

    # Stanford's is a lexer that reads from the left, so every rule is a prefix rule.
    split: Callable[[str], Any] = Tokenizer(Vocab(), prefix_search=re.compile(_TOKEN).match)
    return split
