"""The front page of several boards."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import msgspec

from cicbench.boards import notes
from cicbench.errors import CicbenchError, first_clash
from cicbench.files import StrPath
from cicbench.parsing import read_json
from cicbench.scoring.declaration import marked
from cicbench.splits.recipe import built_in_recipes, load_recipe
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores
from cicbench.storage.outputs import locked, output_file, write_whole
from cicbench.ui.tables import number_text
from cicbench.ui.templating import write_page

SUMMARY_FILE = "board.json"
_HOME_LINK = re.compile(rb'<a id="home"[^>]*>')


class Standing(msgspec.Struct, frozen=True):
    """One row of a board."""

    name: str
    learner: str
    role: str
    track: str
    rank: int | None
    score: str
    second_score: str = ""
    title: str = ""
    """The usual name of its method, where `name` is a built-in one's."""
    is_like_leader: bool | None = None


class BoardSummary(msgspec.Struct, frozen=True):
    """board.json: what a front page shows of a board."""

    benchmark: str
    description: str
    tasks: int
    metric: str
    headline: str
    standings: list[Standing]
    second_metric: str = ""
    check_ahead: str = ""


def summary_of(scores: Scores, note: str, closed: bool) -> BoardSummary:
    """A closed board is described by its note, since its recipe's text may not fit it."""
    name, columns = scores.common.benchmark, notes.main_columns(scores)
    description = load_recipe(name).description if name in built_in_recipes() else ""
    if closed and note.strip():
        description = notes.paragraphs(note)[0][0].removesuffix(".")

    def standing(entry: PooledEntry) -> Standing:
        score, second = (number_text(column.value(entry), 3) for column in columns)
        return Standing(
            name=marked(entry.name, entry.declaration),
            learner=notes.method_of(entry),
            role=notes.role_of(entry),
            track=entry.placing.track,
            rank=entry.rank,
            score=score,
            second_score=second,
            title=scores.label(entry),
            is_like_leader=entry.is_like_leader,
        )

    metric, second = (scores.qualified(column.heading) for column in columns)
    rows = list(map(standing, [*scores.entries, scores.floor]))
    headline, check = notes.headline(scores), notes.check_ahead(scores)
    return BoardSummary(
        scores.title, description, len(scores.tasks), metric, headline, rows, second, check
    )


def build_site(
    boards: Iterable[StrPath] | StrPath, out: StrPath, *, note: str = "", force: bool = False
) -> Path:
    """Write the front page `out` for these boards' folders, and link each board back to it.

    The links are relative, so the page and the boards can be moved or published together.
    """
    folders = [Path(boards)] if isinstance(boards, str | os.PathLike) else list(map(Path, boards))
    page = Path(out).resolve()
    summaries = {each.resolve(): read_json(each / SUMMARY_FILE, BoardSummary) for each in folders}
    if not summaries or any(page.is_relative_to(folder) for folder in summaries):
        raise CicbenchError("Give at least one board, and as --out a file outside their folders.")
    is_by_folder = first_clash((each.benchmark, key) for key, each in summaries.items())
    listed = [
        {
            "name": os.path.relpath(folder, page.parent) if is_by_folder else summary.benchmark,
            "address": _address(folder / "index.html", page.parent),
            "summary": summary,
        }
        for folder, summary in summaries.items()
    ]
    with output_file(out, [".html"], force):
        write_page(page, "site.html", notes=notes, note=note, boards=listed)
        for folder in summaries:
            link = f'<a id="home" href="{_address(page, folder)}">'.encode()
            with locked(folder):
                board = folder / "index.html"
                write_whole(board, _HOME_LINK.sub(link, board.read_bytes(), 1))
    return Path(out)


def _address(target: Path, start: Path) -> str:
    return quote(Path(os.path.relpath(target, start)).as_posix())
