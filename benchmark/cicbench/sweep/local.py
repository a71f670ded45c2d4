"""Jobs as processes on this machine."""

import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from pathlib import Path

_SECONDS_BETWEEN_LOOKS = 0.2


def run_locally(files: Sequence[Path], workers: int) -> Generator[tuple[Path, Path]]:
    """Yield each job's file and its log, as it ends."""
    waiting = list(files)
    running: dict[Path, subprocess.Popen[bytes]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                file = waiting.pop(0)
                command = [sys.executable, "-m", "cicbench.sweep.jobs", str(file)]
                with file.with_suffix(".log").open("wb") as log:
                    running[file] = subprocess.Popen(
                        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                    )
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for file in [file for file, process in running.items() if process.poll() is not None]:
                del running[file]
                yield file, file.with_suffix(".log")
    finally:
        for process in running.values():
            process.kill()
            process.wait()
