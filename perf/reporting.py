"""The commands that read the release's own headline results, in CPU time against the release."""

from pathlib import Path

from released import against_release, both_trees

RELEASE = "79e7d1e"


def run(data: Path, scratch: Path) -> None:
    commands: dict[str, list[object]] = {
        "compare": ["--baseline", "ft"],
        "report table": ["--out", scratch / "t.tex", "--force"],
        "leaderboard": ["--out", scratch / "board", "--force"],
    }
    with both_trees(RELEASE) as (_, release):
        results = release.parent / "leaderboard/results/flickr8k-topics"
        for name, options in commands.items():
            against_release(name, [*name.split(), results, *options], 2, False, RELEASE, cpu=True)
