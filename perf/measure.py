"""Timing and peak memory, each measurement in a process of its own."""

import contextlib
import io
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Prepare = Callable[..., Callable[[], object]]
"""Does the imports and the set-up, and gives the work to time."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return time.perf_counter() - start


def compare(name: str, ours: Prepare, peer: Prepare, *arguments: Any, rounds: int = 3) -> None:
    """Each side's best of some rounds. They take turns, so that a busy spell hits both."""
    costs = [[isolated(_cost, side, *arguments) for side in (ours, peer)] for _ in range(rounds)]
    best, peers = (min(side, key=lambda cost: cost.seconds) for side in zip(*costs, strict=True))
    print(f"{name}: {peers.seconds / best.seconds:.1f}x (ours {best}; peer {peers})", flush=True)


def whole_command(name: str, *arguments: object) -> Cost:
    """From start to exit, with imports."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "cicbench", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed")
    cost = Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)
    print(f"{name}: {cost}", flush=True)
    return cost


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _cost(prepare: Prepare, *arguments: Any) -> Cost:
    taken = seconds(prepare(*arguments))
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Cost(taken, int(peak) * 1024 / 1e9)
