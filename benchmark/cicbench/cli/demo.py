from pathlib import Path

import click

from cicbench.cli import options
from cicbench.cli.leaderboard import print_board

_AFTERWARDS = """\
These scores are of synthetic data, and say nothing of the learners on photographs.

In {out}:
  leaderboard/       index.html to open first; CSVs, plots and LaTeX
  results/  runs/    each learner's scores and captions; its checkpoints
  data/  bench/  features/

On real data, with Flickr8k's text files under data/flickr8k (see docs/data.md):
  cicbench split flickr8k-topics --source data/flickr8k --out bench
  cicbench features bench --import published:flickr8k-topics --out features
  cicbench train bench --features features --learner ft --out runs/ft
  cicbench evaluate bench runs/ft --features features --out results/ft
  cicbench leaderboard results/ft --out board"""


@click.command("demo")
@options.out("DIR", default="cicbench-demo", show_default=True)
@options.force
def command(out: Path, force: bool) -> None:
    """Run every step on synthetic data, with no download."""
    from cicbench.demo.run import run_demo

    print_board(run_demo(out, force))
    click.echo(_AFTERWARDS.format(out=out))
