"""The commands that read a published board, in CPU time against the release."""

from pathlib import Path

from released import against_release

RELEASE = "79e7d1e"
BOARD = "published:flickr8k-topics"


def run(data: Path, scratch: Path) -> None:
    commands: dict[str, list[object]] = {
        "compare": ["--baseline", "ft"],
        "report table": ["--out", scratch / "t.tex", "--force"],
        "leaderboard": ["--out", scratch / "board", "--force"],
    }
    for name, options in commands.items():
        arguments = [*name.split(), BOARD, *options]
        against_release(f"{name} {BOARD}", arguments, 2, False, RELEASE, cpu=True)
