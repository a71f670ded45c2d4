"""Jobs on Slurm, through submitit."""

import os
import shutil
import subprocess
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, missing_extra
from cicbench.notices import notice
from cicbench.sweep.jobs import work
from cicbench.sweep.plan import Plan

try:
    import submitit
except ImportError as error:
    raise missing_extra("--slurm", "slurm") from error

_MOST_TIMEOUTS = 20
_LONGEST_WAIT = 30.0
_USERS_OWN_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")


@dataclass(frozen=True)
class _Resumable:
    file: Path

    def __call__(self) -> None:
        work(self.file)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Asks to be requeued when pre-empted or out of time. Each step resumes from its files."""
        return submitit.helpers.DelayedSubmission(self)


class Slurm:
    def __init__(self, plan: Plan, path: Path, logs: Path):
        if not (shutil.which("srun") and shutil.which("squeue")):
            raise CicbenchError("Slurm's commands are not on the PATH. Run this on a login node.")
        self._place = f"{path}, slurm"
        self._executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
        defaults = {"job_name": "cicbench", "time": 240, "cpus_per_task": plan.threads}
        if not isinstance(plan.slurm.get("time", 0), int):  # text would fail only at a requeue
            raise CicbenchError(f"{self._place}: give `time` in minutes, such as time = 240.")
        try:
            self._executor.update_parameters(**defaults | plan.slurm)
        except (ValueError, AssertionError) as error:
            raise CicbenchError(f"{self._place}: {error}") from error

    def __call__(self, files: Sequence[Path]) -> Generator[tuple[Path, Path]]:
        """Yield each job's file and its log, as it leaves the queue."""
        queued: dict[Path, Any] = {}
        try:
            for file in files:
                queued[file] = self._submit(file)
            started = time.monotonic()
            while queued:
                time.sleep(min(_LONGEST_WAIT, 1 + (time.monotonic() - started) / 20))
                for file in _ended(queued):
                    yield file, queued.pop(file).paths.stderr
        finally:
            if queued:
                subprocess.run(["scancel", *(job.job_id for job in queued.values())], check=False)

    def _submit(self, file: Path) -> Any:
        own = {k: v for k, v in os.environ.items() if k.startswith(_USERS_OWN_VARIABLES)}
        try:
            with submitit.helpers.clean_env():  # the sweep may itself be a job, with other limits
                os.environ.update(own)
                return self._executor.submit(_Resumable(file))
        except submitit.core.utils.FailedJobError as error:
            raise CicbenchError(f"Slurm refused a job: {error} Check {self._place}.") from error


def _ended(queued: dict[Path, Any]) -> list[Path]:
    """submitit asks sacct, which not every cluster has, and then misses a job that was killed."""
    command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        notice(f"squeue failed, and will be asked again: {answer.stderr.strip()}")
        return []
    return [file for file, job in queued.items() if job.job_id not in answer.stdout.split()]
