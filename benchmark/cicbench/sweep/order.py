"""One task order of a sweep: where its files lie, and which jobs are left."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from cicbench.errors import CicbenchError, some
from cicbench.evaluation.result import Record, read_record
from cicbench.features.store import Features, load_features
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.build import build_benchmark
from cicbench.splits.recipe import Recipe
from cicbench.splits.storage import load_benchmark
from cicbench.sweep.entries import Candidate, Entry, as_stored, short_digest
from cicbench.sweep.jobs import Job, Step
from cicbench.sweep.plan import Plan


class Trial(NamedTuple):
    """What one RESULT is of."""

    entry: Entry
    candidate: Candidate
    seed: int
    split: str

    def __str__(self) -> str:
        setting = f" ({self.candidate})" if self.entry.is_tuned else ""
        return f"{self.entry.name}{setting}, seed {self.seed}, on {self.split}"


class FeaturesAre(NamedTuple):
    encoder: str
    images: str
    views: int


@dataclass(frozen=True)
class Order:
    plan: Plan
    entries: list[Entry]
    recipe: Recipe
    folder: Path

    @property
    def bench_folder(self) -> Path:
        return Path(self.plan.bench or self.folder / "bench")

    @cached_property
    def bench(self) -> Benchmark:
        """Built on first use."""
        if not self.bench_folder.exists():
            if not self.plan.sources:
                raise CicbenchError(
                    "The plan has no `sources`. Give the annotations with --source."
                )
            order = self.recipe.task_names
            build_benchmark(self.plan.recipe, self.plan.sources, out=self.bench_folder, order=order)
        bench = load_benchmark(self.bench_folder)
        if bench.recipe != self.recipe:
            raise CicbenchError(
                f"{self.bench_folder} is of another recipe or task order than the plan now has. "
                "Put the plan back, or choose another --out."
            )
        return bench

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
        return entry.candidates[known.index(max(known))] if known == scores else None

    def validation_score(self, entry: Entry, candidate: Candidate) -> float | None:
        """Final BLEU-4, as a mean over the seeds."""
        folders = [self.result(Trial(entry, candidate, seed, "val")) for seed in entry.seeds]
        if not all(folder.exists() for folder in folders):
            return None
        return fmean(read_record(folder).summary.final["bleu4"] or 0 for folder in folders)

    def result(self, trial: Trial) -> Path:
        if trial.split == "test":
            return self.folder / "results" / f"{trial.entry.slug}-seed{trial.seed}"
        setting = short_digest(self._declared(trial))
        return self.folder / "validation" / f"{trial.entry.slug}-{setting}-seed{trial.seed}"

    def todo(self) -> list[Trial]:
        return [trial for trial in self.trials() if not self.result(trial).exists()]

    def check_results(self) -> None:
        """A RESULT is never made twice, so it must be what the plan would make."""
        for trial in self.trials():
            folder = self.result(trial)
            if folder.exists() and (keys := self._differences(trial, read_record(folder))):
                raise CicbenchError(
                    f"{folder} differs from what the plan now asks for, in {some(keys)}. Move it "
                    "away, give the entry another name, or choose another --out."
                )

    def check_features(self) -> None:
        """Here once, and not in every job."""
        plan = self.plan
        if plan.features:
            stored = load_features(plan.features, self.bench).manifest.views
            if plan.views not in (0, stored):
                raise CicbenchError(
                    f"The plan has views = {plan.views}, and {plan.features} has {stored}. Take "
                    "`views` out, or give the images in place of the features."
                )

    def jobs(self, trials: Iterable[Trial]) -> list[Job]:
        """One for each RUN, with every evaluation of it."""
        by_run: dict[str, list[Trial]] = {}
        for trial in trials:
            setting = short_digest(self._declared(trial), self._features_are)
            name = f"{trial.candidate.choice.entry_name}-{setting}-seed{trial.seed}"
            by_run.setdefault(name, []).append(trial)
        return [self._job(run, shared) for run, shared in by_run.items()]

    def features_job(self) -> Job | None:
        """Orders with the same images share it."""
        plan = self.plan
        if plan.features:
            return None
        grid = any(each.choice.reads == "grid" for e in self.entries for each in e.candidates)
        how = {"encoder": plan.encoder, "images_are": plan.images_are, "views": plan.views}
        how["grid"] = grid
        images = [sorted(self.bench.images(split)["image_id"]) for split in (None, "train")]
        name = f"features-{short_digest(how, images if plan.views else images[0])}"
        given = {"bench": str(self.bench_folder), "images": plan.images, "device": plan.device}
        step = Step("features", str(self.folder.parent / name), how | given)
        if not (plan.images or step.is_done):
            raise CicbenchError(
                "The plan has no `images` or `features`. Give --images or --features."
            )
        return Job(name, f"features by {plan.encoder}", plan.threads, [step])

    @cached_property
    def _features(self) -> str:
        job = self.features_job()
        return job.steps[0].out if job else self.plan.features

    @cached_property
    def _features_are(self) -> FeaturesAre:
        plan = self.plan
        if plan.features and Path(plan.features).exists():
            stored = Features(plan.features).manifest
            return FeaturesAre(stored.encoder, stored.images, stored.views)
        return FeaturesAre(plan.encoder, plan.images_are, plan.views)

    def _declared(self, trial: Trial) -> dict[str, object]:
        choice = trial.candidate.choice
        return as_stored(choice.declared(self.plan.precision, self._features_are.views))

    def _differences(self, trial: Trial, record: Record) -> list[str]:
        declared, features = record.declaration, self._features_are
        if declared is None:
            return ["having no declaration"]
        same = {
            "benchmark": record.fingerprint == self.bench.fingerprint,
            "name": record.name == trial.entry.name,
            "seed": declared.seed == trial.seed,
            "split": record.split == trial.split,
            "task_identity": declared.task_identity == trial.entry.task_identity,
            "meteor": record.has_meteor or not self._wants_meteor(trial),
            # timm completes a bare name, such as resnet50, with the tag of its weights.
            "encoder": f"{declared.encoder}.".startswith(f"{features.encoder}."),
            "images_are": declared.images == features.images,
        }
        same |= {key: declared.settings.get(key) == it for key, it in self._declared(trial).items()}
        return [key for key, is_same in same.items() if not is_same]

    def _wants_meteor(self, trial: Trial) -> bool:
        return self.plan.meteor and trial.split == "test"

    def _job(self, run_name: str, trials: list[Trial]) -> Job:
        plan, first, run = self.plan, trials[0], str(self.folder / "runs" / run_name)
        shared = {
            "bench": str(self.bench_folder),
            "features": self._features,
            "device": plan.device,
        }
        training = {
            "learner": first.entry.learner,
            "seed": first.seed,
            "settings": first.candidate.choice.table(),
            "precision": plan.precision,
        }
        steps = [Step("train", run, shared | training)]
        for trial in trials:
            scoring = {
                "submission": run,
                "name": trial.entry.name,
                "split": trial.split,
                "meteor": self._wants_meteor(trial),
                "task_identity": trial.entry.task_identity,
            }
            steps.append(Step("evaluate", str(self.result(trial)), shared | scoring))
        title = f"{self.folder.name}: {'; '.join(map(str, trials))}"
        return Job(f"{self.folder.name}-{run_name}", title, plan.threads, steps)
