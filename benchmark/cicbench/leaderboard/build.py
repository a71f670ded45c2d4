"""A leaderboard folder."""

import os
from collections.abc import Iterable

import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.evaluation.result import Result, load_result
from cicbench.files import StrPath
from cicbench.leaderboard.frames import overview, per_task
from cicbench.leaderboard.rows import ranked_rows
from cicbench.leaderboard.stage_plot import plot_stages
from cicbench.outputs import output_folder
from cicbench.tables import write_csv


def build_leaderboard(
    results: Iterable[Result | StrPath],
    out: StrPath,
    *,
    rank_by: str = "bleu4",
    force: bool = False,
) -> pd.DataFrame:
    """Write one board, of results or RESULT folders, and give its leaderboard.csv as a frame."""
    given = [results] if isinstance(results, Result | str | os.PathLike) else results
    loaded = [
        (f"result {number}", each) if isinstance(each, Result) else (str(each), load_result(each))
        for number, each in enumerate(given, start=1)
    ]
    rows = ranked_rows(loaded, rank_by)
    # All carry the same floor, but only some may have scored its METEOR.
    floor_of = max((each for _, each in loaded), key=lambda r: r.floor.mean["meteor"] is not None)
    if rank_by == "meteor" and floor_of.floor.mean["meteor"] is None:
        raise CicbenchError("No result has METEOR to rank by. Evaluate them with --meteor.")
    board = overview(rows, floor_of)
    with output_folder(out, "a leaderboard", force=force) as folder:
        write_csv(board, folder / "leaderboard.csv")
        write_csv(per_task(rows, floor_of), folder / "per_task.csv")
        plot_stages(rows, floor_of, rank_by, folder / "stages.png")
    return board
