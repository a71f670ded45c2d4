"""Putting one folder in another's place, under a lock, so that a crash at any step loses none."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from cicbench.errors import CicbenchError
from cicbench.io.files import StrPath

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Place:
    """An output's real path, and the names beside it that writing it needs."""

    def __init__(self, given: StrPath):
        self.path = out = Path(os.path.realpath(given))
        if any(each.is_symlink() for each in (out, *out.parents)):
            raise CicbenchError(
                f"{given} leads into a loop of symbolic links. Choose another folder."
            )
        self.partial = out.parent / f"{out.name}.partial"
        self.lock, self._replaced, self._dropped = (
            out.parent / f".{out.name}.cicbench-{use}" for use in ("lock", "replaced", "dropped")
        )

    def swap(self) -> None:
        """Make the partial folder the output."""
        try:
            if self.path.exists():
                self.path.rename(self._replaced)
            self.partial.rename(self.path)
        finally:
            self.recover()

    def recover(self) -> None:
        """Put back an output that was moved aside, or discard it if its successor is in place."""
        if self._replaced.exists() and not self.path.exists():
            self._replaced.rename(self.path)
        self.discard(self._replaced)

    def discard(self, folder: Path) -> None:
        """Rename a folder before deleting it, so that half of one is never resumed or put back."""
        shutil.rmtree(self._dropped, ignore_errors=True)
        if folder.exists():
            shutil.rmtree(folder.rename(self._dropped), ignore_errors=True)


@contextmanager
def locked(out: StrPath) -> Iterator[Place]:
    """Yield the output's place, which no other cicbench may write meanwhile."""
    place = Place(out)
    lock = filelock.FileLock(place.lock, timeout=0)
    try:
        place.path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise CicbenchError(
            f"Another cicbench is writing {place.path}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise CicbenchError(
            f"Cannot write in {place.path.parent}: {error.strerror}. Choose another folder."
        ) from error
    try:
        place.recover()
        yield place
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise CicbenchError(
            f"Cannot write {place.path}: {error.strerror}. Make room, and run the command again."
        ) from error
    finally:
        with suppress(OSError):
            place.lock.unlink()
        lock.release()
