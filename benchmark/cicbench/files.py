"""Files to bytes and text, with errors that name the file."""

import gc
import hashlib
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path

import zipp

from cicbench.errors import CicbenchError

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 2**30
_LATIN_ENCODINGS = ["utf-16", "cp1252"]
_OTHER_ENCODINGS = ["gb18030", "cp1251", "cp932"]
_STAND_INS = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself. Run: git lfs pull",
    b"\x1f\x8b\x08": "compressed with gzip. Unpack it first, with gunzip.",
}
"""What a file is, by its first bytes, when it only stands in for the one that is wanted."""


class WrongFileError(CicbenchError):
    """The file is not of the kind that was looked for, so a search may pass over it."""


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a file browser or by Excel."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def files_below(folder: Path) -> Iterator[str]:
    """Yield relative paths, without stray files. Links are followed, each folder once."""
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
        for start, what in _STAND_INS.items():
            if data.startswith(start):
                raise WrongFileError(f"{path} is {what}")
        return data
    except OSError as error:
        raise CicbenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise damaged_zip(path) from error


def damaged_zip(path: object) -> CicbenchError:
    return CicbenchError(
        f"Cannot unzip {path}: it is cut off, damaged or protected. Download it again, or unpack "
        "it yourself."
    )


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
    return decode(read_bytes(path), path)


def decode(data: bytes, origin: object) -> str:
    with suppress(UnicodeError):
        # No caption has a NUL, but a file that was half written or half converted does.
        if (encoding := _encoding(data)) and "\0" not in (text := data.decode(encoding)):
            return text
    raise WrongFileError(
        f"{origin} is not text that cicbench can read. Save it as UTF-8, with no control "
        "characters."
    )


def _encoding(data: bytes) -> str | None:
    with suppress(UnicodeError):
        data.decode()
        return "utf-8-sig"  # nearly every file, and chardet takes longer than scoring it
    import chardet

    # Only other scripts have whole words beyond ASCII, and chardet may take `café` for Cyrillic.
    choices = _LATIN_ENCODINGS + (_OTHER_ENCODINGS if re.search(rb"[\x80-\xff]{4}", data) else [])
    found = chardet.detect(data, include_encodings=choices, max_bytes=len(data))["encoding"]
    is_partly_utf8 = "1252" in str(found) and re.search(rb"(\xc3|\xe2\x80)[\x80-\xbf]", data)
    return None if is_partly_utf8 else found


def split_lines(text: str) -> list[str]:
    """Split at line ends only: `str.splitlines` also splits at characters that captions hold."""
    # Excel for the Mac ends rows with \r, and lines within a cell with \n.
    is_mac = "\n" not in text or (text.endswith("\r") and "\r\n" not in text)
    lines = text.split("\r" if is_mac else "\n")
    return lines if lines[-1] else lines[:-1]


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Reading makes millions of small objects and no cycles, so a search for cycles is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def content_digest(path: Path) -> str:
    """Give a file's SHA-256. A large one is read again only once it has changed."""
    found = path.stat()
    read = _sha256 if found.st_size > 2**24 else _sha256.__wrapped__
    return read(path.resolve(), found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@cache
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
