"""The work of one process. It is kept as a file, which any runner can start, or start again."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import torch

from cicbench.errors import CicbenchError
from cicbench.features.extract import extract_features
from cicbench.io.parsing import read_json
from cicbench.scoring.evaluate import evaluate
from cicbench.sweep.program import run_program
from cicbench.training.run import train


class Step(msgspec.Struct, frozen=True):
    """A call of one of `_FUNCTIONS`, which is passed over if its output exists."""

    function: str
    out: str
    arguments: dict[str, Any]

    @property
    def is_done(self) -> bool:
        return Path(self.out).exists()


class Job(msgspec.Struct, frozen=True):
    name: str
    """A slug, for its file and its log."""
    title: str
    threads: int
    steps: list[Step]

    @property
    def is_done(self) -> bool:
        return all(step.is_done for step in self.steps)


_FUNCTIONS: dict[str, Any] = {
    "features": extract_features,
    "train": train,
    "program": run_program,
    "evaluate": evaluate,
}


def failure_file(job_file: Path) -> Path:
    """A failed job leaves its reason here, since a scheduler adds its own lines to the log."""
    return job_file.with_suffix(".failed")


def work(path: Path) -> None:
    """Do the job in a file. If it fails, the process exits non-zero, which Slurm shows."""
    try:
        job = read_json(path, Job)
        torch.set_num_threads(job.threads)
        for step in job.steps:
            if not step.is_done:
                _FUNCTIONS[step.function](out=step.out, **step.arguments)
    except (CicbenchError, OSError) as error:
        failure_file(path).write_text(str(error), "utf-8")
        sys.exit(str(error))
    except Exception as error:
        failure_file(path).write_text(f"{type(error).__name__}: {error}", "utf-8")
        raise


if __name__ == "__main__":
    work(Path(sys.argv[1]))
