"""The metrics that a board's results have between them, and the floor's scores in each."""

from dataclasses import dataclass

from cicbench.errors import CicbenchError, unknown
from cicbench.metrics.description import Description, describe
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.scoring.result import Record


@dataclass(frozen=True)
class _Source:
    """The result that speaks for one metric."""

    origin: str
    record: Record
    floor_resampled: Floats


class MetricSet:
    """Every built-in metric, whether or not a result has it, and then the users' own."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}

    def add(self, record: Record, origin: str, floors: dict[str, Floats]) -> None:
        """Take in a result's metrics, with the floor's resampled scores in each."""
        for key, ours in record.metrics.items():
            known = self._sources.setdefault(key, _Source(origin, record, floors[key]))
            theirs = known.record.metrics[key]
            if (ours.signed, ours.higher_is_better) != (theirs.signed, theirs.higher_is_better):
                raise CicbenchError(
                    f"{known.origin} has the metric {key} as of {theirs.signed}, and {origin} as "
                    f"of {ours.signed}. To compare them, evaluate the older result again with "
                    f"--metric {ours.code or key}."
                )
            if _place(record) < _place(known.record):  # so the results' order changes no digit
                self._sources[key] = _Source(origin, record, floors[key])

    @property
    def scored(self) -> dict[str, Description]:
        """Those that at least one result has."""
        return {key: self._sources[key].record.metrics[key] for key in in_order(self._sources)}

    def __getitem__(self, key: str) -> Description:
        source = self._sources.get(key)
        return source.record.metrics[key] if source else describe(BUILT_IN[key])

    @property
    def keys(self) -> list[str]:
        return in_order([*BUILT_IN, *self._sources])

    def find(self, given: str, place: str) -> str:
        """Give a scored metric's key. A user's may also be given as its `module:Class`."""
        key = next((k for k, each in self.scored.items() if given and each.code == given), given)
        if key not in self.keys:
            raise unknown("metric", key, self.keys, place)
        if key not in self.scored:
            raise self.lacking(key)
        return key

    def lacking(self, key: str) -> CicbenchError:
        return CicbenchError(
            f"No result has {self[key].name}. Add it to each with `cicbench evaluate BENCH RESULT "
            f"--metric {key} --out NEW`."
        )

    def floor(self, key: str) -> float | None:
        return self._sources[key].record.floor.mean[key] if key in self._sources else None

    def floor_by_task(self, key: str, task: int) -> float | None:
        return self._sources[key].record.floor.scores[key][task] if key in self._sources else None

    def floor_resampled(self, key: str) -> Floats:
        """As (1 + resamples of the images, tasks), for a metric that was scored."""
        return self._sources[key].floor_resampled


def _place(record: Record) -> tuple[str, int]:
    return record.name, (record.declaration and record.declaration.seed) or 0
