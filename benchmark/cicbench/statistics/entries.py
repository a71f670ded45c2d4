"""Which results are runs of one entry, and the track in which that entry stands."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import get_args

import msgspec
import numpy as np

from cicbench.errors import CicbenchError
from cicbench.metrics.ngrams import Floats
from cicbench.scoring.declaration import MEASURED_KEYS, Declaration
from cicbench.scoring.result import FLOOR_NAME, Record, Track
from cicbench.scoring.tracks import (
    IGNORES_IMAGES,
    Placing,
    declared_placing,
    ends_with_little_image_use,
    ignores_images,
)
from cicbench.splits.recipe import reordered_name
from cicbench.storage.history import History
from cicbench.storage.run_spec import CODE_KEYS

TRACK_ORDER = get_args(Track)
TaskOrder = tuple[str, ...]
CHANGED_CODE_HINT = "If the change to the code is harmless, give --allow-changed-code."
_FOLLOW_THE_ORDER = ("bench", "fingerprint", "features_digest", "parameters", "parameters_per_task")


@dataclass(frozen=True)
class ScoredRun:
    """The part of a result that is kept, so that many results fit in memory."""

    origin: str
    """Its name in messages."""
    record: Record
    history: History | None
    digest: bytes
    """Of its captions of the learned tasks, at every stage."""
    stages: dict[str, Floats]
    """By metric, its scores before any task and after each, as (1 + tasks, tasks)."""
    resampled: dict[str, Floats]
    """By metric, `final` and `baseline` of `Resamples`, as (2, 1 + resamples, tasks)."""
    continual: dict[tuple[str, str], Floats] = field(default_factory=dict)
    """By metric and continual score, its value and its resamples, if those were asked for."""
    inexact: set[tuple[str, str]] = field(default_factory=set)
    """Those of `continual` that read a cell whose per-image statistics the result lacks."""
    samples: dict[tuple[str, str, str], str] = field(default_factory=dict)
    """A few captions, by stage, task and image id. Every result has the same images here."""
    is_unchanged: bool = False
    """Whether it has several stages, and every image has one caption in all of them."""
    identical_seeds: tuple[int | None, ...] = ()
    """The other seeds that have exactly these captions."""

    @property
    def seed(self) -> int | None:
        return self.record.declaration.seed if self.record.declaration else None

    @property
    def order(self) -> TaskOrder:
        """Its tasks, as it learned them."""
        return tuple(self.record.tasks)

    @property
    def is_deterministic(self) -> bool:
        """Whether it is a check or an untrained pretrained model, or other seeds repeat it."""
        declared = self.record.declaration or Declaration(name=self.record.name)
        is_still = all((self.stages[k] == self.stages[k][0]).all() for k in ("bleu1", "rouge_l"))
        is_zero_shot = is_still and declared.from_scratch is False
        return declared.role == "check" or is_zero_shot or bool(self.identical_seeds)

    @property
    def placing(self) -> Placing:
        """Where it would be ranked, were it not for the rule on image use."""
        placing = Placing(self.record.track, self.record.track_reason)
        declared = declared_placing(self.record.declaration, self.record.max_parameters)
        return declared if placing == IGNORES_IMAGES else placing


@dataclass(frozen=True, eq=False)
class PooledEntry:
    """One entry, with its runs by task order and by seed. It is a row of every table."""

    name: str
    runs: list[ScoredRun]
    placing: Placing
    track: str
    """The name of its table on a board."""
    declaration: Declaration | None = None
    has_changed_code: bool = False
    """Whether its runs differ in the user's code, which the user has allowed."""
    rank: int | None = None
    is_like_above: bool | None = None
    """Whether it is not significantly different from the ranked entry above. None is untested."""
    is_like_leader: bool | None = None
    """The same, against the first entry of its track."""

    @property
    def is_floor(self) -> bool:
        return self.name == FLOOR_NAME

    @cached_property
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
    def seeds_text(self) -> str:
        identical = f" (+{self.identical_seeds} identical)" if self.identical_seeds else ""
        return "" if self.is_floor else f"{self.seeds}{identical}"

    @property
    def needs_second_seed(self) -> bool:
        """Whether its variance between seeds is unknown, so that no difference can be tested."""
        return len(self.runs) == 1 and not self.runs[0].is_deterministic

    @property
    def covers(self) -> str:
        """The sources of variance that its intervals allow for."""
        if len(self.orders) > 1:
            return "images and orders"
        return "images and seeds" if self.seeds > 1 else "images only"

    @property
    def tuned_by_order(self) -> list[str]:
        """The settings for which a sweep picked different values in different orders."""
        keys = {key for pair in combinations(self.runs, 2) for key in _tuned_differently(*pair)}
        return sorted(key.removeprefix("settings.") for key in keys)

    @property
    def has_little_image_use(self) -> bool:
        """Whether it is ranked, but ends with captions that hardly depend on the image."""
        summaries = [run.record.summary for run in self.runs]
        return self.placing.track != "unranked" and ends_with_little_image_use(summaries)

    @property
    def repeated_images(self) -> int | None:
        """The number of scored images that are also training images, if any run could tell."""
        counts = (run.record.repeated_images for run in self.runs)
        return max((count for count in counts if count is not None), default=None)

    def stages(self, metric: str) -> Floats:
        """Return each run's scores before any task and after each, as (runs, 1 + tasks, tasks)."""
        absent = np.full_like(self.runs[0].stages["bleu4"], np.nan)
        return np.array([run.stages.get(metric, absent) for run in self.runs])

    def matrices(self, metric: str) -> Floats:
        """Return each run's matrix R."""
        return self.stages(metric)[:, 1:]

    def resampled(self, metric: str, part: int, rows: int | None) -> Floats:
        """Return each run's R[T][j], or in part 1 R[j][j], as (runs, rows, tasks)."""
        absent = np.nan * self.runs[0].resampled["bleu4"][part, :rows]
        found = (run.resampled[metric] if metric in run.stages else None for run in self.runs)
        return np.array([absent if each is None else each[part, :rows] for each in found])


def sort_key(run: ScoredRun) -> tuple[object, ...]:
    """Sort a recipe's own order first and, of two copies, the one with more scores."""
    record = run.record
    is_reordered = record.benchmark == reordered_name(record.benchmark)
    lacking = -len(record.metrics), -len(record.whole), record.before is None
    return is_reordered, run.order, record.name, run.seed or 0, lacking


def aggregate(runs: Iterable[ScoredRun], allow_changed_code: bool) -> list[PooledEntry]:
    """Join the runs of each name into one entry, and refuse any that are not of one method."""
    by_name: dict[str, list[ScoredRun]] = {}
    for run in runs:
        if run.record.name == FLOOR_NAME and run.record.source != "floor":
            raise CicbenchError(f"{run.origin} has the floor's name. Give it another --name.")
        by_name.setdefault(run.record.name, []).append(run)
    entries = [_entry(name, own, allow_changed_code) for name, own in by_name.items()]
    spellings = {track.casefold(): track for track in sorted(entry.track for entry in entries)}
    return [replace(entry, track=spellings[entry.track.casefold()]) for entry in entries]


def _entry(name: str, runs: list[ScoredRun], allow_changed_code: bool) -> PooledEntry:
    has_changed_code = False
    for one, other in combinations(runs, 2):
        tuned = _tuned_differently(one, other)
        free = [*tuned, *MEASURED_KEYS] if tuned else []
        if differences := _differences(one, other, *free):
            has_changed_code = not _differences(one, other, *free, *CODE_KEYS)
            if not (has_changed_code and allow_changed_code):
                hint = f" {CHANGED_CODE_HINT}" * has_changed_code
                raise CicbenchError(
                    f"{one.origin} and {other.origin} are both called '{name}', but differ in "
                    f"{', '.join(differences)}. Evaluate one again with another --name.{hint}"
                )
        _check_seeds(one, other)
    # The rule on image use holds for the mean over the runs. The others hold for each run.
    least = max(sorted(runs, key=sort_key), key=_resources)
    if declared := least.record.declaration:
        claims = ((run.record.declaration or declared).old_data for run in runs)
        weakest = max(claims, key=[False, None, True].index)
        declared = msgspec.structs.replace(declared, old_data=weakest)
    runs = _distinct(runs)
    summaries = [run.record.summary for run in runs]
    is_blind = least.placing.track != "unranked" and ignores_images(summaries)
    placing = IGNORES_IMAGES if is_blind else least.placing
    track = _track_name(placing.track, declared)
    return PooledEntry(name, runs, placing, track, declared, has_changed_code)


def _resources(run: ScoredRun) -> tuple[int, int]:
    """An entry is ranked in the track of its run with the most resources."""
    declared = run.record.declaration
    memory = (declared.memory_total or declared.memory or 0) if declared else 0
    return TRACK_ORDER.index(run.placing.track), memory


def _track_name(track: Track, declared: Declaration | None) -> str:
    """There is one track for each encoder and kind of images, and for each size of memory."""
    if track not in ("reference", "memory") or declared is None:
        return track
    shared = [declared.encoder, declared.images, declared.memory_budget]
    return f"{track} ({', '.join(filter(None, shared))})"


def _distinct(runs: list[ScoredRun]) -> list[ScoredRun]:
    """Runs with identical captions count once, since they show no variance between seeds."""
    alike: dict[object, list[ScoredRun]] = {}
    for run in sorted(runs, key=sort_key):
        alike.setdefault((run.order, run.digest), []).append(run)
    distinct = []
    for first, *rest in alike.values():
        seeds = dict.fromkeys(run.seed for run in rest if run.seed != first.seed)
        distinct.append(replace(first, identical_seeds=tuple(seeds)))
    return distinct


def _check_seeds(one: ScoredRun, other: ScoredRun) -> None:
    both, name = f"{one.origin} and {other.origin}", one.record.name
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


def _differences(one: ScoredRun, other: ScoredRun, *ignored: str) -> list[str]:
    ours, theirs = one.record.declaration, other.record.declaration
    if ours is None or theirs is None:
        return [] if ours is theirs else ["having a declaration"]
    return ours.differences(theirs, ignored + _FOLLOW_THE_ORDER * (one.order != other.order))


def _tuned_differently(one: ScoredRun, other: ScoredRun) -> list[str]:
    """Find the settings that two task orders both tuned on validation, to different values."""
    ours, theirs = one.record.declaration, other.record.declaration
    if one.order == other.order or not (ours and theirs):
        return []
    both = set(ours.tuned or ()).intersection(theirs.tuned or ())
    return [key for key in both if _differences(one, other, key) != _differences(one, other)]
