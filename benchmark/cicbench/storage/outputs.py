"""Writing outputs. Each has one writer, appears whole or not at all, and spares users' files.

A command writes a folder through `output_folder`, and a single file through `output_file`.
"""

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
from cicbench.files import StrPath, acquire_lock
from cicbench.parsing import convert, read_json
from cicbench.storage.formats import json_bytes
from cicbench.storage.run_spec import RunSpec
from cicbench.storage.upgrades import upgraded_job

PARTIAL = ".partial"
"""The suffix of a folder that is still being written."""
SET_ASIDE = "set-aside"
"""The name of a folder of work that was replaced, and is kept only so that nothing is lost."""

_INVENTORY = ".cicbench"
_JOB = ".job.json"  # what an unfinished folder was started with
_DISPOSABLE = (_INVENTORY, _JOB, ".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints")
_RESULT_FILES = ["result.json", "captions.parquet", "statistics.parquet"]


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
    With a `job`, OUT.partial is kept after a failure, and the same job resumes from it. `writes`
    has the patterns of the job's files, and `scratch` is a subfolder that only resuming needs.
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
    """Lock a folder that a command writes in directly, over one run or several.

    An existing folder of another kind is adopted only if all that it holds matches `tolerated`.
    """
    with locked(out) as place:
        folder = place.path
        folder.mkdir(exist_ok=True)
        if _inventory(folder).kind != kind:
            names = (path.name for path in folder.iterdir() if not path.match(tolerated))
            if others := [name for name in names if not _is_disposable(name)]:
                raise CicbenchError(
                    f"{out} is not the folder of {kind}: it holds {some(sorted(others))}. "
                    "Choose another folder."
                )
            _write_inventory(folder, kind, [])
        yield


def unfinished_job(partial: Path) -> RunSpec | None:
    """Return the job that a partial folder was started with, or None if it cannot resume."""
    path = partial / _JOB
    record = read_json(path, object) if path.exists() else None
    if not record:
        return None
    return convert(upgraded_job(convert(record, dict[str, Any], path)), RunSpec, path)


@contextmanager
def output_file(
    out: StrPath | None, endings: Sequence[str], force: bool = False
) -> Iterator[Path | None]:
    """Check and lock the path of a single file, which the block then passes to `write_whole`.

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
    """Return the folder for what can be downloaded or computed again."""
    return Path(os.environ.get("CICBENCH_CACHE") or platformdirs.user_cache_dir("cicbench"))


def write_whole(path: Path, data: bytes) -> None:
    """Write a file atomically, so that a crash leaves either its old content or its new."""
    path = Path(os.path.realpath(path))  # a link to the file stays a link
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Place:
    """An output's real path, and the temporary paths beside it."""

    def __init__(self, given: StrPath):
        self.path = out = Path(os.path.realpath(given))
        self.partial = out.parent / f"{out.name}{PARTIAL}"
        self.lock, self._replaced, self._dropped = (
            out.parent / f".{out.name}.cicbench-{use}" for use in ("lock", "replaced", "dropped")
        )

    def swap(self) -> None:
        """Make the partial folder the output."""
        # Renaming the current folder would leave the user's shell in a deleted one.
        move = _move_contents if self.path == Path.cwd().resolve() else os.rename
        try:
            if self.path.exists():
                move(self.path, self._replaced)
            move(self.partial, self.path)
            self.discard(self.partial)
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

    The lock ends with its process, however that is stopped.
    """
    place = Place(out)
    try:
        place.path.parent.mkdir(parents=True, exist_ok=True)
        lock = acquire_lock(place.lock)
    except filelock.Timeout as error:
        raise CicbenchError(
            f"Another cicbench is writing {place.path}, and holds {error.lock_file}. Wait for it, "
            "or choose another folder."
        ) from None
    except OSError as error:
        raise CicbenchError(
            f"Cannot write in {place.path.parent}: {error.strerror}. Choose another folder."
        ) from error
    try:
        place.recover()
        yield place
    finally:
        with suppress(OSError):
            place.lock.unlink()
        lock.release()


def _move_contents(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in list(source.iterdir()):
        shutil.move(path, target)


def _check_replaceable(out: Path, kind: str, force: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir() or out.resolve() in Path.cwd().resolve().parents:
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
    """Whether `partial` holds this job's work. Raise if it holds what must not be deleted."""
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
    """List the files and links below a folder, except the disposable ones."""
    files = (p.relative_to(folder) for p in folder.rglob("*") if p.is_symlink() or not p.is_dir())
    return sorted(file.as_posix() for file in files if not any(map(_is_disposable, file.parts)))


def _is_disposable(name: str) -> bool:
    """Whether it is cicbench's own record, or was left by a file browser or by Jupyter."""
    return name in _DISPOSABLE or fnmatch(name, "._*") or fnmatch(name, ".*.draft")


def _inventory(folder: Path) -> _Inventory:
    if (folder / _INVENTORY).exists():
        return read_json(folder / _INVENTORY, _Inventory)
    if all((folder / name).is_file() for name in _RESULT_FILES):  # a copy without hidden files
        return _Inventory("a result", [*_RESULT_FILES, "resamples.parquet", "history.json"])
    return _Inventory("", [])


def _write_inventory(folder: Path, kind: str, files: list[str]) -> None:
    write_whole(folder / _INVENTORY, json_bytes(_Inventory(kind, files)))
