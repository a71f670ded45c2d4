"""One task order of a sweep: where its files lie, and which trials are left."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from cicbench.errors import CicbenchError
from cicbench.io.run_spec import flat_settings
from cicbench.scoring.declaration import read_declaration
from cicbench.scoring.result import read_record
from cicbench.splits.benchmark import Benchmark, load_benchmark
from cicbench.splits.build import build_benchmark
from cicbench.splits.recipe import Recipe
from cicbench.sweep.entries import Candidate, Entry, Trial, short_digest, slug_of
from cicbench.sweep.feature_source import FeatureSource
from cicbench.sweep.methods import Inputs
from cicbench.sweep.plan import Plan
from cicbench.sweep.scoring import PlanMetrics

_ANY_DIGEST = "[0-9a-f]" * 8


@dataclass(frozen=True)
class Order:
    plan: Plan
    entries: list[Entry]
    recipe: Recipe
    folder: Path
    metrics: PlanMetrics

    @property
    def bench_folder(self) -> Path:
        return Path(self.plan.bench or self.folder / "bench")

    def make_bench(self) -> None:
        if self.bench_folder.exists():
            return
        if not self.plan.sources:
            raise CicbenchError("The plan has no `sources`. Give the annotations with --source.")
        order = self.recipe.task_names
        build_benchmark(self.plan.recipe, self.plan.sources, out=self.bench_folder, order=order)

    @cached_property
    def bench(self) -> Benchmark:
        bench = load_benchmark(self.bench_folder)
        if bench.recipe != self.recipe:
            raise CicbenchError(
                f"{self.bench_folder} is of another recipe or task order than the plan now has. "
                "Put the plan back, or choose another --out."
            )
        return bench

    @cached_property
    def features(self) -> FeatureSource:
        reads = {each.method.reads for entry in self.entries for each in entry.candidates}
        return FeatureSource(self.plan, reads, self.bench_folder, self.folder.parent)

    def trials(self) -> Iterator[Trial]:
        """Each that can be run now. A tuned entry reaches test only once it has its pick."""
        for entry in self.entries:
            for seed in entry.seeds:
                if entry.is_tuned:
                    yield from (Trial(entry, each, seed, "val") for each in entry.candidates)
            if picked := self.pick(entry):
                yield from (Trial(entry, picked, seed, "test") for seed in entry.seeds)

    def pick(self, entry: Entry) -> Candidate | None:
        """The first of the best on validation. There is none while any score is missing."""
        if not entry.is_tuned:
            return entry.candidates[0]
        scores = [self.validation_score(entry, each) for each in entry.candidates]
        known = [score for score in scores if score is not None]
        best = max if self.metrics.tuned.higher_is_better else min
        return entry.candidates[known.index(best(known))] if known == scores else None

    def validation_score(self, entry: Entry, candidate: Candidate, key: str = "") -> float | None:
        """The final score in a metric, by default the plan's `tune_on`, as a mean over seeds."""
        folders = [self.result(Trial(entry, candidate, seed, "val")) for seed in entry.seeds]
        if not all(folder.exists() for folder in folders):
            return None
        return fmean(_final_score(folder, key or self.metrics.tuned.key) for folder in folders)

    def todo(self) -> list[Trial]:
        return [trial for trial in self.trials() if not self.result(trial).exists()]

    def inputs(self, trial: Trial) -> Inputs:
        features = self.features if trial.candidate.method.reads else None
        return Inputs(
            bench=str(self.bench_folder),
            features=str(features.folder) if features else "",
            features_digest=features.digest if features else None,
            views=self.features.description.views,
            seed=trial.seed,
            split=trial.split,
        )

    def result(self, trial: Trial) -> Path:
        """Validation results are known by what they declare, so no new setting can hide them."""
        slug, seed = trial.entry.slug, f"seed{trial.seed}"
        if trial.split == "test":
            return self.folder / "results" / f"{slug}-{seed}"
        for folder in sorted(self.folder.glob(f"validation/{slug}-{_ANY_DIGEST}-{seed}")):
            found = read_record(folder).declaration
            if found and not trial.candidate.method.differences(found, self.inputs(trial)):
                return folder
        return self.folder / "validation" / f"{slug}-{short_digest(self._settings(trial))}-{seed}"

    def submission(self, trial: Trial) -> Path:
        """Trials that train alike share one RUN, whatever their entries are called."""
        method, inputs = trial.candidate.method, self.inputs(trial)
        ending = f"seed{trial.seed}{method.folder_suffix(trial.split)}"
        for folder in sorted(self.folder.glob(f"runs/*-{ending}")):
            found = read_declaration(folder)
            if found and not (
                method.differences(found, inputs) or self.features.differences(found)
            ):
                return folder
        features = self.features.description, inputs.features_digest
        digest = short_digest(self._settings(trial), features)
        return self.folder / "runs" / f"{slug_of(method.name.lower())}-{digest}-{ending}"

    def _settings(self, trial: Trial) -> list[tuple[str, object]]:
        expected = trial.candidate.method.expected(self.inputs(trial))
        return sorted(flat_settings(expected.settings).items())


def _final_score(result: Path, key: str) -> float:
    score = read_record(result).summary.final.get(key)
    if score is None:
        raise CicbenchError(
            f"{result} has no final score in {key} to tune on. If it lacks that metric, add it "
            "with `cicbench evaluate BENCH RESULT --metric NAME --out RESULT --force`. If the "
            "metric is undefined there, choose another `tune_on`."
        )
    return score
