"""Files to bytes, text and typed values, with errors that name the file."""

import codecs
import os
import re
import stat
import tomllib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar

import charset_normalizer
import msgspec
import zipp

from cicbench.errors import CicbenchError, nearest

T = TypeVar("T")
StrPath = str | os.PathLike[str]

FORMAT = 1
"""The version of every file format that this release writes."""
MAX_FILE_BYTES = 2**30


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a file browser."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def files_below(folder: Path) -> Iterator[str]:
    """Yield relative paths, less stray files. Links are followed, each folder once."""
    visited = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        for name in sorted(folders):
            target = Path(parent, name).resolve()
            if is_stray(name) or target in visited:
                folders.remove(name)
            visited.add(target)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + name for name in files if not is_stray(name))


def read_bytes(path: Traversable) -> bytes:
    """Read a whole file, on disk or in a zip."""
    try:
        size = _size(path)
        check_size(size or 0, path)
        with path.open("rb") as file:  # a zip may understate a size, and a pipe states none
            data = file.read(1 + (MAX_FILE_BYTES if size is None else size))
        check_size(len(data), path)
        return data
    except OSError as error:
        raise CicbenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CicbenchError(f"Cannot unzip {path}: {error}. Download it again.") from error


def _size(path: Traversable) -> int | None:
    if isinstance(path, zipp.Path):
        return int(path.root.getinfo(path.at).file_size)
    status = Path(str(path)).stat()
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def check_size(size: int, origin: object) -> None:
    if size > MAX_FILE_BYTES:
        raise CicbenchError(
            f"{origin} holds {size:,} bytes, and the limit is {MAX_FILE_BYTES:,} (1 GiB)."
        )


def read_text(path: Traversable) -> str:
    """Read a file that a person saved."""
    data = read_bytes(path)
    # The library would take valid UTF-8 with some zero-width spaces for Windows-1252.
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise CicbenchError(f"{path} is not text that cicbench can read. Save it as UTF-8.")
    return str(match)


def split_lines(text: str) -> list[str]:
    """Split at line ends only: `str.splitlines` also splits at characters that captions hold."""
    lines = text.split("\n" if "\n" in text else "\r")
    return lines if lines[-1] else lines[:-1]


def parse_json(data: bytes | str, kind: type[T], origin: object) -> T:
    with _explained(kind, origin, data):
        return msgspec.json.decode(data, type=kind)


def read_json(path: Traversable, kind: type[T]) -> T:
    """Read UTF-8 JSON, such as a published annotation file."""
    return parse_json(read_bytes(path).removeprefix(codecs.BOM_UTF8), kind, path)


def read_toml(path: Traversable) -> dict[str, Any]:
    """Read a hand-written file, less its `format`, which is 1 unless it says otherwise."""
    with _explained(dict, path):
        table = tomllib.loads("\n".join(line.rstrip("\r") for line in split_lines(read_text(path))))
    check_format(convert(table.pop("format", 1), int, f"{path}, format"), path)
    return table


def convert(value: object, kind: type[T], origin: object) -> T:
    """Check parsed values, or text from the command line, against a type."""
    with _explained(kind, origin):
        return msgspec.convert(value, kind, strict=False)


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
