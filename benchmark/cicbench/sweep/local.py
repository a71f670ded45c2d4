"""Jobs as processes on this machine."""

import os
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

import torch

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_STOP = 10


def gpus_for(device: str) -> list[str]:
    """Give the GPUs that workers share out, by their names in CUDA_VISIBLE_DEVICES."""
    count = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


def run_locally(
    files: Sequence[Path], workers: int, gpus: Sequence[str] = ()
) -> Generator[tuple[Path, Path]]:
    """Yield each job's file and its log, as it ends. A job gets the GPU with the fewest jobs."""
    waiting = list(files)
    running: dict[Path, subprocess.Popen[bytes]] = {}
    gpu_of: dict[Path, str | None] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                file, busy = waiting.pop(0), [gpu_of[other] for other in running]
                gpu_of[file] = min(gpus, key=busy.count, default=None)
                running[file] = _start(file, gpu_of[file])
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for file in [file for file, process in running.items() if process.poll() is not None]:
                del running[file]
                yield file, file.with_suffix(".log")
    finally:
        for process in running.values():
            process.terminate()  # not killed, so that it can end a program that it runs
        for process in running.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
            process.kill()


def _start(file: Path, gpu: str | None) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "cicbench.sweep.jobs", str(file)]
    environment = os.environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
    # A job starts again to resume, or to score the tuned setting on test, so its log is added to.
    with file.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
