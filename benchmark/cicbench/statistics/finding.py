"""Finding the results that a user names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cicbench.errors import CicbenchError, some, unknown
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.scoring.published import resolved
from cicbench.scoring.result import Result
from cicbench.scoring.result_files import RECORD_FILE, load_result, read_record
from cicbench.storage.outputs import PARTIAL, SET_ASIDE

Results = Iterable[Result | StrPath] | Result | StrPath
Names = str | Iterable[str]
"""Several names, or one string of them with commas between."""


def listed(names: Names) -> list[str]:
    given = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    return list(dict.fromkeys(filter(None, given)))


def open_results(results: Results, entries: Names = ()) -> Iterator[tuple[str, Result]]:
    """Load each result, with its name for messages. `entries` selects names, in its order."""
    given = [results] if isinstance(results, Result | str | os.PathLike) else list(results)
    found: dict[str, Result | Path] = {}
    skipped = []
    for number, each in enumerate(given, start=1):
        if isinstance(each, Result):
            found[f"result {number}"] = each
        elif folders := [one for at in resolved(each) for one in _results_at(at, len(given) > 1)]:
            found |= {str(folder): folder for folder in folders}
        else:
            skipped.append(each)
    if not found:
        raise CicbenchError(
            f"{some(skipped) or 'The list'} has no finished result. Give the folders that "
            "`cicbench evaluate` wrote, or one that holds them."
        )
    for each in skipped:
        notice(f"Skipped {each}, which holds no finished result.")
    if chosen := listed(entries):
        names = {origin: _name(each) for origin, each in found.items()}
        if absent := [name for name in chosen if name not in names.values()]:
            raise unknown("entry", absent[0], set(names.values()))
        found = {
            origin: found[origin] for name in chosen for origin in found if names[origin] == name
        }
    for origin, each in found.items():
        yield origin, each if isinstance(each, Result) else load_result(each)


def _name(result: Result | Path) -> str:
    return (result if isinstance(result, Result) else read_record(result)).name


def _results_at(path: Path, is_one_of_many: bool) -> Iterable[Path]:
    """A shell's `results/*` also lists notes, boards, and unfinished or replaced work."""
    if not path.exists():
        raise CicbenchError(f"{path} does not exist. Give a folder that `cicbench evaluate` wrote.")
    if path.is_file():
        return [path.parent] * (path.name == RECORD_FILE and _is_result(path.parent))
    return [] if is_one_of_many and _is_discarded(path) else _search(path, set())


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Find the results at any depth in a folder. Links are followed, but never in a circle."""
    visited.add(folder.resolve())
    if _is_result(folder):
        yield folder
    for inner in sorted(folder.iterdir()):
        is_tuning = inner.absolute().match("order-*/validation")
        is_skipped = is_tuning or inner.name.startswith(".") or _is_discarded(inner)
        if inner.is_dir() and inner.resolve() not in visited and not is_skipped:
            yield from _search(inner, visited)


def _is_discarded(folder: Path) -> bool:
    return folder.name == SET_ASIDE or folder.suffix == PARTIAL


def _is_result(folder: Path) -> bool:
    """Other programs write a result.json too. One of ours is found even if it is damaged."""
    record = folder / RECORD_FILE
    return (folder / "statistics.parquet").exists() or (
        record.is_file() and b'"fingerprint"' in record.read_bytes()
    )
