"""Finding the results that a user names."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath
from cicbench.scoring.published import resolved
from cicbench.scoring.result import RECORD_FILE, Result, load_result, read_record
from cicbench.storage.outputs import PARTIAL, SET_ASIDE

Results = Iterable[Result | StrPath] | Result | StrPath
Names = str | Iterable[str]
"""Several names, or one string of them with commas between."""


def listed(names: Names) -> list[str]:
    given = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    return list(dict.fromkeys(filter(None, given)))


def open_results(results: Results, entries: Collection[str] = ()) -> Iterator[tuple[str, Result]]:
    """Give each result with what to call it in a message. `entries` keeps those names only."""
    given = [results] if isinstance(results, Result | str | os.PathLike) else results
    found: dict[str, Result | Path] = {}
    for number, each in enumerate(given, start=1):
        if isinstance(each, Result):
            found[f"result {number}"] = each
        else:
            found |= {
                str(folder): folder for at in resolved(each) for folder in _result_folders(at)
            }
    if entries:
        names = {origin: _name(each) for origin, each in found.items()}
        if absent := [name for name in entries if name not in names.values()]:
            raise unknown("entry", absent[0], set(names.values()))
        found = {origin: each for origin, each in found.items() if names[origin] in entries}
    for origin, each in found.items():
        yield origin, each if isinstance(each, Result) else load_result(each)


def _name(result: Result | Path) -> str:
    return (result if isinstance(result, Result) else read_record(result)).name


def _result_folders(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]  # opening it says what is wrong
    if found := list(_search(given, set())):
        return found
    raise CicbenchError(
        f"{given} has no finished result: no folder in it has a {RECORD_FILE}. Give the folders "
        "that `cicbench evaluate` wrote, or one that holds them."
    )


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Give the results at any depth in a folder. Links are followed, but never in a circle."""
    visited.add(folder.resolve())
    if _is_result(folder):
        yield folder
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and inner.resolve() not in visited and not _is_passed_over(inner):
            yield from _search(inner, visited)


def _is_passed_over(folder: Path) -> bool:
    """These hold work that is unfinished or replaced, or the trials by which a sweep tunes."""
    is_tuning = folder.absolute().match("order-*/validation")
    return (
        is_tuning or folder.name == SET_ASIDE or folder.name[0] == "." or folder.suffix == PARTIAL
    )


def _is_result(folder: Path) -> bool:
    """Other programs write a result.json too. One of ours is found even if it is damaged."""
    record = folder / RECORD_FILE
    return (folder / "statistics.parquet").exists() or (
        record.is_file() and b'"fingerprint"' in record.read_bytes()
    )
