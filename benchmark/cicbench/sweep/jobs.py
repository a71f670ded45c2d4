"""A job is the work of one process. It is kept as a file, which any runner can start again."""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import msgspec

from cicbench.errors import CicbenchError
from cicbench.parsing import read_json
from cicbench.storage.outputs import locked, write_whole

_SECONDS_TO_STOP = 10
_FUNCTIONS = {  # by name, since the job of an outside program need not wait for torch's import
    "features": "cicbench.features.extract:extract_features",
    "import": "cicbench.features.importing:import_features",
    "train": "cicbench.training.run:train",
    "program": "cicbench.sweep.program:run_program",
    "evaluate": "cicbench.scoring.evaluate:evaluate",
}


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


def failure_file(job_file: Path) -> Path:
    """A failed job leaves its reason here, since a scheduler adds its own lines to the log."""
    return job_file.with_suffix(".failed")


def work(path: Path) -> None:
    """Do the job in a file. If it fails, the process exits non-zero, which Slurm shows."""
    try:
        with locked(path), exiting_on_sigterm():
            _use_threads(job := read_json(path, Job))
            for step in job.steps:
                if not step.is_done:
                    pkgutil.resolve_name(_FUNCTIONS[step.function])(out=step.out, **step.arguments)
    except (CicbenchError, OSError) as error:
        write_whole(failure_file(path), str(error).encode())
        sys.exit(str(error))
    except Exception as error:
        write_whole(failure_file(path), f"{type(error).__name__}: {error}".encode())
        raise


def _use_threads(job: Job) -> None:
    os.environ["OMP_NUM_THREADS"] = str(job.threads)
    if job.steps[0].function != "program":
        import torch

        torch.set_num_threads(job.threads)


def check_none_is_running(folder: Path) -> None:
    """Refuse while a job of an earlier sweep still works, as it does if the sweep was killed."""
    for file in sorted(folder.glob("*.json")):
        try:
            with locked(file):
                pass
        except CicbenchError as error:
            raise CicbenchError(
                f"The job {file} of an earlier sweep is still running. Wait for it or end its "
                f"process, and then run the same command again. {error}"
            ) from None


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
    free = list(islice(cycle([{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}]), workers))
    waiting = list(files)
    running: dict[Future[int], tuple[subprocess.Popen[bytes], Path, dict[str, str]]] = {}
    with ThreadPoolExecutor(workers) as pool:
        try:
            while waiting or running:
                while waiting and free:
                    file, slot = waiting.pop(0), free.pop(0)
                    process = _start(file, slot)
                    running[pool.submit(process.wait)] = process, file, slot
                for ended in wait(running, return_when=FIRST_COMPLETED).done:
                    _, file, slot = running.pop(ended)
                    free.append(slot)
                    yield file, file.with_suffix(".log")
        finally:
            for process, _, _ in running.values():
                process.terminate()  # not killed, so that it can end a program that it runs
            for stuck in wait(running, _SECONDS_TO_STOP).not_done:
                running[stuck][0].kill()


def _start(file: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "cicbench.sweep.jobs", str(file)]
    # A job starts again to resume, or to score the tuned setting on test, so its log is added to.
    with file.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | variables
        )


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
