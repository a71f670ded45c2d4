"""Work that is no longer what the plan would make: finding it, and setting it aside."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from cicbench.errors import CicbenchError, some
from cicbench.notices import notice
from cicbench.storage.outputs import SET_ASIDE, locked
from cicbench.sweep.entries import Trial
from cicbench.sweep.order import Order

Stale = dict[Path, str]
"""What has changed, for each stale folder. It is "" for one that only follows from another."""
_MOST_LISTED = 20


def find_stale(orders: Sequence[Order]) -> Stale:
    """Give the stale work, each piece before what was made from it."""
    stale: Stale = {}
    for order in orders:
        if not (order.folder.exists() or any(order.folder.parent.glob("features-*"))):
            continue
        own = dict(_stale_data(order)) | dict(_stale_results(order))
        stale |= own | {path: "" for path in _following(order, own) if path not in own}
    tables = [orders[0].folder.parent / name for name in ("summary.csv", "tuning.csv")]
    return stale | {path: "" for path in tables if stale and path.exists()}


def described(stale: Stale, most: int | None = None) -> str:
    lines = [
        f"{path} differs from what the plan now asks for, in {changed}."
        for path, changed in stale.items()
        if changed
    ]
    if most and len(lines) > most:
        lines[most:] = [f"So do {len(lines) - most} more."]
    if following := [path for path, changed in stale.items() if not changed]:
        lines.append(
            f"What goes with that work is stale too: {some(following, most or len(stale))}."
        )
    return "\n".join(lines)


def refusal(stale: Stale) -> CicbenchError:
    return CicbenchError(
        f"{described(stale, _MOST_LISTED)}\nGive --redo-stale (redo_stale=True in Python) to set "
        "that work aside and do it again. To keep it, put back what has changed, give the entry "
        "another name, or choose another --out. To add only a metric, you can also run `cicbench "
        "evaluate BENCH RESULT --metric NAME --out RESULT --force`."
    )


def set_aside(stale: Stale, folder: Path) -> None:
    """Move stale work into a new folder below the sweep's, in which it keeps its path."""
    aside = next(path for n in count(1) if not (path := folder / SET_ASIDE / str(n)).exists())
    notice(f"{described(stale)}\nSetting that work aside in {aside}.")
    # What was made from a piece moves first, so that a stop midway leaves none of it unnoticed.
    for path in reversed(stale):
        target = aside / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        with locked(path):
            path.rename(target)


def _stale_data(order: Order) -> Iterator[tuple[Path, str]]:
    for data in (order.bench, order.features):
        if data.differences and data.folder:
            yield data.folder, some(data.differences)


def _stale_results(order: Order) -> Iterator[tuple[Path, str]]:
    alternatives = [[trial] for trial in order.trials()]
    # Until tuning has picked a setting, a test result may be of any of those that are tried.
    alternatives += [
        [Trial(entry, candidate, seed, "test") for candidate in entry.candidates]
        for entry in order.entries
        if order.pick(entry) is None
        for seed in entry.seeds
    ]
    for trials in alternatives:
        folder = order.result(trials[0])
        if folder and (keys := min((order.differences(it, folder) for it in trials), key=len)):
            yield folder, some(keys)


def _following(order: Order, stale: Stale) -> Iterator[Path]:
    """Yield the work on stale data, the runs behind stale results, and the board."""
    if not stale:
        return
    trials = [
        Trial(entry, candidate, seed, split)
        for entry in order.entries
        for candidate in entry.candidates
        for seed in entry.seeds
        for split in ("val", "test")
    ]
    needed = {found for it in trials for found in (order.submission(it), order.result(it))}
    results = [order.work[path] for path in stale if path in order.work]
    new_data = [data.spec for data in (order.bench, order.features) if data.differences]
    on_evaluating = ("name", "task_identity", "decoding", "split")
    for folder, spec in order.work.items():
        is_behind = folder.parent.name != "results" and any(
            not spec.without(*on_evaluating).differences(each) for each in results
        )
        is_on_stale_data = any(each.differences(spec) for each in new_data)
        if folder not in needed and (is_behind or is_on_stale_data):
            yield folder
    yield from order.folder.glob("board")
