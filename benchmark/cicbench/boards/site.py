"""The front page of several boards."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from cicbench.errors import CicbenchError, first_clash
from cicbench.files import StrPath
from cicbench.parsing import read_json
from cicbench.scoring.result import FLOOR_NAME
from cicbench.splits.recipe import built_in_recipes, load_recipe
from cicbench.statistics import notes
from cicbench.statistics.columns import all_columns
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.glossary import FLOOR, LEARNERS, TRACKS, learner_of
from cicbench.statistics.scores import Scores
from cicbench.storage.outputs import locked, output_file, write_whole
from cicbench.ui.templating import write_page

SUMMARY_FILE = "board.json"
_HOME_LINK = re.compile(rb'<a id="home"[^>]*>')
_GROUPS = {"entry": "Entries", "bound": "Upper bounds", "check": "Checks"}


class Standing(msgspec.Struct, frozen=True):
    """One row of a board."""

    name: str
    learner: str
    role: str
    track: str
    rank: int | None
    score: str


class BoardSummary(msgspec.Struct, frozen=True):
    """board.json: what a front page shows of a board."""

    benchmark: str
    description: str
    tasks: int
    metric: str
    headline: str
    standings: list[Standing]


class _Listed(NamedTuple):
    name: str
    address: str
    summary: BoardSummary


def summary_of(scores: Scores) -> BoardSummary:
    name, column = scores.common.benchmark, all_columns(scores)[scores.ranked_by]

    def standing(entry: PooledEntry) -> Standing:
        score = column.value(scores, entry)
        return Standing(
            name=scores.label(entry),
            learner=learner_of(entry),
            role="check" if entry.is_floor else getattr(entry.declaration, "role", "entry"),
            track=entry.placing.track,
            rank=entry.rank,
            score="undefined" if score is None else f"{score:z.3f}",
        )

    entries = [entry for entry in scores.entries if not entry.is_floor]
    return BoardSummary(
        benchmark=name,
        description=load_recipe(name).description if name in built_in_recipes() else "",
        tasks=len(scores.tasks),
        metric=scores.qualified(column.heading),
        headline=notes.headline(scores),
        standings=list(map(standing, [*entries, scores.floor])),
    )


def build_site(
    boards: Iterable[StrPath] | StrPath, out: StrPath, *, note: str = "", force: bool = False
) -> Path:
    """Write the front page `out` for these boards' folders, and link each board back to it.

    The links are relative, so the page and the boards can be moved or published together.
    """
    folders = [Path(boards)] if isinstance(boards, str | os.PathLike) else list(map(Path, boards))
    page, summaries = Path(out).resolve(), {each.resolve(): _read(each) for each in folders}
    if not summaries or any(page.is_relative_to(folder) for folder in summaries):
        raise CicbenchError("Give at least one board, and as --out a file outside their folders.")
    is_by_folder = first_clash((each.benchmark, key) for key, each in summaries.items())
    listed = [
        _Listed(
            os.path.relpath(folder, page.parent) if is_by_folder else summary.benchmark,
            _address(folder / "index.html", page.parent),
            summary,
        )
        for folder, summary in summaries.items()
    ]
    standings = [each for summary in summaries.values() for each in summary.standings]
    with output_file(out, [".html"], force):
        write_page(
            page,
            "site.html",
            title="cicbench leaderboards",
            about=notes.ABOUT_CICBENCH,
            note=notes.paragraphs(note),
            boards=listed,
            groups=_groups(list(summaries.values())),
            methods=[LEARNERS[key] for key in LEARNERS if any(s.learner == key for s in standings)],
            tracks={key: TRACKS[key] for key in TRACKS if any(s.track == key for s in standings)},
            floor={"name": FLOOR_NAME, "explanation": FLOOR},
        )
        for folder in summaries:
            link = f'<a id="home" href="{_address(page, folder)}">'.encode()
            with locked(folder):
                board = folder / "index.html"
                write_whole(board, _HOME_LINK.sub(link, board.read_bytes(), 1))
    return Path(out)


def _read(folder: Path) -> BoardSummary:
    if not all((folder / name).is_file() for name in (SUMMARY_FILE, "index.html")):
        raise CicbenchError(
            f"{folder} lacks {SUMMARY_FILE} or index.html. Give a folder that this release's "
            "`cicbench leaderboard` wrote."
        )
    return read_json(folder / SUMMARY_FILE, BoardSummary)


def _address(target: Path, start: Path) -> str:
    return quote(Path(os.path.relpath(target, start)).as_posix())


def _groups(boards: Sequence[BoardSummary]) -> dict[str, dict[str, list[Standing | None]]]:
    """Give the one table: by group and by name, each board's standing, if it has one."""
    groups: dict[str, dict[str, list[Standing | None]]] = {title: {} for title in _GROUPS.values()}
    for column, board in enumerate(boards):
        for standing in board.standings:
            rows = groups[_GROUPS[standing.role]]
            rows.setdefault(standing.name, [None] * len(boards))[column] = standing
    checks = groups[_GROUPS["check"]]
    checks[FLOOR_NAME] = checks.pop(FLOOR_NAME)  # it stands last, as on a board
    return {title: rows for title, rows in groups.items() if rows}
