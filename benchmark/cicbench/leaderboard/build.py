"""A leaderboard folder."""

from pathlib import Path

import pandas as pd

from cicbench.io.files import StrPath
from cicbench.io.outputs import output_folder
from cicbench.io.tables import write_csv
from cicbench.leaderboard import frames, paper, views
from cicbench.leaderboard.board import Board, Results, make_board
from cicbench.leaderboard.figures import Figures
from cicbench.leaderboard.latex import latex_tables
from cicbench.leaderboard.pages import write_pages
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.storage import as_benchmark

KIND = "a leaderboard"


def build_leaderboard(
    results: Results,
    out: StrPath,
    *,
    rank_by: str = "bleu4",
    verify: Benchmark | StrPath | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Write one board, of results or RESULT folders, and give its leaderboard.csv as a frame.

    With the benchmark as `verify`, every stored caption is scored again, and a result whose
    figures differ is refused.
    """
    with output_folder(out, KIND, force=force) as folder:
        bench = None if verify is None else as_benchmark(verify)
        return write_board(make_board(results, rank_by, bench), folder)


def write_board(board: Board, folder: Path) -> pd.DataFrame:
    overview, from_paper = frames.overview(board), paper.differences(board)
    write_csv(overview, folder / "leaderboard.csv")
    write_csv(frames.per_task(board), folder / "per_task.csv")
    if not from_paper.empty:
        write_csv(from_paper, folder / "paper.csv")
    (folder / "table.tex").write_bytes(latex_tables(board).encode())
    tables = views.track_tables(overview, board.rank_by) + views.declared_table(overview)
    write_pages(
        board, tables + paper.differences_table(from_paper), Figures(board, folder).drawn, folder
    )
    return overview
