"""Output folders that appear whole or not at all, and never replace a user's own files."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

import filelock
import msgspec

from cicbench.errors import CicbenchError, some
from cicbench.io.files import StrPath, is_stray
from cicbench.io.formats import json_bytes
from cicbench.io.parsing import read_json

_INVENTORY = ".cicbench"
_JOB = ".job.json"  # what an unfinished folder was started with
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    job: object = None,
    writes: Sequence[str] = (),
    scratch: str | None = None,
) -> Iterator[Path]:
    """Yield OUT.partial under a lock, and rename it to OUT once the block has finished.

    `force` replaces only an output of the same `kind`, so never one of the command's inputs.
    With a `job` (the settings, as anything that JSON can hold), unfinished work outlives a
    failure, and the same job finds it again. It `writes` only names that match these patterns,
    and `scratch`, a subfolder that only resuming needs.
    """
    shown, out = Path(out), Path(out).resolve()
    partial = out.parent / f"{out.name}.partial"
    with _locked(out):
        _settle(out)
        _check_replaceable(shown, kind, force)
        _start(partial, job, [*writes, scratch or ""], force)
        try:
            yield partial
            _check_replaceable(shown, kind, force)
        except BaseException:
            if job is None or not _contents(partial):
                _empty(partial)
                shutil.rmtree(partial)
            raise
        _publish(partial, out, kind)
        if scratch:  # last, so that a run which is stopped before this can still resume
            shutil.rmtree(out / scratch, ignore_errors=True)


@contextmanager
def working_folder(out: StrPath, kind: str, tolerated: str) -> Iterator[None]:
    """Lock a folder that is worked in directly, and again by later runs.

    One that was not made for this may hold only what the pattern `tolerated` matches.
    """
    folder = Path(out).resolve()
    with _locked(folder):
        folder.mkdir(exist_ok=True)
        if _inventory(folder).kind != kind:
            ours = set(folder.glob(tolerated))
            others = [p.name for p in folder.iterdir() if p not in ours and not _is_litter(p.name)]
            if others:
                raise CicbenchError(
                    f"{out} is not the folder of {kind}: it holds {some(sorted(others))}. "
                    "Choose another folder."
                )
            write_whole(folder / _INVENTORY, json_bytes(_Inventory(kind, [])))
        yield


def add_file(folder: Path, name: str, data: bytes) -> None:
    """Add a file to a finished output folder."""
    inventory = _inventory(folder)
    write_whole(
        folder / _INVENTORY, json_bytes(_Inventory(inventory.kind, [*inventory.files, name]))
    )
    write_whole(folder / name, data)


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that a crash leaves either its old content or its new."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(data)
    draft.replace(path)


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    path = _beside(out, "lock")
    lock = filelock.FileLock(path, timeout=0)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise CicbenchError(
            f"Another cicbench is writing {out}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise CicbenchError(
            f"Cannot write in {out.parent}: {error.strerror}. Choose another folder."
        ) from error
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise CicbenchError(
            f"Cannot write {out}: {error.strerror}. Make room, and run the command again."
        ) from error
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


def _check_replaceable(out: Path, kind: str, force: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir() or Path.cwd().is_relative_to(out.resolve()):
        raise CicbenchError(f"{out} is a file, or holds the current folder. Choose another folder.")
    # A browser's litter may go with the folder; other hidden files, such as .git, are the user's.
    present = {
        path.relative_to(out).as_posix()
        for path in out.rglob("*")
        if (path.is_symlink() or not path.is_dir()) and not _is_litter(path.name)
    }
    inventory = _inventory(out)
    if foreign := sorted(present.difference(inventory.files)):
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


def _is_litter(name: str) -> bool:
    ours = name in (_INVENTORY, _JOB) or (is_stray(name) and name.endswith(".draft"))
    return ours or name.startswith("._") or name in (".DS_Store", "Thumbs.db", "desktop.ini")


def _start(partial: Path, job: object, patterns: Sequence[str], force: bool) -> None:
    record, settings = partial / _JOB, json_bytes(job)
    if partial.exists() and (present := _contents(partial)):
        if not record.exists():
            raise CicbenchError(f"{partial} is in the way. Move it, or choose another folder.")
        earlier = record.read_bytes()
        is_resumable = earlier != json_bytes(None)
        tops = {name.partition("/")[0] for name in present}
        foreign = [top for top in sorted(tops) if not any(fnmatch(top, p) for p in patterns)]
        if is_resumable and foreign:
            raise CicbenchError(
                f"{partial} holds files that this command does not write ({some(foreign)}). "
                "Move them, or choose another folder."
            )
        if is_resumable and earlier == settings:
            return
        if is_resumable and not force:
            raise CicbenchError(
                f"{partial} holds unfinished work with other settings, or from another version of "
                f"cicbench (see {record}). Repeat those to resume it, or start anew with --force."
            )
        _empty(partial)
    partial.mkdir(exist_ok=True)
    write_whole(record, settings)


def _publish(partial: Path, out: Path, kind: str) -> None:
    write_whole(partial / _INVENTORY, json_bytes(_Inventory(kind, _contents(partial))))
    try:
        if out.exists():
            out.rename(_beside(out, "replaced"))
        partial.rename(out)
        (out / _JOB).unlink()
    finally:
        _settle(out)


def _settle(out: Path) -> None:
    """Put back an output that was moved aside, or drop it if its successor is in place."""
    replaced, dropped = _beside(out, "replaced"), _beside(out, "dropped")
    shutil.rmtree(dropped, ignore_errors=True)
    if replaced.exists():
        replaced.rename(dropped if out.exists() else out)  # so half of one is never put back
        shutil.rmtree(dropped, ignore_errors=True)


def _empty(partial: Path) -> None:
    """The job's record stays, but matches no job: this too may be interrupted."""
    with suppress(OSError):  # the disk may be full
        write_whole(partial / _JOB, json_bytes(None))
    for path in partial.iterdir():
        if path.name != _JOB:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _beside(out: Path, purpose: str) -> Path:
    return out.parent / f".{out.name}.cicbench-{purpose}"


def _contents(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_file() and not _is_litter(path.name))
    return sorted(path.relative_to(folder).as_posix() for path in files)


def _inventory(folder: Path) -> _Inventory:
    path = folder / _INVENTORY
    return read_json(path, _Inventory) if path.exists() else _Inventory("", [])
