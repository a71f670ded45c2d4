"""Timing and peak memory, each measurement in a process of its own."""

import contextlib
import io
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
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
    print_ratio(name, best, peers)


def compare_programs(programs: Mapping[str, Sequence[object]], peer: Sequence[object]) -> None:
    """As `compare`, but from start to exit. Each program is a list of arguments for Python."""
    rounds = [[program_cost(each) for each in (*programs.values(), peer)] for _ in range(5)]
    *ours, peers = (min(side, key=lambda cost: cost.seconds) for side in zip(*rounds, strict=True))
    for name, best in zip(programs, ours, strict=True):
        print_ratio(name, best, peers)


def whole_command(name: str, *arguments: object) -> Cost:
    """From start to exit, with imports."""
    cost = program_cost(["-m", "cicbench", *arguments])
    print(f"{name}: {cost}", flush=True)
    return cost


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _cost(prepare: Prepare, *arguments: Any) -> Cost:
    taken = seconds(prepare(*arguments))
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Cost(taken, int(peak) * 1024 / 1e9)


def program_cost(arguments: Sequence[object], cpu: bool = False, /, **variables: str) -> Cost:
    """With `cpu`, the seconds are those of user and system time, and not of the clock."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    taken = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - start
    return Cost(taken, usage.ru_maxrss * 1024 / 1e9)


def print_ratio(name: str, ours: Cost, peer: Cost) -> None:
    print(f"{name}: {peer.seconds / ours.seconds:.2f}x (ours {ours}; peer {peer})", flush=True)
