"""The `standard` tokenizer: Stanford's PTBTokenizer as pycocoevalcap runs it."""

import html
import re
from functools import lru_cache

# These ranges come from giving PTBTokenizer each character in turn, as tests/text does again.
_MARKS = (
    "\u02c2-\u02c5\u02d2-\u02df\u02e5-\u02eb\u02ed\u02ef-\u036f\u0375\u0384\u0385\u03f6"
    "\u0483-\u0487\u055a-\u055f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0615-\u061a"
    "\u064b-\u065e\u0670\u06d6-\u06e4\u06e7-\u06ed\u06fd\u06fe\u070f\u0711\u0730-\u074a"
    "\u07a6-\u07b0\u07eb-\u07f3\u0900-\u0903\u093c\u093e-\u094e\u0951-\u0955\u0962\u0963"
    "\u0981-\u0983\u09bc\u09be-\u09cd\u09d7\u09e2\u09e3\u0a01-\u0a03\u0a3c-\u0a4d\u0a81-\u0a83"
    "\u0abc\u0abe-\u0acd\u0b82\u0bbe-\u0bcd\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d48\u0e31"
    "\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ecd\u1885\u1886"
)
"""The accents and vowel signs that it keeps within a word."""
_HYPHENS = "\u058a\u2010\u2011"
"""These join the parts of a word, as `-` does."""
_SYMBOLS = (
    "\u00a1\u00a5-\u00a9\u00ac\u00ae-\u00b4\u00b6-\u00b9\u00bf\u00d7\u00f7\u037e\u0387\u0589"
    "\u05be\u05c0\u05c3\u05c6\u05f3-\u0603\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d"
    "\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965\u0e3f\u0e4f\u1fbd\u2016\u2017\u201a"
    "\u201e-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u2070\u2074-\u207e\u2080-\u208e\u20a4"
    "\u2100\u2101\u2103-\u2106\u2108\u2109\u2114\u2116-\u2118\u211e-\u2123\u2125\u2127\u2129"
    "\u212e\u213a\u213b\u2140-\u2144\u214a-\u214d\u214f\u2155-\u215e\u2190-\u2bff\u3001\u3002"
    "\u3012\u30fb\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6"
)
"""Each of these is a token of its own."""
_SPELT = (
    {"‘": "`", "’": "'", "\u00ad": "", "¢": " cents ", "£": " # "}
    | dict.fromkeys("€¤₠\x80", " $ ")
    | {"¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 ", "⅓": " 1/3 ", "⅔": " 2/3 "}
)
_SYMBOL = re.compile(f"[{_SYMBOLS}]")
_IN_WORD = re.compile(f"[{_MARKS}{_HYPHENS}]")

_DROPPED = re.compile(rf"[-{_HYPHENS}'`\".,:;?!]|\.\.+|--+|''|``")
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
_MARKED = rf"(?:{_ALNUM}|[{_MARKS}])"
# Stanford's is a lexer that reads from the left. Here the first rule that matches gives the token.
_RULES = [
    r"-[lr][rsc]b-",
    rf"(?:{_LETTER}{_ALNUM}*)?[{_MARKS}]{_MARKED}*",  # a word with accents or vowel signs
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
    rf"{_PART}(?:[-_/{_HYPHENS}]{_PART})*",
    r"\.{2,}|-{2,}|[?!]+|\*+|_+|#+",
    r"\S",
]
_TOKEN = re.compile("|".join(_RULES))


def tokenize(text: str) -> list[str]:
    """Lower-case Penn Treebank tokens, without punctuation."""
    tokens: list[str] = []
    for chunk in text.lower().split():
        tokens += _chunk_tokens(chunk)
    return tokens


@lru_cache(maxsize=2**18)
def _chunk_tokens(chunk: str) -> tuple[str, ...]:
    """Tokenize text that has no spaces. Captions repeat few words, so each is done once."""
    word = chunk.removesuffix(",")
    if word.endswith(".") and f"|{word[:-1]}|" not in f"|{_ABBREVIATIONS}|" and word[2:]:
        word = word[:-1]
    if word.isascii() and word.isalpha() and word not in _FUSED:  # nearly all, and quick
        return (word,)
    plain = _ENTITY.sub(lambda entity: html.unescape(entity[0]), chunk)
    pieces = _TOKEN.findall(_NOT_PLAIN.sub(lambda found: plain_form(found[0]), plain))
    return tuple(
        token
        for piece in pieces
        if not _DROPPED.fullmatch(piece)
        for token in _FUSED.get(piece, [_BRACKETS.get(piece, piece)])
    )


def plain_form(character: str) -> str:
    """Normalise a character. Emoji, joiners and others that PTBTokenizer lacks become a space."""
    if character in _SPELT:
        return _SPELT[character]
    if _SYMBOL.match(character):
        return f" {character} "
    is_alphanumeric = character <= "\uffff" and (character.isalpha() or character.isdecimal())
    return character if is_alphanumeric or _IN_WORD.match(character) else " "
