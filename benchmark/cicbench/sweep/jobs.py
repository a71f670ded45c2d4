"""A job is the work of one process. It is kept as a file, which any runner can start again."""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from cicbench.errors import CicbenchError
from cicbench.parsing import read_json
from cicbench.storage.outputs import locked, write_whole

_SECONDS_TO_STOP = 10


class Step(msgspec.Struct, frozen=True):
    """A call of a function, which is skipped if its output exists."""

    function: str
    """As `module:name`, so that a job imports only what it needs."""
    out: str
    arguments: dict[str, Any]


class Job(msgspec.Struct, frozen=True):
    name: str
    """A slug, for its file and its log."""
    title: str
    threads: int
    steps: list[Step]

    @property
    def is_done(self) -> bool:
        return all(Path(step.out).exists() for step in self.steps)


def failure_file(job_file: Path) -> Path:
    """A failed job leaves its reason here, since a scheduler adds its own lines to the log."""
    return job_file.with_suffix(".failed")


def work(path: Path) -> None:
    """Do the job in a file. If it fails, the process exits non-zero, which Slurm shows."""
    try:
        with locked(path), exiting_on_sigterm():
            job = read_json(path, Job)
            os.environ["OMP_NUM_THREADS"] = str(job.threads)
            if not job.steps[0].function.endswith("run_program"):  # which need not wait for torch
                import torch

                torch.set_num_threads(job.threads)
            for step in job.steps:
                if not Path(step.out).exists():
                    pkgutil.resolve_name(step.function)(out=step.out, **step.arguments)
    except (CicbenchError, OSError) as error:
        write_whole(failure_file(path), str(error).encode())
        sys.exit(str(error))
    except Exception as error:
        write_whole(failure_file(path), f"{type(error).__name__}: {error}".encode())
        raise


def gpus_for(device: str) -> list[str]:
    """List the GPUs that workers share out, by their names in CUDA_VISIBLE_DEVICES."""
    import torch

    count = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


def run_locally(
    files: Sequence[Path], workers: int, gpus: Sequence[str] = ()
) -> Generator[tuple[Path, Path]]:
    """Run jobs as processes on this machine, and yield each job's file and its log as it ends."""
    waiting = list(files)
    running: dict[int, tuple[Path, subprocess.Popen[bytes]]] = {}
    try:
        while waiting or running:
            for worker in range(workers):
                if waiting and worker not in running:
                    gpu = {"CUDA_VISIBLE_DEVICES": gpus[worker % len(gpus)]} if gpus else {}
                    running[worker] = waiting[0], _start(waiting.pop(0), gpu)
            time.sleep(0.05)  # on Windows, Ctrl-C interrupts a sleep, but not a wait for a process
            for worker, (file, process) in list(running.items()):
                if process.poll() is not None:
                    del running[worker]
                    yield file, file.with_suffix(".log")
    finally:
        for _, process in running.values():
            stop(process)


def _start(file: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "cicbench.sweep.jobs", str(file)]
    # A job starts again to resume, or to score the tuned setting on test, so its log is added to.
    with file.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | variables
        )


def stop(process: subprocess.Popen[bytes], has_own_session: bool = False) -> None:
    """End a process, and all the processes that it has started."""
    if sys.platform == "win32":  # where a process is given no chance to clean up
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    elif has_own_session:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    else:
        process.terminate()  # a job then stops its program
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_STOP)
    process.kill()


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Let SIGTERM run `finally` blocks, as Ctrl-C does. A caller's own handler is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if __name__ == "__main__":
    work(Path(sys.argv[1]))
