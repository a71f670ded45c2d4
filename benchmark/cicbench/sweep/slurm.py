"""Jobs on Slurm, through submitit."""

import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, missing_extra
from cicbench.notices import notice
from cicbench.parsing import convert
from cicbench.sweep.jobs import work
from cicbench.sweep.plan import Plan

try:
    import submitit
except ImportError as error:
    raise missing_extra("--slurm", "slurm") from error

_MOST_RESTARTS = 20
_LONGEST_WAIT = 30.0
_CORES_TO_FEED_A_GPU = 4  # they decode images; a cluster may refuse many more for one GPU
_USERS_OWN_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")
_ENDED = {"COMPLETED", "FAILED", "CANCELLED", "DEADLINE", "OUT_OF_MEMORY"}
_INTERRUPTED = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT"}
"""A job ends in these states if neither its cluster nor submitit has requeued it."""


class _Resumable:
    def __call__(self, file: Path) -> None:
        work(file)

    def checkpoint(self, file: Path) -> submitit.helpers.DelayedSubmission:
        """Ask to be requeued when pre-empted or out of time. Each step resumes from its files."""
        return submitit.helpers.DelayedSubmission(self, file)


class Slurm:
    def __init__(self, plan: Plan):
        if not (shutil.which("srun") and shutil.which("squeue")):
            raise CicbenchError("Slurm's commands are not on the PATH. Run this on a login node.")
        self._plan, self._place, logs = plan, f"{plan.path}, slurm", plan.out / "jobs"
        self._executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_RESTARTS)
        defaults = {"job_name": "cicbench", "time": 240}
        if not isinstance(plan.slurm.get("time", 0), int):  # text would fail only at a requeue
            raise CicbenchError(f"{self._place}: give `time` in minutes, such as time = 240.")
        extra = convert(plan.slurm.get("additional_parameters", {}), dict[str, Any], self._place)
        if not {"no-requeue", "no_requeue"}.intersection(extra):
            extra = {"requeue": True} | extra  # a cluster's default may be not to
        try:
            self._executor.update_parameters(
                **defaults | plan.slurm | {"additional_parameters": extra}
            )
        except (ValueError, AssertionError) as error:
            raise CicbenchError(f"{self._place}: {error}") from error
        self._asked = {key.replace("-", "_") for key in plan.slurm | extra}
        # Slurm lets a variable overrule the job's script.
        self._clusters = os.environ.get("SBATCH_CLUSTERS") or extra.get("clusters")
        self._most_restarts = _MOST_RESTARTS if extra.get("requeue") else 0
        submitted = {file.name.partition("_")[0] for file in logs.glob("*_submitted.pkl")}
        if (states := self._states() if submitted else {}) is None:
            raise CicbenchError(
                f"Slurm cannot say whether jobs of an earlier sweep in {plan.out} are still in "
                "its queue. Try again later."
            )
        if live := [job for job in sorted(submitted) if _is_live(states.get(job))]:
            raise CicbenchError(
                f"Jobs of an earlier sweep in {plan.out} are still in Slurm's queue. Wait for "
                f"them, or run: scancel {' '.join(live)}"
            )

    def __call__(self, files: Sequence[Path]) -> Generator[tuple[Path, Path]]:
        """Yield each job's file and its log, as it leaves the queue."""
        queued: dict[Path, Any] = {}
        restarts = Counter[Path]()
        try:
            for file in files:
                queued[file] = self._submit(file)
            started = time.monotonic()
            while queued:
                time.sleep(min(_LONGEST_WAIT, 1 + (time.monotonic() - started) / 20))
                if (states := self._states()) is None:
                    continue
                for file, job in list(queued.items()):
                    state = states.get(job.job_id)
                    if state in _INTERRUPTED and restarts[file] < self._most_restarts:
                        notice(f"Slurm ended job {job.job_id} as {state}. Submitting it again.")
                        restarts[file] += 1
                        queued[file] = self._submit(file)
                    elif not _is_live(state):
                        yield file, queued.pop(file).paths.stderr
        finally:
            if queued:
                self._ask("scancel", *(job.job_id for job in queued.values()))

    def _submit(self, file: Path) -> Any:
        if not self._asked & {"cpus_per_task", "cpus_per_gpu"}:
            has_gpu = any(key == "gres" or "gpus" in key for key in self._asked)
            least = _CORES_TO_FEED_A_GPU if has_gpu and file.name.startswith("features-") else 1
            self._executor.update_parameters(cpus_per_task=max(least, self._plan.threads))
        own = {k: v for k, v in os.environ.items() if k.startswith(_USERS_OWN_VARIABLES)}
        try:
            with submitit.helpers.clean_env():  # the sweep may itself be a job, with other limits
                os.environ.update(own)
                return self._executor.submit(_Resumable(), file)
        except submitit.core.utils.FailedJobError as error:
            raise CicbenchError(f"Slurm refused a job: {error} Check {self._place}.") from error

    def _states(self) -> dict[str, str] | None:
        """Return the state of each job that Slurm remembers, or None if it cannot say.

        submitit would ask sacct, which not every cluster has, and then miss a job that was killed.
        """
        answer = self._ask("squeue", "--me", "--all", "--states=all", "--noheader", "-o", "%i %T")
        if answer.returncode:
            notice(f"squeue failed: {answer.stderr.strip()}")
            return None
        lines = (line.strip().partition(" ") for line in answer.stdout.splitlines())
        return {job: state for job, _, state in lines}

    def _ask(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run a command without the user's filters for it, such as SQUEUE_STATES."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith(f"{command.upper()}_")}
        if self._clusters:
            variables["SLURM_CLUSTERS"] = self._clusters
        return subprocess.run(
            [command, *arguments], capture_output=True, text=True, env=variables, check=False
        )


def _is_live(state: str | None) -> bool:
    return state is not None and state not in _ENDED | _INTERRUPTED
