"""A RESULT is never made twice, so one that exists must be what the plan would make now."""

from collections.abc import Iterator, Sequence

from cicbench.errors import CicbenchError, some
from cicbench.scoring.result import Record, read_record
from cicbench.sweep.entries import Trial
from cicbench.sweep.order import Order


def check_results(orders: Sequence[Order]) -> None:
    """Raise one error that names the stale results."""
    if stale := [problem for order in orders for problem in _stale_results(order)]:
        more = f"So do {len(stale) - 5} more.\n" * (len(stale) > 5)
        raise CicbenchError(
            "".join(f"{problem}\n" for problem in stale[:5])
            + f"{more}Move such results away, give the entry another name, or choose another "
            "--out. To add only a metric, run `cicbench evaluate BENCH RESULT --metric NAME --out "
            "RESULT --force`."
        )


def _stale_results(order: Order) -> Iterator[str]:
    alternatives = [[trial] for trial in order.trials()]
    # Until tuning has picked a setting, a test result may be of any of those that are tried.
    alternatives += [
        [Trial(entry, candidate, seed, "test") for candidate in entry.candidates]
        for entry in order.entries
        if order.pick(entry) is None
        for seed in entry.seeds
    ]
    for trials in alternatives:
        if (folder := order.result(trials[0])).exists():
            record = read_record(folder)
            if keys := min((_differences(order, trial, record) for trial in trials), key=len):
                yield f"{folder} differs from what the plan now asks for, in {some(keys)}."


def _differences(order: Order, trial: Trial, record: Record) -> list[str]:
    found, method = record.declaration, trial.candidate.method
    if found is None:
        return ["having no declaration"]
    is_built = order.bench_folder.exists()
    same = {
        "benchmark": not is_built or record.fingerprint == order.bench.fingerprint,
        "tasks": record.tasks == order.recipe.task_names,
        "name": record.name == trial.entry.name,
        "seed": found.seed == method.expected(order.inputs(trial)).seed,
        "split": record.split == trial.split,
        "task_identity": found.task_identity == trial.entry.task_identity
        or (trial.entry.task_identity and not found.is_of_a_run),
    }
    keys = [key for key, is_same in same.items() if not is_same]
    keys += [f"the metric {key}" for key in order.metrics.lacking(record)]
    keys += order.features.differences(found) if method.reads else []
    return keys + method.differences(found, order.inputs(trial))
