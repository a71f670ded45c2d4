"""JSON and TOML to typed values, with errors that name the file and the fix."""

import codecs
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError, counted, nearest
from cicbench.files import read_bytes, read_text, split_lines

T = TypeVar("T")

_VALUE_START = re.compile(r"\S")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of keys and values",
    "null": "null",
}
_FOUND = _TYPES | {"float": "a number with a decimal point"}
_BOUNDS = {">=": "at least", ">": "above", "<=": "at most", "<": "below", "": "exactly"}


def parse_json(data: bytes | str, kind: type[T], origin: object) -> T:
    with _explained(kind, origin, data):
        return msgspec.json.decode(data, type=kind)


def read_json(path: Traversable, kind: type[T]) -> T:
    """Read UTF-8 JSON, such as a published annotation file."""
    return parse_json(read_bytes(path).removeprefix(codecs.BOM_UTF8), kind, path)


def json_values(text: str, origin: object) -> list[Any]:
    """Parse one JSON value, or many as in JSON Lines, with the NaN that Python writes."""
    with suppress(msgspec.MsgspecError, ValueError, RecursionError):
        value = msgspec.json.decode(text)  # far quicker, but silent about a key that is repeated
        if msgspec.json.encode(value).count(b":") == text.count(":"):
            return [value]
    decoder = json.JSONDecoder(object_pairs_hook=partial(_without_repeats, origin))
    values, end = [], 0
    with _explained(list, origin, text):
        while start := _VALUE_START.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    return values


def _without_repeats(origin: object, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A parser would keep only the last of two captions under one id."""
    if len(record := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise CicbenchError(f"{origin} has the key '{key}' more than once in an object. Keep one.")
    return record


def parse_toml(path: Traversable) -> dict[str, Any]:
    with _explained(dict, path):
        return tomllib.loads("\n".join(line.rstrip("\r") for line in split_lines(read_text(path))))


def convert(value: object, kind: type[T], origin: object) -> T:
    """Check parsed values, or text from the command line, against a type."""
    with _explained(kind, origin):
        return msgspec.convert(value, kind, strict=False)


@contextmanager
def _explained(kind: type, origin: object, data: bytes | str = "") -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise CicbenchError(_type_fault(error, kind, origin)) from error
    except (msgspec.DecodeError, ValueError) as error:  # TOML's and Unicode's are ValueErrors
        raise CicbenchError(f"{origin} {_syntax_fault(error, data)}.") from error
    except RecursionError as error:
        raise CicbenchError(
            f"{origin} is nested past the parser's limit. Check its brackets."
        ) from error


def _syntax_fault(error: Exception, data: bytes | str) -> str:
    is_cut_off = "truncated" in str(error)
    if isinstance(error, json.JSONDecodeError):
        is_cut_off = error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()
    if is_cut_off:
        size = len(data if isinstance(data, bytes) else data.encode())
        return f"is truncated at byte {size:,}. Write or download it again"
    language = "TOML" if isinstance(error, tomllib.TOMLDecodeError) else "JSON"
    place = re.search(r"line \d+,? column \d+|(?<=\()byte \d+|end of document", str(error))
    fault = f"is not valid {language}"
    if place:
        fault += f" at {place[0].replace('end of document', 'its end')}"
    if "overwrite" in str(error) or "twice" in str(error):
        return f"{fault}: a key is given twice. Keep one"
    check = ". Check the quotes, commas and brackets there" if place else ". Check its values"
    return fault + check + (", and save it as UTF-8" if isinstance(data, bytes) else "")


def _type_fault(error: msgspec.ValidationError, kind: type, origin: object) -> str:
    """Put msgspec's report into plain words. `kind` is the type expected of all of `origin`."""
    fault, _, path = str(error).partition(" - at `")
    steps: list[tuple[str, str]] = re.findall(r"\.([^.\[\]`]+)|\[(\d+)]", path)
    return f"{', '.join([str(origin), *_place(steps)])}: {_fault(fault, kind, steps)}"


def _place(steps: list[tuple[str, str]]) -> list[str]:
    """`tasks[0].name` gives "first task" and "name"."""
    words: list[str] = []
    for key, index in steps:
        if key:
            words.append(key)
            continue
        is_plural = bool(words) and words[-1].endswith("s")
        item = re.sub("ies$", "y", words.pop()).removesuffix("s") if is_plural else "item"
        at = int(index)
        words.append(f"{_ORDINALS[at]} {item}" if at < len(_ORDINALS) else f"{item} {at + 1:,}")
    return words


def _fault(fault: str, kind: type, steps: list[tuple[str, str]]) -> str:
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", fault, re.DOTALL):
        return f"there is no key `{found[1]}`.{_hint(found[1], kind, steps)}"
    if found := re.fullmatch(r"Invalid (?:enum )?value '?(.*?)'?", fault, re.DOTALL):
        return f"'{found[1]}' is not one of the choices.{_hint(found[1], kind, steps)}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", fault):
        return f"the key `{found[1]}` is missing. Add it."
    if found := re.fullmatch(r"Expected `(.*)`, got `(.*)`", fault):
        # TOML and --set have no null, so it is never offered.
        wanted = [_TYPES.get(name, name) for name in found[1].split(" | ") if name != "null"]
        given = _FOUND.get(found[2], f"a {found[2]}")
        return f"the value should be {' or '.join(wanted) or 'null'}, not {given}."
    if found := re.match(r"Expected `(\w+)` of (?:at most )?length ([<>=]*) ?(\d+)", fault):
        bound = "at most" if "at most" in fault else _BOUNDS[found[2]]
        size = counted(int(found[3]), "character" if found[1] == "str" else "item")
        return f"the value should have {bound} {size}."
    if found := re.fullmatch(r"Expected `\w+` ([<>]=?) (\S+)", fault):
        limit = f"{_BOUNDS[found[1]]} {found[2].removesuffix('.0')}"
        return f"the value should be {'finite' if 'e+308' in limit else limit}."
    return f"{fault.rstrip('.')}."  # a check of our own wrote this


def _hint(wrong: str, kind: type, steps: list[tuple[str, str]]) -> str:
    """Point to the nearest right key or choice."""
    types = list(_alternatives(msgspec.inspect.type_info(kind)))
    for key in (key for key, _ in steps if key):
        fields = (field for each in types for field in getattr(each, "fields", ()))
        types = [
            t for field in fields if field.encode_name == key for t in _alternatives(field.type)
        ]
    names = [str(value) for each in types for value in getattr(each, "values", ())]
    names += [field.encode_name for each in types for field in getattr(each, "fields", ())]
    return f" {nearest(wrong, names)}" if names else ""


def _alternatives(info: Any) -> Iterator[Any]:
    """Give the types within a union, a list or a mapping."""
    parts = (getattr(info, name, None) for name in ("item_type", "value_type"))
    if inner := [*getattr(info, "types", ()), *filter(None, parts)]:
        for each in inner:
            yield from _alternatives(each)
    else:
        yield info
