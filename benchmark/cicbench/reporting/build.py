"""A leaderboard folder."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.features.image_folders import Folders
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_folder
from cicbench.io.tables import write_csv
from cicbench.metrics.metric import GivenMetrics
from cicbench.notices import notice
from cicbench.reporting import frames, paper, views
from cicbench.reporting.board import Board, Results, make_board
from cicbench.reporting.figures import Figures
from cicbench.reporting.latex import latex_tables
from cicbench.reporting.pages import Contents, write_pages
from cicbench.reporting.rows import lone_entries
from cicbench.reporting.samples import Sample, illustrated, samples_of
from cicbench.scoring.verification import Verifier
from cicbench.splits.benchmark import Benchmark, as_benchmark

KIND = "a leaderboard"


def build_leaderboard(
    results: Results,
    out: StrPath,
    *,
    rank_by: str = "bleu4",
    verify: Benchmark | StrPath | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    note: str = "",
    force: bool = False,
) -> pd.DataFrame:
    """Write one board, of results or RESULT folders, and give its leaderboard.csv as a frame.

    With the benchmark as `verify`, every stored caption is scored again, and a result whose
    figures differ is refused. A user's metric is verified only if it is among `metrics`, and one
    that needs the image files only with `images`. The pages name any that was not.

    With `images`, index.html also shows each sample's photograph and a reference caption. A `note`
    is shown at the top of both pages.
    """
    board = publish_board(results, out, rank_by, verify, metrics, images, note, force)
    return frames.overview(board)


def publish_board(
    results: Results,
    out: StrPath,
    rank_by: str = "bleu4",
    verify: Benchmark | StrPath | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    note: str = "",
    force: bool = False,
) -> Board:
    if verify is None and (metrics or images):
        raise CicbenchError(
            "--metric and --images need the benchmark, so give --verify too. A board "
            "shows every metric that its results have, and `evaluate` adds one to a result."
        )
    with output_folder(out, KIND, force=force) as folder:
        bench = None if verify is None else as_benchmark(verify)
        verifier = None if bench is None else Verifier(bench, metrics, images)
        board = make_board(results, rank_by, verifier)
        samples = samples_of(board)
        if bench is not None and images and samples:
            samples = illustrated(samples, bench, board.common.split, images)
            notice(
                "index.html holds photographs and reference captions, so their terms apply to it."
            )
        write_board(board, folder, samples, note)
    for text in lone_entries(board.rows):
        notice(text)
    return board


def write_board(
    board: Board, folder: Path, samples: Sequence[Sample] | None = None, note: str = ""
) -> None:
    overview, per_metric = frames.overview(board), frames.per_metric(board)
    from_paper = paper.differences(board)
    write_csv(overview, folder / "leaderboard.csv")
    write_csv(per_metric, folder / "per_metric.csv")
    write_csv(frames.per_task(board), folder / "per_task.csv")
    if not from_paper.empty:
        write_csv(from_paper, folder / "paper.csv")
    (folder / "table.tex").write_bytes(latex_tables(board).encode())
    details = views.continual_views(board, per_metric)
    details += map(views.paper_view, paper.differences_table(board, from_paper))
    contents = Contents(
        tracks=views.track_views(board, overview),
        details=details,
        declared=views.declared_views(overview),
        plots=Figures(board, folder).drawn,
        samples=samples_of(board) if samples is None else samples,
        note=note,
    )
    write_pages(board, contents, folder)
