"""A whole sweep, from wherever it was stopped."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd

from cicbench.errors import CicbenchError, counted
from cicbench.features.image_folders import Folders
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.splits.benchmark import load_benchmark
from cicbench.splits.recipe import load_recipe
from cicbench.storage.formats import json_bytes
from cicbench.storage.outputs import working_folder, write_whole
from cicbench.sweep.data import ImageFiles, OrderBench
from cicbench.sweep.entries import entries_of
from cicbench.sweep.jobs import (
    Job,
    check_none_is_running,
    exiting_on_sigterm,
    failure_file,
    gpus_for,
    run_locally,
)
from cicbench.sweep.order import Order
from cicbench.sweep.plan import PlanMetrics, check_paths, load_plan, refuse_ignored_keys
from cicbench.sweep.stale import Stale, described, find_stale, refusal, set_aside
from cicbench.sweep.summary import summarise

Runner = Callable[[Sequence[Path]], Generator[tuple[Path, Path]]]
"""Runs jobs' files, and yields each with its log as it ends. Closing it stops the rest."""


def run_sweep(
    plan: StrPath,
    out: StrPath,
    *,
    sources: Sequence[StrPath] = (),
    images: Folders | None = None,
    features: StrPath | None = None,
    workers: int = 1,
    slurm: bool = False,
    redo_stale: bool = False,
) -> pd.DataFrame:
    """Run the jobs of a plan whose results are not yet in `out`, and give summary.csv as a frame.

    `sources`, `images` and `features` replace the plan's. Jobs run in `workers` processes at a
    time, or on Slurm. If any fails, the rest are finished and summarised, and then an error
    names it. Earlier work that is no longer what the plan would make is an error too, unless
    `redo_stale` sets it aside and does it again.
    """
    if slurm and workers != 1:
        raise CicbenchError("Leave out `workers`, which would do nothing on Slurm.")
    sweep = Sweep(plan, out, sources, images, features)
    runner: Runner
    if slurm:
        from cicbench.sweep.slurm import Slurm  # an extra

        runner = Slurm(sweep.plan, Path(plan), sweep.folder / "jobs")
    else:
        runner = partial(run_locally, workers=max(1, workers), gpus=gpus_for(sweep.plan.device))
    with working_folder(out, "a sweep", tolerated="order-*"), exiting_on_sigterm():
        failures = sweep.run(runner, redo_stale)
        table = summarise(sweep.orders, sweep.folder)
    if failures:
        raise CicbenchError(
            f"{counted(len(failures), 'job')} failed:{''.join(failures)}\nThe rest are in {out}. "
            "Run the same command again to retry."
        )
    return table


class Sweep:
    """A plan that has been checked, and the folder in which it is worked on."""

    def __init__(
        self,
        path: StrPath,
        out: StrPath,
        sources: Sequence[StrPath] = (),
        images: Folders | None = None,
        features: StrPath | None = None,
    ):
        self._path, self.folder = Path(path), Path(os.path.realpath(out))
        overrides = {"sources": sources, "images": images, "features": features}
        self.plan = plan = load_plan(self._path, overrides)
        if self.folder.exists():
            check_paths(overrides)
        recipe = load_benchmark(plan.bench).recipe if plan.bench else load_recipe(plan.recipe)
        recipes = [recipe.variant(order, f"{path}, orders") for order in plan.orders] or [recipe]
        folders = [plan.images] if isinstance(plan.images, str) else plan.images
        files = ImageFiles(list(filter(None, folders)))
        self._benches = {
            folder: OrderBench(plan, each, Path(plan.bench or folder / "bench"), files)
            for number, each in enumerate(recipes, start=1)
            for folder in [self.folder / f"order-{number}"]
        }
        self._preset = recipe.preset
        self._tried: set[Path] = set()
        self._look_again()
        self.orders[0].features.check_description()
        refuse_ignored_keys(self._path, plan, overrides, self.orders[0].metrics)

    def listed_jobs(self, redo_stale: bool) -> list[list[object]]:
        """Give each trial's order and state, for --dry-run. It writes nothing."""
        if stale := find_stale(self.orders):
            if not redo_stale:
                raise refusal(stale)
            notice(f"{described(stale)}\nThat work would be set aside.")
        rows: list[list[object]] = []
        for order in self.orders:
            name = order.folder.name
            notice(f"The tasks of {name} are {', '.join(order.bench.recipe.task_names)}.")
            for trial in order.trials():
                to_do = "stale, to do again" if order.result(trial) else "to do"
                rows.append([name, trial, "done" if order.is_done(trial) else to_do])
            rows += [
                [name, f"{entry.name} (the best on val), seed {seed}, on test", "after tuning"]
                for entry in order.entries
                if order.pick(entry) is None
                for seed in entry.seeds
            ]
        return rows

    def run(self, runner: Runner, redo_stale: bool) -> list[str]:
        """Run jobs in rounds until none is left, and give a line on each that failed.

        Each round starts from the files as they are then, so an edit in between is noticed.
        """
        check_none_is_running(self.folder / "jobs")
        failures: list[str] = []
        while True:
            self._look_again()
            unfinished = [order for order in self.orders if order.todo()]
            if stale := find_stale(self.orders):
                self._set_aside(stale, redo_stale)
            elif unsplit := [
                order.bench for order in unfinished if not order.bench.folder.exists()
            ]:
                self.orders[0].metrics.check()
                for bench in unsplit:
                    bench.make()
            elif jobs := self._encoding_jobs(unfinished) or self._scoring_jobs(unfinished):
                self._tried.update(Path(step.out) for job in jobs for step in job.steps)
                failures += _run(jobs, runner, self.folder / "jobs")
            else:
                return failures

    def _set_aside(self, stale: Stale, redo_stale: bool) -> None:
        if not redo_stale:
            raise refusal(stale)
        if self._tried.intersection(path for path, changed in stale.items() if changed):
            raise CicbenchError(
                f"{described(stale)}\nThat changed while the sweep ran. Run it again."
            )
        set_aside(stale, self.folder)
        for order in self.orders:
            if order.bench.differences:
                order.bench.make()

    def _look_again(self) -> None:
        entries = entries_of(self.plan, self._preset, self._path)
        metrics = PlanMetrics(self.plan, self._path)
        self.orders = [
            Order(self.plan, entries, metrics, bench, folder)
            for folder, bench in self._benches.items()
        ]

    def _encoding_jobs(self, orders: list[Order]) -> list[Job]:
        if orders and not self._tried:
            orders[0].metrics.check()
            for order in orders:
                order.features.check()
        jobs = {order.features.folder: order.features.job for order in orders}
        return [job for out, job in jobs.items() if job and not (job.is_done or out in self._tried)]

    def _scoring_jobs(self, orders: list[Order]) -> list[Job]:
        return [
            job
            for order in orders
            if order.features.job is None or order.features.job.is_done
            for job in order.jobs(t for t in order.todo() if order.places(t)[1] not in self._tried)
        ]


def _run(jobs: Iterable[Job], runner: Runner, folder: Path) -> list[str]:
    files = {folder / f"{job.name}.json": job for job in jobs}
    folder.mkdir(exist_ok=True)
    for file, job in files.items():
        write_whole(file, json_bytes(job))
        failure_file(file).unlink(missing_ok=True)
    notice(f"Running {counted(len(files), 'job')}, with logs in {folder}.")
    failures = []
    with closing(runner(list(files))) as ended:
        for count, (file, log) in enumerate(ended, start=1):
            job = files[file]
            notice(f"{count}/{len(files)} {'done' if job.is_done else 'FAILED'}: {job.title}")
            if not job.is_done:
                failed = failure_file(file)
                reason = failed.read_text("utf-8") if failed.exists() else "It was stopped."
                failures.append(f"\n- {job.title}: {reason} ({log})")
    return failures
