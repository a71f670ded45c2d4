"""The results behind cicbench's own boards, by the names `published:BOARD[/NAME]`."""

from pathlib import Path

import msgspec

from cicbench.errors import CicbenchError
from cicbench.files import StrPath
from cicbench.notices import notice

_PREFIX = "published:"
_IN_A_WHEEL = Path(__file__).parents[1] / "published"
_IN_A_CLONE = Path(__file__).parents[3] / "leaderboard" / "results"


def resolved(given: StrPath) -> list[Path]:
    """Find the folders of a published board, entry or result. Any other path is itself."""
    text = Path(given).as_posix()
    if not text.startswith(_PREFIX):
        return [Path(given)]
    board, _, name = text.removeprefix(_PREFIX).partition("/")
    root = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _IN_A_CLONE
    boards = sorted({path.parents[1].name for path in root.glob("*/*/result.json")})
    if board not in boards:
        raise CicbenchError(f"{text}: there is no such board. Choose from: {', '.join(boards)}.")
    entries = {
        path.parent: msgspec.json.decode(path.read_bytes())["name"]
        for path in sorted((root / board).glob("*/result.json"))
    }
    if found := [each for each, entry in entries.items() if name in ("", entry, each.name)]:
        return found
    names = ", ".join(sorted(set(entries.values())))
    raise CicbenchError(f"{text}: {board} has no such entry. Choose from: {names}.")


def one_result(given: StrPath) -> Path:
    """Find the folder of a single result. A published entry stands for its first seed."""
    first, *others = resolved(given)
    if others and "/" not in Path(given).as_posix():
        raise CicbenchError(f"{given} is a whole board. Name one result, as {given}/{first.name}.")
    if others:
        notice(f"{given} has several seeds, and the first is taken: {first.name}.")
    return first
