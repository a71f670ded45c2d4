"""A board's README.md and index.html."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cicbench.reporting import notes
from cicbench.reporting.board import Board
from cicbench.reporting.curves import curves_of
from cicbench.reporting.entries import entries_of
from cicbench.reporting.samples import Sample
from cicbench.reporting.views import LIKE_ABOVE, LITTLE_IMAGE_USE, View
from cicbench.scoring.result import FLOOR_NAME
from cicbench.ui.templating import packed, write_page

_DRAWN_BY_THE_PAGE = ("summary", "stages")
_DOWNLOADS = {
    "leaderboard.csv": "a row for each entry",
    "per_metric.csv": "the continual scores in each metric",
    "per_task.csv": "every score on every task after every stage",
    "paper.csv": "the differences from the paper",
    "table.tex": "the final scores as LaTeX",
}


class Contents(NamedTuple):
    tracks: list[View]
    details: list[View]
    """Further tables of scores."""
    declared: list[View]
    plots: dict[str, str]
    """The title of each plot that is in the folder."""
    samples: Sequence[Sample]
    note: str


def write_pages(board: Board, contents: Contents, folder: Path) -> None:
    """The folder must already hold the CSVs, the LaTeX and the plots."""
    downloads = {name: holds for name, holds in _DOWNLOADS.items() if (folder / name).exists()}
    shared = contents._asdict() | {
        "title": f"{board.common.benchmark} leaderboard",
        "introduction": notes.introduction(board),
        "headline": notes.headline(board),
        "provenance": notes.provenance(board),
        "note": notes.paragraphs(contents.note),
        "entries": entries_of(board),
        "floor": {"name": FLOOR_NAME, "explanation": notes.FLOOR},
        "notes": notes.how_to_read(board),
        "downloads": downloads,
        "citation": board.citation,
        "submitting": notes.how_to_submit(board),
        "fingerprint": board.common.fingerprint,
    }
    columns = {column.key: column for view in contents.tracks for column in view.columns}
    write_page(folder / "README.md", "board.md", **shared, columns=columns.values())

    plots = {name: text for name, text in contents.plots.items() if name not in _DRAWN_BY_THE_PAGE}
    files = [*downloads, *(f"{name}.svg" for name in plots)]
    samples = [sample._asdict() for sample in contents.samples]
    page = {
        "plots": plots,
        "files": {name: packed((folder / name).read_bytes()) for name in files},
        "marks": {"like_above": LIKE_ABOVE, "little_image_use": LITTLE_IMAGE_USE},
        "ranked_by": board.metrics[board.rank_by].name,
        "data": curves_of(board) | {"samples": samples, "floorName": FLOOR_NAME},
    }
    write_page(folder / "index.html", "board.html", **shared | page)
