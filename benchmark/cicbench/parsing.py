"""JSON and TOML to typed values, with errors that name the file."""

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

from cicbench.errors import CicbenchError, nearest
from cicbench.files import read_bytes, read_text, split_lines

T = TypeVar("T")

_VALUE_START = re.compile(r"\S")
_MISSPELT = re.compile(r"(?:unknown field|Invalid (?:enum )?value) [`'](.*?)[`'](?: - at (.*))?$")


def parse_json(data: bytes | str, kind: type[T], origin: object) -> T:
    with _naming_file(kind, origin, data):
        return msgspec.json.decode(data, type=kind)


def read_json(path: Traversable, kind: type[T]) -> T:
    """Read UTF-8 JSON, such as a published annotation file."""
    return parse_json(read_bytes(path).removeprefix(codecs.BOM_UTF8), kind, path)


def json_values(text: str, origin: object) -> list[Any]:
    """Parse one JSON value, or many as in JSON Lines, with the NaN that Python writes."""
    with suppress(msgspec.MsgspecError, ValueError, RecursionError):
        value = msgspec.json.decode(text)  # far faster, but it accepts duplicate keys
        if msgspec.json.encode(value).count(b":") == text.count(":"):
            return [value]
    decoder = json.JSONDecoder(object_pairs_hook=partial(_without_repeats, origin))
    values, end = [], 0
    with _naming_file(list, origin, text):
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
    with _naming_file(dict, path):
        return tomllib.loads("\n".join(line.rstrip("\r") for line in split_lines(read_text(path))))


def convert(value: object, kind: type[T], origin: object) -> T:
    """Validate parsed values, or strings from the command line, against a type."""
    with _naming_file(kind, origin):
        return msgspec.convert(value, kind, strict=False)


@contextmanager
def _naming_file(kind: type, origin: object, data: bytes | str = "") -> Iterator[None]:
    """Raise a parser's error as a `CicbenchError` that names the file."""
    try:
        yield
    except msgspec.ValidationError as error:
        message = str(error).rstrip(".")
        raise CicbenchError(f"{origin}: {message}.{_suggestion(message, kind)}") from error
    except (msgspec.DecodeError, ValueError) as error:  # TOML's and Unicode's are ValueErrors
        raise CicbenchError(f"{origin} {_syntax_error(error, data)}.") from error
    except RecursionError as error:
        raise CicbenchError(f"{origin} is nested past the parser's limit.") from error


def _syntax_error(error: Exception, data: bytes | str) -> str:
    is_truncated = "truncated" in str(error)
    if isinstance(error, json.JSONDecodeError):
        is_truncated = error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()
    if is_truncated:
        size = len(data if isinstance(data, bytes) else data.encode())
        return f"is truncated at byte {size:,}. Write or download it again"
    language = "TOML" if isinstance(error, tomllib.TOMLDecodeError) else "JSON"
    fix = ". Check it, and save it as UTF-8" if isinstance(data, bytes) else ""
    return f"is not valid {language}: {error}{fix}"


def _suggestion(message: str, kind: type) -> str:
    """Suggest the nearest valid name, if msgspec's message is about a misspelt key or choice."""
    if not (misspelt := _MISSPELT.search(message)):
        return ""
    types = list(_member_types(msgspec.inspect.type_info(kind)))
    for key in re.findall(r"\.(\w+)", misspelt[2] or ""):
        fields = (field for each in types for field in getattr(each, "fields", ()))
        types = [
            t for field in fields if field.encode_name == key for t in _member_types(field.type)
        ]
    names = [str(value) for each in types for value in getattr(each, "values", ())]
    names += [field.encode_name for each in types for field in getattr(each, "fields", ())]
    return f" {nearest(misspelt[1], names)}" if names else ""


def _member_types(info: Any) -> Iterator[Any]:
    """Yield the types within a union, a list or a mapping."""
    parts = (getattr(info, name, None) for name in ("item_type", "value_type"))
    if inner := [*getattr(info, "types", ()), *filter(None, parts)]:
        for each in inner:
            yield from _member_types(each)
    else:
        yield info
