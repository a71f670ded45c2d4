import pytest

import cicbench


@pytest.fixture
def board_of(tmp_path, monkeypatch):
    """Builds a board without its plots, which are slow, and gives its table by name."""
    monkeypatch.setattr("cicbench.reporting.board.draw_board_plots", lambda *_: {})

    def build(results, out="board", **options):
        frame = cicbench.build_leaderboard(results, tmp_path / out, force=True, **options)
        return frame.set_index("name")

    return build
