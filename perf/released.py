"""Whole commands of this checkout, against the same commands of the last release."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from measure import print_ratio, program_cost

RELEASE = "036ebab"
_ROOT = Path(__file__).parents[1]


@contextmanager
def both_trees(release: str = RELEASE) -> Iterator[list[Path]]:
    """Yield this checkout's folder for PYTHONPATH, and the release's in a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["git", "archive", release, "benchmark", "leaderboard/results"]
        archive = subprocess.check_output(command, cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        yield [Path(tree, "benchmark") for tree in (_ROOT, scratch)]


def against_release(
    name: str,
    arguments: Sequence[object],
    rounds: int = 3,
    keep_cache: bool = True,
    release: str = RELEASE,
    cpu: bool = False,
) -> None:
    """Print each side's best of some rounds. Without `keep_cache`, each starts with none."""
    with both_trees(release) as trees, tempfile.TemporaryDirectory() as caches:
        costs = [
            [
                program_cost(
                    ["-m", "cicbench", *arguments],
                    cpu,
                    PYTHONPATH=str(tree),
                    CICBENCH_CACHE=f"{caches}/{0 if keep_cache else turn}",
                )
                for tree in trees
            ]
            for turn in range(1 + rounds)  # the first also compiles the code
        ]
    ours, theirs = (min(side, key=lambda cost: cost.seconds) for side in zip(*costs, strict=True))
    print_ratio(f"{name}, against {release}", ours, theirs)
