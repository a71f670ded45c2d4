"""The JSON and TOML files that cicbench defines, each of which states its format's version."""

import math
import tomllib
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError
from cicbench.files import read_bytes
from cicbench.parsing import convert, parse_json, parse_toml

T = TypeVar("T")

FORMAT = 1
"""The version of every file that this release writes, except for checkpoints and results."""


def read_toml(path: Traversable) -> dict[str, Any]:
    """Read a hand-written file, without its `format`, which is 1 unless it says otherwise."""
    table = parse_toml(path)
    check_format(convert(table.pop("format", 1), int, f"{path}, format"), path)
    return table


class _Versioned(msgspec.Struct):
    format: int


def parse_stored(data: bytes | str, kind: type[T], origin: object, newest: int = FORMAT) -> T:
    """Parse JSON that cicbench wrote. The version comes first: it decides what the rest means."""
    check_format(parse_json(data, _Versioned, origin).format, origin, newest)
    return parse_json(data, kind, origin)


def read_manifest(path: Path, kind: type[T], command: str, newest: int = FORMAT) -> T:
    """Read the JSON file that describes an output folder of `command`."""
    if not path.is_file():
        raise CicbenchError(
            f"{path} does not exist. Give the folder that `cicbench {command}` wrote."
        )
    return parse_stored(read_bytes(path), kind, path, newest)


def check_format(version: int, origin: object, newest: int = FORMAT) -> None:
    if version > newest:
        raise CicbenchError(
            f"{origin} is in format {version}, from a newer cicbench; this one reads format "
            f"{newest}. Upgrade cicbench."
        )


def encode_json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


def json_bytes(value: object) -> bytes:
    return msgspec.json.format(encode_json(value), indent=1) + b"\n"


def plain_values(value: Any) -> Any:
    """Convert NumPy's numbers, paths and the like to Python's own numbers and strings."""
    return msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)


def as_builtins(value: Any) -> Any:
    """Convert settings to values that survive a round trip through JSON, which has no infinity."""
    if isinstance(value, dict):
        return {str(key): as_builtins(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_builtins, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return msgspec.to_builtins(value, enc_hook=_plain)


def as_stored(table: dict[str, Any]) -> dict[str, Any]:
    """Return settings as they are read back from a declaration, whose TOML has no None."""
    stored = tomllib.loads(toml_bytes(as_builtins(table)).decode())
    del stored["format"]
    return stored


def toml_bytes(value: object) -> bytes:
    table = _without_none(plain_values(value))
    # An empty table at the end would take in any line that a user adds there.
    filled = {key: value for key, value in table.items() if value != {}}
    return msgspec.toml.encode({"format": FORMAT, **filled})


def _plain(value: Any) -> Any:
    """Users' settings hold NumPy's numbers, paths and the like."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
