"""Writing outputs. Each has one writer, appears whole or not at all, and spares users' files.

A command writes a folder through `output_folder`, and a single file through `output_file`.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import filelock
import msgspec
import platformdirs

from cicbench.errors import CicbenchError, some
from cicbench.files import StrPath, is_stray
from cicbench.parsing import convert, read_json
from cicbench.storage.formats import json_bytes
from cicbench.storage.run_spec import RunSpec
from cicbench.storage.upgrades import upgraded_job

PARTIAL = ".partial"
"""The ending of a folder that is still being written."""
SET_ASIDE = "set-aside"
"""The name of a folder of work that was replaced, and is kept only so that nothing is lost."""

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INVENTORY = ".cicbench"
_JOB = ".job.json"  # what an unfinished folder was started with


class _Inventory(msgspec.Struct):
    """What cicbench wrote, which is all that --force may remove."""

    kind: str
    files: list[str]


@contextmanager
def output_folder(
    out: StrPath,
    kind: str,
    *,
    force: bool = False,
    job: RunSpec | None = None,
    writes: Sequence[str] = (),
    scratch: str | None = None,
) -> Iterator[Path]:
    """Yield OUT.partial under a lock, and rename it to OUT once the block has finished.

    `force` replaces only an output of the same `kind`, so never one of the command's inputs.
    With a `job`, unfinished work outlives a failure, and the same job finds it again. It `writes`
    only names that match these patterns, and `scratch`, a subfolder that only resuming needs.
    """
    with locked(out) as place:
        partial = place.partial
        _check_replaceable(Path(out), kind, force)
        if not _can_resume(partial, job, [*writes, scratch or ""], force):
            place.discard(partial)
            partial.mkdir()
            write_whole(partial / _JOB, json_bytes(job))
        try:
            yield partial
            _check_replaceable(Path(out), kind, force)
        except BaseException:
            if job is None or not _contents(partial):
                place.discard(partial)
            raise
        _write_inventory(partial, kind, _contents(partial))
        place.swap()
        (place.path / _JOB).unlink()
        if scratch:  # last, so that a run which is stopped before this can still resume
            shutil.rmtree(place.path / scratch, ignore_errors=True)


@contextmanager
def working_folder(out: StrPath, kind: str, tolerated: str) -> Iterator[None]:
    """Lock a folder that is worked in directly, and again by later runs.

    One that was not made for this may hold only what the pattern `tolerated` matches.
    """
    with locked(out) as place:
        folder = place.path
        folder.mkdir(exist_ok=True)
        if _inventory(folder).kind != kind:
            ours = set(folder.glob(tolerated))
            others = [p.name for p in folder.iterdir() if p not in ours and not _is_litter(p.name)]
            if others:
                raise CicbenchError(
                    f"{out} is not the folder of {kind}: it holds {some(sorted(others))}. "
                    "Choose another folder."
                )
            _write_inventory(folder, kind, [])
        yield


def unfinished_job(partial: Path) -> RunSpec | None:
    """Give what a partial folder was started with, if it is one that can be resumed."""
    path = partial / _JOB
    record = read_json(path, object) if path.exists() else None
    if not record:
        return None
    return convert(upgraded_job(convert(record, dict[str, Any], path)), RunSpec, path)


@contextmanager
def output_file(
    out: StrPath | None, endings: Sequence[str], force: bool = False
) -> Iterator[Path | None]:
    """Check and lock a single file while the block makes it, and gives it to `write_whole`.

    With no `out`, this yields None.
    """
    if out is None:
        yield None
        return
    path = Path(out)
    if path.is_dir() or path.suffix.lower() not in endings:
        raise CicbenchError(f"{path}: give --out a file whose name ends in {' or '.join(endings)}.")
    with locked(path):
        if path.exists() and not force:
            raise CicbenchError(
                f"{path} already exists. Choose another name, or replace it with --force."
            )
        yield path


def add_file(folder: Path, name: str, data: bytes) -> None:
    """Add a file to a finished output folder."""
    inventory = _inventory(folder)
    _write_inventory(folder, inventory.kind, [*inventory.files, name])
    write_whole(folder / name, data)


def cache_folder() -> Path:
    """Give the folder for what can be downloaded or computed again."""
    return Path(os.environ.get("CICBENCH_CACHE") or platformdirs.user_cache_dir("cicbench"))


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that a crash leaves either its old content or its new."""
    path = Path(os.path.realpath(path))  # a link to the file stays a link
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Place:
    """An output's real path, and the names beside it that writing it needs."""

    def __init__(self, given: StrPath):
        self.path = out = Path(os.path.realpath(given))
        if any(each.is_symlink() for each in (out, *out.parents)):
            raise CicbenchError(
                f"{given} leads into a loop of symbolic links. Choose another folder."
            )
        self.partial = out.parent / f"{out.name}{PARTIAL}"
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
    """Yield the output's place, which no other cicbench may write meanwhile.

    The lock is the operating system's, so it ends with its process, however that is stopped.
    """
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


def _check_replaceable(out: Path, kind: str, force: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir() or Path.cwd().is_relative_to(out.resolve()):
        raise CicbenchError(f"{out} is a file, or holds the current folder. Choose another folder.")
    present, inventory = _contents(out), _inventory(out)
    if foreign := sorted(set(present).difference(inventory.files)):
        raise CicbenchError(
            f"{out} holds files that cicbench did not write ({some(foreign)}). "
            "Move them, or choose another folder."
        )
    if present and inventory.kind != kind:
        raise CicbenchError(f"{out} holds {inventory.kind}, not {kind}. Choose another folder.")
    if present and not force:
        raise CicbenchError(
            f"{out} already exists. Choose another folder, or replace it with --force."
        )
    if not os.access(out, os.W_OK):
        raise CicbenchError(f"{out} is read-only. Make it writable, or choose another folder.")


def _can_resume(partial: Path, job: RunSpec | None, patterns: Sequence[str], force: bool) -> bool:
    """Say whether `partial` holds this job's work. Refuse if it holds what must not be lost."""
    present = _contents(partial)
    if partial.is_file() or (present and not (partial / _JOB).exists()):
        raise CicbenchError(f"{partial} is in the way. Move it, or choose another folder.")
    if not present or (earlier := unfinished_job(partial)) is None:
        return False
    tops = sorted({name.partition("/")[0] for name in present})
    if foreign := [top for top in tops if not any(fnmatch(top, each) for each in patterns)]:
        raise CicbenchError(
            f"{partial} holds files that this command does not write ({some(foreign)}). "
            "Move them, or choose another folder."
        )
    differences = earlier.differences(job) if job else ["its kind"]
    if differences and not force:
        raise CicbenchError(
            f"{partial} holds unfinished work with other settings or inputs: it differs in "
            f"{some(differences)}. Put those back to resume it. To start anew, delete that "
            "folder, or give --force if the command has it."
        )
    return not differences


def _contents(folder: Path) -> list[str]:
    """List the files and links below a folder, but for litter."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(p.relative_to(folder).as_posix() for p in paths if not _is_litter(p.name))


def _is_litter(name: str) -> bool:
    """Our records and a file browser's may go with a folder. Others, such as .git, may not."""
    ours = name in (_INVENTORY, _JOB) or (is_stray(name) and name.endswith(".draft"))
    return ours or name.startswith("._") or name in (".DS_Store", "Thumbs.db", "desktop.ini")


def _inventory(folder: Path) -> _Inventory:
    path = folder / _INVENTORY
    return read_json(path, _Inventory) if path.exists() else _Inventory("", [])


def _write_inventory(folder: Path, kind: str, files: list[str]) -> None:
    write_whole(folder / _INVENTORY, json_bytes(_Inventory(kind, files)))
