"""A whole sweep, from wherever it was stopped."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd

from cicbench.errors import CicbenchError, counted
from cicbench.features.image_folders import Folders
from cicbench.io.files import StrPath
from cicbench.io.formats import json_bytes
from cicbench.io.outputs import output_folder, working_folder, write_whole
from cicbench.io.tables import write_csv
from cicbench.notices import notice
from cicbench.reporting.board import KIND, write_board
from cicbench.reporting.scores import read_scores
from cicbench.splits.benchmark import load_benchmark
from cicbench.splits.recipe import load_recipe
from cicbench.sweep.entries import entries_of
from cicbench.sweep.jobs import Job, failure_file
from cicbench.sweep.local import gpus_for, run_locally
from cicbench.sweep.order import Order
from cicbench.sweep.plan import load_plan
from cicbench.sweep.scheduling import jobs_for
from cicbench.sweep.scoring import PlanMetrics
from cicbench.sweep.staleness import check_results
from cicbench.sweep.stopping import exiting_on_sigterm
from cicbench.sweep.summary import summary, tuning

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
) -> pd.DataFrame:
    """Run the jobs of a plan whose results are not yet in `out`, and give summary.csv as a frame.

    `sources`, `images` and `features` replace the plan's. Jobs run in `workers` processes at a
    time, or on Slurm. If any fails, the rest are finished and summarised, and then an error
    names it.
    """
    orders = orders_of(plan, out, sources, images, features)
    folder, gpus = orders[0].folder.parent, gpus_for(orders[0].plan.device)
    runner: Runner = partial(run_locally, workers=max(1, workers), gpus=gpus)
    if slurm:
        from cicbench.sweep.slurm import Slurm  # an extra

        runner = Slurm(orders[0].plan, Path(plan), folder / "jobs")
    with working_folder(out, "a sweep", tolerated="order-*"), exiting_on_sigterm():
        failures = _run_all(orders, runner, folder / "jobs")
        table = _summarise(orders, folder)
    if failures:
        raise CicbenchError(
            f"{counted(len(failures), 'job')} failed:{''.join(failures)}\nThe rest are in {out}. "
            "Run the same command again to retry."
        )
    return table


def orders_of(
    path: StrPath,
    out: StrPath,
    sources: Sequence[StrPath] = (),
    images: Folders | None = None,
    features: StrPath | None = None,
) -> list[Order]:
    path = Path(path)
    plan = load_plan(path, {"sources": sources, "images": images, "features": features})
    recipe = load_benchmark(plan.bench).recipe if plan.bench else load_recipe(plan.recipe)
    entries = entries_of(plan, recipe.preset, path)
    recipes = [recipe.variant(order, f"{path}, orders") for order in plan.orders] or [recipe]
    metrics = PlanMetrics(plan, path)
    return [
        Order(plan, entries, each, Path(os.path.realpath(out), f"order-{number}"), metrics)
        for number, each in enumerate(recipes, start=1)
    ]


def listed_jobs(orders: Sequence[Order]) -> list[list[object]]:
    """Give each trial's order and state, for --dry-run. This needs no data, and writes nothing."""
    check_results(orders)
    rows: list[list[object]] = []
    for order in orders:
        name = order.folder.name
        notice(f"The tasks of {name} are {', '.join(order.recipe.task_names)}.")
        rows += [
            [name, it, "done" if order.result(it).exists() else "to do"] for it in order.trials()
        ]
        rows += [
            [name, f"{entry.name} (the best on val), seed {seed}, on test", "after tuning"]
            for entry in order.entries
            if order.pick(entry) is None
            for seed in entry.seeds
        ]
    return rows


def _run_all(orders: Sequence[Order], runner: Runner, folder: Path) -> list[str]:
    check_results(orders)
    unfinished = [order for order in orders if order.todo()]
    if unfinished:
        orders[0].metrics.check()
    for order in unfinished:
        order.make_bench()
        order.features.check()
    extractions = {job.name: job for order in unfinished if (job := order.features.job)}
    failures = _run(extractions.values(), "to encode the images", runner, folder)
    ready = [order for order in unfinished if not (job := order.features.job) or job.is_done]
    check_results(ready)  # now also against the benchmarks and features that were just made
    tried: set[Path] = set()
    for purpose in ("to train and score", "to score the best settings on test"):
        jobs = []
        for order in ready:
            trials = [trial for trial in order.todo() if order.result(trial) not in tried]
            tried.update(map(order.result, trials))
            jobs += jobs_for(order, trials)
        failures += _run(jobs, purpose, runner, folder)
    return failures


def _run(jobs: Iterable[Job], purpose: str, runner: Runner, folder: Path) -> list[str]:
    files = {folder / f"{job.name}.json": job for job in jobs if not job.is_done}
    if not files:
        return []
    folder.mkdir(exist_ok=True)
    for file, job in files.items():
        write_whole(file, json_bytes(job))
        failure_file(file).unlink(missing_ok=True)
    notice(f"Running {counted(len(files), 'job')} {purpose}, with logs in {folder}.")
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


def _summarise(orders: Sequence[Order], folder: Path) -> pd.DataFrame:
    check_results(orders)
    boards = {}
    for order in orders:
        results = [order.result(trial) for trial in order.trials() if trial.split == "test"]
        if results := [result for result in results if result.exists()]:
            boards[order.folder.name] = read_scores(results).ranked("bleu4")
            with output_folder(order.folder / "board", KIND, force=True) as partial_board:
                write_board(boards[order.folder.name], partial_board)
    table = summary(boards, len(orders), orders[0].plan.baseline)
    for name, frame in (("summary", table), ("tuning", tuning(orders))):
        path = folder / f"{name}.csv"
        path.unlink(missing_ok=True) if frame.empty else write_csv(frame, path)
    return table
