"""The JSON and TOML files that cicbench defines, each of which states its format's version."""

from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError
from cicbench.io.files import read_bytes
from cicbench.io.parsing import convert, parse_json, parse_toml

T = TypeVar("T")

FORMAT = 1
"""The version of every file format that this release writes."""


def read_toml(path: Traversable) -> dict[str, Any]:
    """Read a hand-written file, less its `format`, which is 1 unless it says otherwise."""
    table = parse_toml(path)
    check_format(convert(table.pop("format", 1), int, f"{path}, format"), path)
    return table


class _Versioned(msgspec.Struct):
    format: int


def parse_stored(data: bytes | str, kind: type[T], origin: object) -> T:
    """Parse JSON that cicbench wrote. The version comes first: it decides what the rest means."""
    check_format(parse_json(data, _Versioned, origin).format, origin)
    return parse_json(data, kind, origin)


def read_manifest(path: Path, kind: type[T], command: str) -> T:
    """Read the JSON file that describes an output folder of `command`."""
    if not path.is_file():
        raise CicbenchError(
            f"{path} does not exist. Give the folder that `cicbench {command}` wrote."
        )
    return parse_stored(read_bytes(path), kind, path)


def check_format(version: int, origin: object) -> None:
    if version > FORMAT:
        raise CicbenchError(
            f"{origin} is in format {version}, from a newer cicbench; this one reads format "
            f"{FORMAT}. Upgrade cicbench."
        )


def json_bytes(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=_plain), indent=1) + b"\n"


def toml_bytes(value: object) -> bytes:
    table = _without_none(msgspec.to_builtins(value, enc_hook=_plain, str_keys=True))
    # An empty table at the end would take in any line that a user adds there.
    filled = {key: value for key, value in table.items() if value != {}}
    try:
        return msgspec.toml.encode({"format": FORMAT, **filled})
    except TypeError as error:
        raise CicbenchError(
            f"A setting cannot be written as TOML: {error}. Give it as text."
        ) from error


def _plain(value: Any) -> Any:
    """Users' settings hold NumPy's numbers, paths and the like."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
