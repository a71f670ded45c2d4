"""Files to bytes and text, with errors that name the file."""

import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources.abc import Traversable
from pathlib import Path

import charset_normalizer
import zipp

from cicbench.errors import CicbenchError

StrPath = str | os.PathLike[str]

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
