"""What one cell holds: a text, a list, a list that was printed as text, or a conversation."""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

from cicbench.captions.columns import is_list
from cicbench.captions.json_layouts import is_conversation
from cicbench.errors import CicbenchError

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ITEMS = rf"(?:(?:np\.str_\()?(?:{_QUOTED.pattern})\)?\s*(?:,\s*)?)*"
_LIST = re.compile(rf"(?:array\(|c)?[\[({{]\s*({_ITEMS})[\])}}](?:,\s*dtype=\S+|\))?\s*")
_LIST_START = re.compile(r"""(?:array\()?\[\s*(?:np\.str_\(|[\[{]?['"]|]$)|c?[({](['"]).*\1[,:}]""")
_BETWEEN_ITEMS = re.compile(r"""['"],? ['"]|(?:[]}]|=object\))$""")
_PRINTED_OBJECT = r"""(?:\w+\()?[\[({]+\s*(?:b?['"]|-?\d+[,\]]).*[\])}]|b['"].*['"]|\w+\(\w+=.*\)"""
WRAPPED_TEXT = re.compile(f"{_PRINTED_OBJECT}|start .* end", re.DOTALL)
_ASSISTANT = ("assistant", "gpt", "model", "bot")
_REASONING = ("thinking", "reasoning", "reasoning_text")
_SEPARATOR = re.compile(
    r"\|+| /+ |##+|&&|@@|\\n|<(?:sep|br ?/?|/s|end|eos)>|\[sep]|(?<=\.) ?;|;(?=\w)", re.IGNORECASE
)
_PAUSE = re.compile(r"[;\uff1b\n\r\t]| [#~•\\] (?!\d)")
_CONTINUATION = re.compile(
    r"(the|its?|he|she|they|his|her|their|th[eo]se|this|and|but|while|in|on|at|to|behind)\b"
)
_STOP_WORDS = {"the", "and", "with", "are", "its", "his", "her", "their", "there", "has", "from"}


def items_of(cell: Any, place: object) -> tuple[Any, ...]:
    """Return a cell's one value, or all of them if it holds a list. No text is parsed."""
    items = list(cell) if is_list(cell) else [cell]
    if set(map(type, items)) == {str}:  # nearly all, and quick
        return tuple(items)
    if len(items) == 1 and is_list(items[0]):  # lm-evaluation-harness nests its lists
        items = list(items[0])
    if is_conversation(items):
        return (_assistants_turn(items, place),)
    # In Karpathy's layout and its copies, each caption is a record.
    return tuple(
        each.get("raw", each.get("caption", each)) if isinstance(each, dict) else each
        for each in items
    )


def _assistants_turn(turns: Iterable[Any], place: object) -> Any:
    answers = [
        turn.get("content", turn.get("value"))
        for turn in turns
        if isinstance(turn, Mapping)
        and str(turn.get("role", turn.get("from"))).lower() in _ASSISTANT
    ]
    if len(answers) != 1:
        raise CicbenchError(
            f"{place}: the conversation has {len(answers)} turns of the assistant. Keep exactly "
            "one, which is the caption."
        )
    if not is_list(answers[0]):
        return answers[0]
    parts = (part if isinstance(part, Mapping) else {"text": part} for part in answers[0])
    texts = (part.get("text") for part in parts if part.get("type") not in _REASONING)
    return " ".join(text for text in texts if isinstance(text, str))


def printed_list(text: str) -> tuple[str, ...] | None:
    """Parse a list of texts as Python, JSON, R or NumPy prints it."""
    if _LIST_START.match(text) and (found := _LIST.fullmatch(text)):
        # Python warns of a backslash that escapes nothing.
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return tuple(map(_unquoted, _QUOTED.findall(found[1])))
    return None


def looks_like_list(text: str) -> bool:
    """Whether a text is a printed list, even a truncated one or one of other values."""
    return bool(_LIST_START.match(text) and (_BETWEEN_ITEMS.search(text) or _LIST.fullmatch(text)))


def _unquoted(quoted: str) -> str:
    text: str = ast.literal_eval(quoted.replace("\n", " ").replace("\\/", "/"))
    return text.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON writes emoji as halves


def looks_like_words(items: Sequence[Any]) -> bool:
    """Whether a list is one caption's words, and not several captions of one word."""
    are_words = all(isinstance(item, str) and " " not in item for item in items)
    return are_words and len(items) > 3 and any(item.lower() in ("a", "the") for item in items)


def looks_joined(text: str) -> bool:
    """Whether a text is several captions with a separator between them."""
    if sum(len(part.split()) > 2 for part in _SEPARATOR.split(text)) > 1:
        return True
    # One caption may also have a semicolon or a line break. Its second part then continues the
    # first, while a second caption starts anew and repeats the first one's content words.
    is_bracketed = text.startswith("[") and text.endswith("]")
    parts = text[1:-1].split(",") if is_bracketed else _PAUSE.split(text)
    sentences = [part.strip().lower() for part in parts[:10]]
    if any(". " in each or len(each.split()) > 30 for each in sentences):
        return False
    fresh = sentences[:1] + [each for each in sentences[1:] if not _CONTINUATION.match(each)]
    words = [set(re.findall(r"\w{3,}", each)) - _STOP_WORDS for each in fresh]
    return any(one & other for one, other in combinations(words, 2))
