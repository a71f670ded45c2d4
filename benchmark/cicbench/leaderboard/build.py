"""A leaderboard folder."""

from pathlib import Path

import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.evaluation.verification import Verifier
from cicbench.features.images import Folders
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_folder
from cicbench.io.tables import write_csv
from cicbench.leaderboard import frames, paper, views
from cicbench.leaderboard.board import Board, Results, make_board
from cicbench.leaderboard.figures import Figures
from cicbench.leaderboard.latex import latex_tables
from cicbench.leaderboard.pages import write_pages
from cicbench.leaderboard.rows import lone_entries
from cicbench.metrics.metric import GivenMetrics
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.storage import as_benchmark

KIND = "a leaderboard"


def build_leaderboard(
    results: Results,
    out: StrPath,
    *,
    rank_by: str = "bleu4",
    verify: Benchmark | StrPath | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Write one board, of results or RESULT folders, and give its leaderboard.csv as a frame.

    With the benchmark as `verify`, every stored caption is scored again, and a result whose
    figures differ is refused. A user's metric is verified only if it is among `metrics`, and one
    that needs the image files only with `images`. The pages name any that was not.
    """
    return frames.overview(publish_board(results, out, rank_by, verify, metrics, images, force))


def publish_board(
    results: Results,
    out: StrPath,
    rank_by: str = "bleu4",
    verify: Benchmark | StrPath | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    force: bool = False,
) -> Board:
    if verify is None and (metrics or images):
        raise CicbenchError(
            "--metric and --images serve only to verify a board, so give --verify too. A board "
            "shows every metric that its results have, and `evaluate` adds one to a result."
        )
    with output_folder(out, KIND, force=force) as folder:
        verifier = None if verify is None else Verifier(as_benchmark(verify), metrics, images)
        board = make_board(results, rank_by, verifier)
        write_board(board, folder)
    for text in lone_entries(board.rows):
        notice(text)
    return board


def write_board(board: Board, folder: Path) -> None:
    overview, per_metric = frames.overview(board), frames.per_metric(board)
    from_paper = paper.differences(board)
    write_csv(overview, folder / "leaderboard.csv")
    write_csv(per_metric, folder / "per_metric.csv")
    write_csv(frames.per_task(board), folder / "per_task.csv")
    if not from_paper.empty:
        write_csv(from_paper, folder / "paper.csv")
    (folder / "table.tex").write_bytes(latex_tables(board).encode())
    tables = views.track_tables(board, overview) + views.continual_tables(board, per_metric)
    tables += views.declared_table(overview) + paper.differences_table(board, from_paper)
    write_pages(board, tables, Figures(board, folder).drawn, folder)
