"""JSON and TOML to typed values, with errors that name the file and the fix."""

import codecs
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError, nearest
from cicbench.io.files import read_bytes, read_text, split_lines

T = TypeVar("T")

_VALUE_START = re.compile(r"\S")


def parse_json(data: bytes | str, kind: type[T], origin: object) -> T:
    with _explained(kind, origin, data):
        return msgspec.json.decode(data, type=kind)


def read_json(path: Traversable, kind: type[T]) -> T:
    """Read UTF-8 JSON, such as a published annotation file."""
    return parse_json(read_bytes(path).removeprefix(codecs.BOM_UTF8), kind, path)


def json_values(text: str, origin: object) -> list[Any]:
    """Parse one JSON value, or many as in JSON Lines, with the NaN that Python writes."""
    decoder, values, end = json.JSONDecoder(object_pairs_hook=_without_repeats), [], 0
    with _explained(list, origin, text):
        while start := _VALUE_START.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    return values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A parser would keep only the last of two captions under one id."""
    if len(record := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key '{key}' more than once")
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
        raise CicbenchError(f"{origin}: {error}. {_hint(str(error), kind)}".strip()) from error
    except (msgspec.DecodeError, ValueError) as error:  # TOML's and Unicode's are ValueErrors
        fix = ". Fix it in that file" + (
            ", and save it as UTF-8" if isinstance(data, bytes) else ""
        )
        if _ends_early(error):
            size = len(data if isinstance(data, bytes) else data.encode())
            fix = f". The file is truncated at byte {size:,}, so write or download it again"
        raise CicbenchError(f"{origin} cannot be parsed: {error}{fix}.") from error
    except RecursionError as error:
        raise CicbenchError(f"{origin} is nested past the parser's limit: {error}.") from error


def _ends_early(error: Exception) -> bool:
    if isinstance(error, json.JSONDecodeError):
        return error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()
    return "truncated" in str(error)


def _hint(message: str, kind: type) -> str:
    """Find the nearest right name for an unknown key or choice."""
    wrong = re.search(
        r"(?:unknown field `|Invalid enum value ')(.*?)[`'](?: - at `(.*)`)?$", message
    )
    if not wrong:
        return ""
    place: Any = msgspec.inspect.type_info(kind)
    for key in re.findall(r"\.(\w+)", wrong[2] or ""):
        place = {field.encode_name: field.type for field in place.fields}[key]
        place = getattr(place, "item_type", place)
    names = getattr(place, "values", None) or [f.encode_name for f in getattr(place, "fields", ())]
    return nearest(wrong[1], names) if names else ""
