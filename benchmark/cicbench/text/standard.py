"""The `standard` tokenizer: Stanford's PTBTokenizer as pycocoevalcap runs it."""

import html
import re
from functools import lru_cache
from itertools import chain

from cicbench.text.characters import HYPHENS, MARKS, plain_form

_DROPPED = re.compile(rf"[-{HYPHENS}'`\".,:;?!]|\.\.+|--+|''|``")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_ENTITY = re.compile("&(amp|quot|apos|lt|gt);")
_NOT_PLAIN = re.compile("[^ -~]")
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
_MARKED = rf"(?:{_ALNUM}|[{MARKS}])"
# Stanford's is a lexer that reads from the left. Here the first rule that matches gives the token.
_RULES = [
    r"-[lr][rsc]b-",
    rf"(?:{_LETTER}{_ALNUM}*)?[{MARKS}]{_MARKED}*",  # a word with accents or vowel signs
    r"</?[a-z][a-z0-9]*>",  # <unk> and its like
    r"https?://[^\s\"<>|()]*[^\s\"<>|.!?(){},-]",
    rf"{_ALNUM}[\w.]*@\w+(?:\.\w+)*",
    rf"[#@]{_LETTER}+",
    _CLITIC,
    rf"'(?:n'|(?:n|em|till?|cause|[2-9]0s)(?!{_ALNUM})|\d\d(?!\S))",
    rf"(?:[a-z]\.){{2,}}(?:-{_PART})*(?!{_LETTER})",
    rf"(?:{_ABBREVIATIONS}|[a-z])\.(?!{_LETTER})",
    r"[a-z]{1,2}&[a-z]{1,2}\b",  # at&t
    rf"{_LETTER}+[aeiouy]'(?!(?:re|ve|ll)\b)[aeiou]{_LETTER}*",  # ma'am
    rf"{_ALNUM}+(?:[.,]{_ALNUM}*)+(?:-{_PART})+",  # 3.5-inch
    r"[-+]?\d*(?:[.:,]\d+)+|[-+]\d+",
    rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+",  # example.com
    rf"{_PART}(?:[-_/{HYPHENS}]{_PART})*",
    r"\.{2,}|-{2,}|[?!]+|\*+|_+|#+",
    r"\S",
]
_TOKEN = re.compile("|".join(_RULES))


def tokenize(text: str) -> list[str]:
    """Lower-case Penn Treebank tokens, without punctuation."""
    return list(chain.from_iterable(map(_chunk_tokens, text.lower().split())))


@lru_cache(maxsize=2**18)
def _chunk_tokens(chunk: str) -> tuple[str, ...]:
    """Tokenize text that has no spaces. Captions repeat few words, so each is done once."""
    if chunk.isascii() and chunk.isalpha() and chunk not in _FUSED:
        return (chunk,)
    plain = _ENTITY.sub(lambda entity: html.unescape(entity[0]), chunk)
    pieces = _TOKEN.findall(_NOT_PLAIN.sub(lambda found: plain_form(found[0]), plain))
    return tuple(
        token
        for piece in pieces
        if not _DROPPED.fullmatch(piece)
        for token in _FUSED.get(piece, [_BRACKETS.get(piece, piece)])
    )
