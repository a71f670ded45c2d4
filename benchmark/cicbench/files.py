"""Reading, hashing and locking files, with errors that name the file."""

import errno
import gc
import hashlib
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import zipp

from cicbench.errors import CicbenchError

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 2**30
LEASE_SECONDS = 30


class WrongFileError(CicbenchError):
    """The file is not of the expected kind, so a search may skip it."""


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
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CicbenchError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    check_size(len(data), path)
    return data


def _size(path: Traversable) -> int | None:
    if isinstance(path, zipp.Path):
        return int(path.root.getinfo(path.at).file_size)
    status = Path(str(path)).stat()
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def check_size(size: int, origin: object) -> None:
    if size > MAX_FILE_BYTES:
        raise CicbenchError(
            f"{origin} holds {size:,} bytes or more, and the limit is {MAX_FILE_BYTES:,} (1 GiB)."
        )


def read_text(path: Traversable) -> str:
    """Read a file that a person saved."""
    return decode(read_bytes(path), path)


def encoding_of(data: bytes) -> str:
    """Detect an encoding. Binary data has none, and then fails to decode as ASCII."""
    import chardet  # slow to import

    # Otherwise it takes a Windows file with few accents for one of DOS or of the old Mac OS.
    eras = chardet.EncodingEra.ALL & ~(chardet.EncodingEra.DOS | chardet.EncodingEra.LEGACY_MAC)
    found = chardet.detect(data, encoding_era=eras, max_bytes=len(data) or 1, prefer_superset=True)
    return found["encoding"] or "ascii"


def decode(data: bytes, origin: object, encoding: str | None = None) -> str:
    with suppress(UnicodeError):
        # No caption has a NUL, but a half-written file does.
        if "\0" not in (text := data.decode(encoding or encoding_of(data))):
            return text
    raise WrongFileError(f"{origin} cannot be decoded. Save it as UTF-8, uncompressed.")


def split_lines(text: str) -> list[str]:
    """Split at line ends only: `str.splitlines` also splits at characters that captions hold."""
    # Excel for the Mac ends rows with \r, and lines within a cell with \n.
    is_mac = "\n" not in text or (text.endswith("\r") and "\r\n" not in text)
    lines = text.split("\r" if is_mac else "\n")
    return lines if lines[-1] else lines[:-1]


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the cycle collector while creating millions of small, acyclic objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def content_digest(path: Path) -> str:
    """Compute a file's SHA-256. That of a large file is cached until the file changes."""
    found = path.stat()
    read = _sha256 if found.st_size > 2**24 else _sha256.__wrapped__
    return read(path.resolve(), found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@cache
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def acquire_lock(path: Path) -> Any:
    """Take a lock that ends with its process, or raise `filelock.Timeout` if another holds it.

    Some clusters' file systems have no `flock`. There the holder keeps renewing a lease, and a job
    that was requeued on another node takes it over once it has expired.
    """
    import filelock  # slow to import

    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
        return lock
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
    lease = filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
    lease.acquire(timeout=1.5 * LEASE_SECONDS)
    return lease
