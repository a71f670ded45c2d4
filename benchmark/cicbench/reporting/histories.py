"""What an entry's training recorded, as means over its seeds."""

from collections import defaultdict

import numpy as np

from cicbench.reporting.rows import Row


def validation_curves(row: Row, tasks: list[str]) -> dict[str, dict[float, float]]:
    """Each task's mean over the seeds, by place in the training, where a task is 1 long."""
    if row.first.declaration and row.first.declaration.task_identity is False:
        return {}  # training validates with the task told
    scores = defaultdict(list)
    for seed in row.seeds:
        epochs = [e for e in (seed.history.epochs if seed.history else []) if e.task in tasks]
        last = {epoch.task: max(1, epoch.epoch) for epoch in epochs}
        for epoch in epochs:
            place = tasks.index(epoch.task) + epoch.epoch / last[epoch.task]
            for task, score in epoch.val_bleu4_by_task.items():
                scores[task, place].append(score)
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for (task, place), found in sorted(scores.items()):
        if len(found) == len(row.seeds):
            curves[task][place] = float(np.mean(found))
    return curves


def unit_shares(row: Row) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """By layer and task, each seed's per cent of units that are new, and that are used."""
    shares: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for seed in row.seeds:
        for units in seed.history.units if seed.history else []:
            per_cent = 100 / max(1, units.total)
            shares[units.layer][units.task].append((units.new * per_cent, units.used * per_cent))
    return shares
