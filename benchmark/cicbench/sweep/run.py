"""A whole sweep, from wherever it was stopped."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from cicbench.errors import CicbenchError, counted, some
from cicbench.features.image_folders import Folders, file_digest
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.scoring.declaration import amend
from cicbench.storage.formats import json_bytes
from cicbench.storage.outputs import SET_ASIDE, locked, working_folder, write_whole
from cicbench.storage.run_spec import RunSpec
from cicbench.sweep.data import OrderBench
from cicbench.sweep.entries import entries_of
from cicbench.sweep.jobs import Job, exiting_on_sigterm, failure_file, gpus_for, run_locally
from cicbench.sweep.order import Order
from cicbench.sweep.plan import load_plan
from cicbench.sweep.summary import summarise

Stale = dict[Path, list[str]]
"""What has changed, for each folder of stale work."""
_MOST_LISTED = 20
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
    allow_changed_code: bool = False,
) -> pd.DataFrame:
    """Run the jobs of a plan whose results are not yet in `out`, and return summary.csv as a frame.

    `sources`, `images` and `features` replace the plan's. Jobs run in `workers` processes at a
    time, or on Slurm. If any fails, the rest are finished and summarised, and then an error
    names it. Earlier work that is no longer what the plan would make is an error too, unless
    `redo_stale` sets it aside and does it again. `allow_changed_code` instead keeps the work whose
    code has been edited, and records in it that the edit changes no result.
    """
    overrides = {"sources": sources, "images": images, "features": features}
    sweep = Sweep(plan, out, redo_stale, allow_changed_code, **overrides)
    runner: Runner
    if slurm:
        from cicbench.sweep.slurm import Slurm  # an extra

        runner = Slurm(sweep.plan)
    else:
        runner = partial(run_locally, workers=max(1, workers), gpus=gpus_for(sweep.plan.device))
    with working_folder(out, "a sweep", tolerated="order-*"), exiting_on_sigterm():
        failures = sweep.run(runner)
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
        redo_stale: bool = False,
        allow_changed_code: bool = False,
        **overrides: Any,
    ):
        self._redo_stale, self._allow_changed_code = redo_stale, allow_changed_code
        self.folder, digest = Path(out).resolve(), cache(file_digest)
        self.plan = plan = load_plan(Path(path), self.folder, **overrides)
        self._benches = {
            folder: OrderBench(plan, recipe, Path(plan.bench or folder / "bench"), digest)
            for number, recipe in enumerate(plan.recipes, start=1)
            for folder in [self.folder / f"order-{number}"]
        }
        self._tried: set[Path] = set()
        self._refresh()
        self.orders[0].features.check_description()

    def listed_jobs(self) -> list[list[object]]:
        """Return each trial's order and state, for --dry-run. It writes nothing."""
        self._keep_edited()
        if stale := self._stale():
            notice(f"{_described(stale)}\nThat work would be set aside.")
        rows: list[list[object]] = []
        for order in self.orders:
            name = order.folder.name
            notice(f"The tasks of {name} are {', '.join(order.bench.recipe.task_names)}.")
            for trial in order.trials():
                to_do = "stale, to do again" if order.has_result(trial) else "to do"
                rows.append([name, trial, "done" if order.is_done(trial) else to_do])
            rows += [
                [name, f"{entry.name} (the best on val), seed {seed}, on test", "after tuning"]
                for entry in order.entries
                if order.pick(entry) is None
                for seed in entry.seeds
            ]
        return rows

    def run(self, runner: Runner) -> list[str]:
        """Run jobs in rounds until none is left, and return a line on each that failed.

        Each round starts from the files as they are then, so an edit in between is noticed.
        """
        for job_file in self.folder.glob("jobs/*.json"):
            with locked(job_file):  # the jobs of a sweep that was killed may still be running
                pass
        write_whole(self.plan.preset_copy, self.plan.preset.read_bytes())
        self._keep_only_planned_results()
        self._refresh()
        for folder, spec in self._keep_edited().items():
            amend(folder, allowed_changes=spec.allowed_changes)
        failures: list[str] = []
        while True:
            self._refresh()
            if stale := self._stale():
                self._set_aside(stale)
            elif jobs := self._next_jobs():
                self._tried.update(Path(step.out) for job in jobs for step in job.steps)
                failures += _run(jobs, runner, self.folder / "jobs")
            else:
                for order in self.orders:
                    order.record_tuning()
                return failures

    def _refresh(self) -> None:
        entries = entries_of(self.plan)
        self.orders: list[Order] = []
        for folder, bench in self._benches.items():
            self.orders.append(Order(folder, bench, entries, next(iter(self.orders), None)))

    def _next_jobs(self) -> list[Job]:
        unfinished = [order for order in self.orders if order.todo()]
        for order in unfinished:
            if not self._tried:
                order.check()
            if not order.bench.folder.exists():
                order.bench.write()
        jobs = {job.name: job for order in unfinished for job in order.jobs(self._tried)}
        return list(jobs.values())  # orders may share the job that makes their features

    def _keep_edited(self) -> dict[Path, RunSpec]:
        """Take the edits as harmless, if the user has declared that, and return the work kept."""
        kept: dict[Path, RunSpec] = {}
        for order in self.orders if self._allow_changed_code else ():
            kept |= order.allow_edits()
        if kept:
            notice(f"Keeping {counted(len(kept), 'folder')} of work from before your edit.")
        return kept

    def _stale(self) -> Stale:
        if not [*self.folder.glob("order-*"), *self.folder.glob("features-*")]:
            return {}
        stale = {path: changes for order in self.orders for path, changes in order.stale().items()}
        if stale and not self._redo_stale:
            raise CicbenchError(
                f"{_described(stale)}\nGive --redo-stale to set that work aside and do it again. "
                "If your edit to the code or its files changes no result, give --allow-changed-code"
                " to keep it. In Python, those are redo_stale=True and allow_changed_code=True."
            )
        return stale

    def _set_aside(self, stale: Stale) -> None:
        if self._tried.intersection(stale):
            raise CicbenchError(
                f"{_described(stale)}\nThat changed while the sweep ran. Run it again."
            )
        aside = next(p for n in count(1) if not (p := self.folder / SET_ASIDE / str(n)).exists())
        notice(f"{_described(stale)}\nSetting that work aside in {aside}.")
        tables = [*self.folder.glob("*.csv"), *self.folder.glob("order-*/board")]
        # Outputs move before their inputs, so that a stop midway leaves no stale output unnoticed.
        _move((p.relative_to(self.folder) for p in [*tables, *reversed(stale)]), self.folder, aside)
        for order in self.orders:
            if order.bench.differences:
                order.bench.write()

    def _keep_only_planned_results(self) -> None:
        """Set other results aside until they are planned again, so that no table has them."""
        aside = self.folder / SET_ASIDE / "not-in-plan"
        planned = {
            Path(order.folder.name, "results", f"{entry.slug}-seed{seed}")
            for order in self.orders
            for entry in order.entries
            for seed in entry.seeds
        }
        present, waiting = (
            {path.relative_to(top) for path in top.glob("order-*/results/*-seed*[0-9]")}
            for top in (self.folder, aside)
        )
        if others := sorted(present - planned):
            notice(f"Moving {some(each.name for each in others)} to {aside}.")
            _move(others, self.folder, aside)
        _move(waiting & (planned - present), aside, self.folder)


def _described(stale: Stale) -> str:
    lines = [
        f"{path} differs from what the plan now asks for, in {some(changes)}."
        for path, changes in stale.items()
    ]
    rest = len(lines) - _MOST_LISTED
    return "\n".join([*lines[:_MOST_LISTED], f"So do {rest} more."] if rest > 0 else lines)


def _move(paths: Iterable[Path], source: Path, target: Path) -> None:
    """Move files and folders, whose paths are relative to `source`, to `target`."""
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        with locked(source / path):
            (source / path).rename(target / path)


def _run(jobs: Iterable[Job], runner: Runner, folder: Path) -> list[str]:
    files = {folder / f"{job.name}.json": job for job in jobs}
    folder.mkdir(exist_ok=True)
    for file, job in files.items():
        write_whole(file, json_bytes(job))
        failure_file(file).unlink(missing_ok=True)
    notice(f"Running {counted(len(files), 'job')}, with logs in {folder}.")
    failures = []
    with closing(runner(list(files))) as ended:
        for number, (file, log) in enumerate(ended, start=1):
            job = files[file]
            notice(f"{number}/{len(files)} {'done' if job.is_done else 'FAILED'}: {job.title}")
            if not job.is_done:
                failed = failure_file(file)
                reason = failed.read_text("utf-8") if failed.exists() else "It was stopped."
                failures.append(f"\n- {job.title}: {reason} ({log})")
    return failures
