"""Trials to jobs."""

from collections.abc import Iterable
from pathlib import Path

from cicbench.sweep.entries import Trial
from cicbench.sweep.jobs import Job, Step
from cicbench.sweep.methods import Program, Training
from cicbench.sweep.order import Order


def jobs_for(order: Order, trials: Iterable[Trial]) -> list[Job]:
    """Give one job for each submission, which makes it and then does every evaluation of it."""
    by_submission: dict[Path, list[Trial]] = {}
    for trial in trials:
        by_submission.setdefault(order.submission(trial), []).append(trial)
    return [_job(order, folder, sharing) for folder, sharing in by_submission.items()]


def _job(order: Order, submission: Path, trials: list[Trial]) -> Job:
    plan, inputs = order.plan, order.inputs(trials[0])
    steps = trials[0].candidate.method.steps(submission, inputs)
    for trial in trials:
        arguments = {
            "bench": inputs.bench,
            "features": inputs.features or None,
            "name": trial.entry.name,
            "split": trial.split,
            **order.metrics.arguments(trial.split),
            "task_identity": trial.entry.task_identity,
            "trust_code": True,  # the plan itself names the code
            "device": plan.device,
            **trial.candidate.method.to_evaluate(submission),
        }
        if not isinstance(trial.candidate.method, Training):
            del arguments["features"]
        if isinstance(trial.candidate.method, Program):
            del arguments["device"]
        steps.append(Step("evaluate", str(order.result(trial)), arguments))
    title = f"{order.folder.name}: {'; '.join(map(str, trials))}"
    return Job(f"{order.folder.name}-{submission.name}", title, plan.threads, steps)
