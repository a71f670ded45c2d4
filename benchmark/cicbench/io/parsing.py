"""JSON and TOML to typed values, with errors that name the file and the fix."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError, nearest
from cicbench.io.files import read_bytes, read_text, split_lines

T = TypeVar("T")


def parse_json(data: bytes | str, kind: type[T], origin: object) -> T:
    with _explained(kind, origin, data):
        return msgspec.json.decode(data, type=kind)


def read_json(path: Traversable, kind: type[T]) -> T:
    """Read UTF-8 JSON, such as a published annotation file."""
    return parse_json(read_bytes(path).removeprefix(codecs.BOM_UTF8), kind, path)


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
        fix = ". Mend it there" + (", and save it as UTF-8" if isinstance(data, bytes) else "")
        if "truncated" in str(error):
            fix = f" at byte {len(data):,}. Write or download it again"
        raise CicbenchError(f"{origin} cannot be parsed: {error}{fix}.") from error
    except RecursionError as error:
        raise CicbenchError(f"{origin} is nested past the parser's limit: {error}.") from error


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
