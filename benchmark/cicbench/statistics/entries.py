"""Which results are runs of one entry, and the track in which that entry stands."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import get_args

from cicbench.errors import CicbenchError
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.result import FLOOR_NAME, Record, Result, record_of
from cicbench.scoring.tracks import (
    IGNORES_IMAGES,
    Placing,
    Track,
    declared_placing,
    ends_with_little_image_use,
    ignores_images,
    never_changes,
    wording,
)
from cicbench.splits.recipe import reordered_name
from cicbench.storage.history import History

TRACK_ORDER = get_args(Track)
TaskOrder = tuple[str, ...]
_SAMPLES_A_TASK = 2
_FOLLOW_THE_ORDER = ("bench", "fingerprint", "features_digest", "parameters", "parameters_per_task")


@dataclass(frozen=True)
class ScoredRun:
    """What is kept of one result. The rest is let go, so that many results fit in memory."""

    origin: str
    """What to call it in a message."""
    index: int
    """Its place in the arrays of `Scores`."""
    record: Record
    history: History | None
    samples: dict[tuple[str, str, str], str]
    """A few captions, by stage, task and image id. Every result gives the same images."""
    digest: bytes
    """Of its captions of the learned tasks, at every stage."""
    is_unchanged: bool
    """Whether it has several stages, and every image has one caption in all of them."""
    identical_seeds: tuple[int | None, ...] = ()
    """The other seeds that gave these very captions."""

    @classmethod
    def of_result(cls, result: Result, origin: str, index: int) -> "ScoredRun":
        captions = result.captions
        images = captions.drop_duplicates(["task", "image_id"]).groupby("task")["image_id"]
        chosen = [key for _, ids in images for key in sorted(ids, key=_digest)[:_SAMPLES_A_TASK]]
        rows = captions[captions["image_id"].isin(chosen)][["stage", "task", "image_id", "text"]]
        samples = {(stage, task, key): text for stage, task, key, text in rows.to_numpy()}
        places = {task: place for place, task in enumerate(result.tasks)}
        stage_at, task_at = (captions[key].astype(str).map(places) for key in ("stage", "task"))
        digest = wording(captions["text"][stage_at >= task_at])
        is_unchanged = never_changes(captions, result.tasks)
        return cls(origin, index, record_of(result), result.history, samples, digest, is_unchanged)

    @property
    def seed(self) -> int | None:
        return self.record.declaration.seed if self.record.declaration else None

    @property
    def order(self) -> TaskOrder:
        """Its tasks, as it learned them."""
        return tuple(self.record.tasks)

    @property
    def sweep(self) -> Path | None:
        """The folder of the sweep whose test result it is."""
        folder = Path(self.origin).absolute()
        return folder.parents[2] if folder.match("order-*/results/*") else None

    @property
    def placing(self) -> Placing:
        """Where it would be ranked, were it not for the rule on image use."""
        placing = Placing(self.record.track, self.record.track_reason)
        return declared_placing(self.record.declaration) if placing == IGNORES_IMAGES else placing


@dataclass(frozen=True, eq=False)
class PooledEntry:
    """One entry, with its runs by task order and by seed. It is a row of every table."""

    name: str
    runs: list[ScoredRun]
    placing: Placing
    track: str
    """The name of its table on a board."""
    declaration: Declaration | None = None
    rank: int | None = None
    is_like_above: bool | None = None
    """Whether it cannot be told from the ranked entry above it."""

    @property
    def is_floor(self) -> bool:
        return self.name == FLOOR_NAME

    @property
    def orders(self) -> list[TaskOrder]:
        return list(dict.fromkeys(run.order for run in self.runs))

    @property
    def seeds(self) -> int:
        """The number of its runs in each order, or in the one that has the fewest."""
        return min(Counter(run.order for run in self.runs).values())

    @property
    def identical_seeds(self) -> int:
        """The most seeds in an order that only repeat the captions of one of its runs."""
        repeats = Counter(run.order for run in self.runs for _ in run.identical_seeds)
        return max(repeats.values(), default=0)

    @property
    def covers(self) -> str:
        """Whose luck its intervals allow for."""
        if len(self.orders) > 1:
            return "images and orders"
        return "images and seeds" if self.seeds > 1 else "images only"

    @property
    def tuned_by_order(self) -> list[str]:
        """The settings for which a sweep picked different values in different orders."""
        pairs = combinations(self.runs, 2)
        return sorted(
            {key.removeprefix("settings.") for pair in pairs for key in _differences(*pair)}
        )

    @property
    def saw_images(self) -> bool | None:
        return self.declaration.pretraining_saw_images if self.declaration else None

    @property
    def has_little_image_use(self) -> bool:
        """Whether it is ranked, but ends with captions that hardly depend on the image."""
        summaries = [run.record.summary for run in self.runs]
        return self.placing.track != "unranked" and ends_with_little_image_use(summaries)


def sort_key(run: ScoredRun) -> tuple[object, ...]:
    """A recipe's own order comes first, and of two copies the one that has more."""
    record = run.record
    is_reordered = record.benchmark == reordered_name(record.benchmark)
    return (
        is_reordered,
        run.order,
        record.name,
        run.seed or 0,
        -len(record.metrics),
        -len(record.whole),
    )


def pool(runs: Iterable[ScoredRun]) -> list[PooledEntry]:
    """Join the runs of each name into one entry, and refuse any that are not of one method."""
    by_name: dict[str, list[ScoredRun]] = {}
    for run in runs:
        if run.record.name == FLOOR_NAME and run.record.source != "floor":
            raise CicbenchError(f"{run.origin} has the floor's name. Give it another --name.")
        by_name.setdefault(run.record.name, []).append(run)
    entries = [_entry(name, own) for name, own in by_name.items()]
    spellings = {track.casefold(): track for track in sorted(entry.track for entry in entries)}
    return [replace(entry, track=spellings[entry.track.casefold()]) for entry in entries]


def _entry(name: str, runs: list[ScoredRun]) -> PooledEntry:
    for one, other in combinations(runs, 2):
        _check_runs_of_one_entry(one, other)
    runs = _distinct(runs)
    # The rule on image use holds for the mean over the runs. The others hold for each run.
    least = max(runs, key=lambda run: TRACK_ORDER.index(run.placing.track))
    summaries = [run.record.summary for run in runs]
    is_blind = least.placing.track != "unranked" and ignores_images(summaries)
    placing = IGNORES_IMAGES if is_blind else least.placing
    declared = least.record.declaration
    return PooledEntry(name, runs, placing, _track_name(placing.track, declared), declared)


def _track_name(track: Track, declared: Declaration | None) -> str:
    """There is one track for each encoder and kind of images, and for each size of memory."""
    if track not in ("reference", "memory") or declared is None:
        return track
    shared = [declared.encoder, declared.images, declared.memory_budget]
    return f"{track} ({', '.join(filter(None, shared))})"


def _distinct(runs: list[ScoredRun]) -> list[ScoredRun]:
    """Runs with identical captions count once, since they show nothing of the luck of training."""
    alike: dict[object, list[ScoredRun]] = {}
    for run in sorted(runs, key=sort_key):
        alike.setdefault((run.order, run.digest), []).append(run)
    distinct = []
    for first, *rest in alike.values():
        seeds = dict.fromkeys(run.seed for run in rest if run.seed != first.seed)
        distinct.append(replace(first, identical_seeds=tuple(seeds)))
    return distinct


def _check_runs_of_one_entry(one: ScoredRun, other: ScoredRun) -> None:
    both, name = f"{one.origin} and {other.origin}", one.record.name
    differences = _differences(one, other)
    # A sweep tunes each order by itself, so their settings may differ.
    may_be_tuned = one.order != other.order and one.sweep and one.sweep == other.sweep
    is_tuned = may_be_tuned and any(key.startswith("settings.") for key in differences)
    if differences and not is_tuned:
        raise CicbenchError(
            f"{both} are both called '{name}', but differ in {', '.join(differences)}. "
            "Evaluate one again with another --name."
        )
    if one.order != other.order or one.digest == other.digest:
        return
    if one.seed == other.seed:
        seed = "no declared seed" if one.seed is None else f"seed {one.seed}"
        raise CicbenchError(
            f"{both} are both '{name}' with {seed}, but have different captions. A seed counts "
            "once: leave one out."
        )
    if None in (one.seed, other.seed):
        raise CicbenchError(
            f"{both} are both '{name}', but one declares no seed, so they may be one run. "
            "Declare it, or leave it out."
        )


def _differences(one: ScoredRun, other: ScoredRun) -> list[str]:
    ours, theirs = one.record.declaration, other.record.declaration
    if ours is None or theirs is None:
        return [] if ours is theirs else ["having a declaration"]
    return ours.differences(theirs, () if one.order == other.order else _FOLLOW_THE_ORDER)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
