"""JSON and TOML to typed values, with errors that name the file and the fix."""

import codecs
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError
from cicbench.io.files import read_bytes, read_text, split_lines
from cicbench.io.validation import explain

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
        raise CicbenchError(explain(error, kind, origin)) from error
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
