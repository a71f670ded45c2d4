"""One task order of a sweep: which of its work is done, which is stale, and which is left."""

from collections.abc import Container, Iterator
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean

from cicbench.errors import CicbenchError
from cicbench.metrics.description import describe
from cicbench.scoring.declaration import amend, read_declaration
from cicbench.scoring.result import Record
from cicbench.scoring.result_files import read_record
from cicbench.storage.outputs import PARTIAL, unfinished_job
from cicbench.storage.run_spec import RunSpec
from cicbench.sweep.candidates import Candidate
from cicbench.sweep.data import OrderBench, OrderFeatures
from cicbench.sweep.entries import SweepEntry, Trial, slug_of
from cicbench.sweep.jobs import Job, Step

_DIGEST = "[0-9a-f]" * 8


class Order:
    """The state of one task order's folder. It is read once, so any job makes it out of date.

    `first` is the sweep's first order, if this is a later one.
    """

    def __init__(
        self, folder: Path, bench: OrderBench, entries: list[SweepEntry], first: "Order | None"
    ):
        self.folder, self.bench, self.entries, self.plan = folder, bench, entries, bench.plan
        self._first, self.metrics = first or self, self.plan.metrics_by_split()
        reads = {each.reads for entry in entries for each in entry.candidates}
        self.features = OrderFeatures(self.plan, reads, bench)
        self._spec = cache(lambda candidate, seed: bench.spec | candidate.spec(self.features, seed))

    def trials(self) -> Iterator[Trial]:
        """Yield those that can be run now. A tuned entry reaches test only once it has its pick."""
        for entry in self.entries:
            if entry.is_tuned and self.tuner(entry) is self:
                for seed in entry.tune_seeds:
                    yield from (Trial(entry, each, seed, "val") for each in self.candidates(entry))
            if picked := self.pick(entry):
                yield from (Trial(entry, picked, seed, "test") for seed in entry.seeds)

    def tuner(self, entry: SweepEntry) -> "Order":
        """Return the order whose validation scores pick the entry's setting."""
        return self._first if entry.is_tuned and entry.trials else self

    def candidates(self, entry: SweepEntry) -> list[Candidate]:
        """An entry that is `like` another has none until that one has its pick."""
        picked = entry.like and self.tuner(entry).pick(entry.like)
        return [each for each in entry.candidates if each.follows is picked]

    def pick(self, entry: SweepEntry) -> Candidate | None:
        """The first of the best on validation. There is none while any score is missing."""
        candidates, [metric] = self.candidates(entry), self.metrics["val"]
        if not (entry.is_tuned and candidates):
            return next(iter(candidates), None)
        scores = [
            self.tuner(entry).validation_score(entry, each, metric.key) for each in candidates
        ]
        known = [score for score in scores if score is not None]
        best = max if metric.higher_is_better else min
        return candidates[known.index(best(known))] if known == scores else None

    def validation_score(self, entry: SweepEntry, candidate: Candidate, key: str) -> float | None:
        """The final score in a metric, as a mean over the tuning seeds, once all are done."""
        trials = [Trial(entry, candidate, seed, "val") for seed in entry.tune_seeds]
        if not all(map(self.is_done, trials)):
            return None
        scores = []
        for result in map(self.result, trials):
            if (score := self._records[result].summary.final.get(key)) is None:
                raise CicbenchError(f"{key} is undefined in {result}. Choose another `tune_on`.")
            scores.append(score)
        return fmean(scores)

    def todo(self) -> list[Trial]:
        return [trial for trial in self.trials() if not self.is_done(trial)]

    def has_result(self, trial: Trial) -> bool:
        return bool(self._records) and self.result(trial) in self._records

    def is_done(self, trial: Trial) -> bool:
        return self.has_result(trial) and not self._result_differences(trial)

    def result(self, trial: Trial) -> Path:
        """Return the folder of a trial's RESULT. One on test may be stale."""
        slug, ending = trial.entry.slug, f"seed{trial.seed}"
        if trial.split == "test":
            return self.folder / "results" / f"{slug}-{ending}"
        return self._folder(trial, "validation", slug, ending, pattern=f"{slug}-{_DIGEST}")

    def submission(self, trial: Trial) -> Path:
        """Return the folder of a trial's RUN. Trials that train alike share one."""
        ending = f"seed{trial.seed}" + (f"-{trial.split}" if trial.entry.planned.command else "")
        return self._folder(trial, "runs", slug_of(trial.candidate.name.lower()), ending, "*")

    def edited(self) -> dict[Path, Trial]:
        """Find finished work that an unfinished trial could use but for an edit to the code."""
        in_use = {self.submission(trial) for trial in self.trials()}
        in_use |= {self.result(trial) for trial in self.trials() if self.is_done(trial)}
        edited = {}
        for trial in self.todo():
            wanted, own = self._spec(trial.candidate, trial.seed), self.result(trial)
            for folder in self.work.keys() - in_use:
                found = trial.candidate.comparable(self.work[folder])
                is_of_entry = folder == own or wanted.has_files_of(found)
                if folder.suffix != PARTIAL and wanted.differs_only_in_code(found) and is_of_entry:
                    edited[folder] = trial
        return dict(sorted(edited.items()))

    def allow_edits(self) -> dict[Path, RunSpec]:
        """Take the edits to the code as harmless, and return the new record of the work so kept."""
        kept = {}
        while edited := self.edited():  # a tuned entry's test results come after its trials
            for folder, trial in edited.items():
                wanted = self._spec(trial.candidate, trial.seed)
                kept[folder] = self.work[folder] = self.work[folder].allowing(wanted)
        return kept

    def stale(self) -> dict[Path, list[str]]:
        """Find the work that the plan would now make differently, each with what has changed."""
        stale = {d.folder: d.differences for d in (self.bench, self.features) if d.folder}
        stale |= {path: self._differences(trial, path) for path, trial in self.edited().items()}
        owners = [[trial] for trial in self.trials() if trial.split == "val"]
        for entry in self.entries:
            # Until tuning has picked a setting, a test result may be of any candidate.
            candidates = [picked] if (picked := self.pick(entry)) else entry.candidates
            owners += [[Trial(entry, c, seed, "test") for c in candidates] for seed in entry.seeds]
        for trials in owners:
            if self.has_result(trials[0]):
                changes = min(map(self._result_differences, trials), key=len)
                stale |= {self.result(trials[0]): changes} if changes else {}
        return {folder: changes for folder, changes in stale.items() if changes}

    def check(self) -> None:
        """Refuse now, and not after hours of training, if a job would lack something."""
        for metric in self.metrics["test"]:
            metric.check()
            if metric.needs_images and not self.plan.images:
                raise CicbenchError(
                    f"The metric {metric.key} needs the image files. Give the plan `images`."
                )
        self.features.check()

    def jobs(self, tried: Container[Path]) -> list[Job]:
        """List the jobs that can start now, except those whose outputs were already `tried`.

        The features come first. Then each job makes one submission, and scores it for its trials.
        """
        todo = [trial for trial in self.todo() if self.result(trial) not in tried]
        if todo and (job := self.features.job) and not job.is_done:
            return [] if self.features.folder in tried else [job]
        by_submission: dict[Path, list[Trial]] = {}
        for trial in todo:
            by_submission.setdefault(self.submission(trial), []).append(trial)
        return [self._job(folder, trials) for folder, trials in by_submission.items()]

    def record_tuning(self) -> None:
        """Declare in each test result how many settings were tried, and in which keys."""
        for trial in self.trials():
            trials = self._trials_spent(trial.entry) if trial.split == "test" else 0
            if trials and self.has_result(trial):
                specs = [self._spec(each, trial.seed) for each in trial.entry.candidates]
                tuned = sorted({key for spec in specs for key in spec.differences(specs[0])})
                declared = self._records[self.result(trial)].declaration
                if declared and (declared.tuned, declared.trials) != (tuned, trials):
                    amend(self.result(trial), tuned=tuned, trials=trials)

    @cached_property
    def work(self) -> dict[Path, RunSpec]:
        """What each of its results and submissions records of how it was made."""
        specs = {}
        for folder, record in self._records.items():
            facts = {
                key: getattr(record, key) for key in ("tasks", "name", "split", "max_parameters")
            }
            declared = record.declaration.spec if record.declaration else RunSpec()
            specs[folder] = declared | RunSpec(facts=facts | {"benchmark": record.fingerprint})
        for folder in self._folders_in("runs"):
            declaration = folder.suffix != PARTIAL and read_declaration(folder)
            spec = declaration.spec if declaration else unfinished_job(folder)
            # A program's submission may be too old to record what it was made from.
            if spec and ("sweep" not in spec.settings or "sweep.files" in spec.digests):
                fingerprint = spec.facts.get("fingerprint")
                specs[folder] = spec | RunSpec(
                    facts={"benchmark": fingerprint} if fingerprint else {}
                )
        return specs

    @cached_property
    def _records(self) -> dict[Path, Record]:
        folders = [*self._folders_in("results"), *self._folders_in("validation")]
        return {folder: read_record(folder) for folder in folders if folder.suffix != PARTIAL}

    def _folders_in(self, name: str) -> list[Path]:
        return sorted(path for path in self.folder.glob(f"{name}/[!.]*-seed*") if path.is_dir())

    def _trials_spent(self, entry: SweepEntry) -> int:
        """Count the settings ever tried for an entry, and for the one that it is `like`."""
        pattern = f"validation/{entry.slug}-{_DIGEST}-seed{entry.tune_seeds[0]}"
        own = sum(folder.match(pattern) for folder in self.tuner(entry)._records)
        inherited = self._trials_spent(entry.like) if entry.like else 0
        return own + entry.planned.earlier_trials + inherited

    def _differences(self, trial: Trial, folder: Path, **facts: object) -> list[str]:
        """Name what keeps the work in a folder from being what this trial would give now."""
        wanted = self._spec(trial.candidate, trial.seed) | RunSpec(facts=facts)
        keys = wanted.differences(trial.candidate.comparable(self.work[folder]))
        return [key.removeprefix("settings.").removeprefix("sweep.") for key in keys]

    def _result_differences(self, trial: Trial) -> list[str]:
        result, entry = self.result(trial), trial.entry
        facts: dict[str, object] = {"name": entry.name, "split": trial.split}
        facts["max_parameters"] = self.bench.recipe.max_parameters
        # Only a learner is sure to use the task identity that the plan allows it.
        if not (entry.task_identity and (entry.planned.command or entry.planned.model)):
            facts["task_identity"] = entry.task_identity
        return self._differences(trial, result, **facts) + [
            f"the metric {metric.key}"
            for metric in self.metrics[trial.split]
            if not describe(metric).is_like(self._records[result].metrics.get(metric.key))
        ]

    def _folder(self, trial: Trial, parent: str, slug: str, ending: str, pattern: str) -> Path:
        """Find the work with a trial's RunSpec, finished or not, or else name it by its digest."""
        for folder in self.work:
            finished = folder.with_name(folder.name.removesuffix(PARTIAL))
            if finished.match(f"{parent}/{pattern}-{ending}") and not self._differences(
                trial, folder
            ):
                return finished
        spec = self._spec(trial.candidate, trial.seed)
        while True:
            folder = self.folder / parent / f"{slug}-{spec.digest[:8]}-{ending}"
            if not (folder.exists() or folder.with_name(folder.name + PARTIAL) in self.work):
                return folder
            spec = RunSpec(facts={"after": folder.name})  # code changed under the job of that name

    def _job(self, submission: Path, trials: list[Trial]) -> Job:
        first = trials[0]
        steps, inputs = first.candidate.work(submission, self.features, first.seed, first.split)
        for trial in trials:
            metrics = self.metrics[trial.split]
            arguments = {
                "bench": self.bench.folder,
                "name": trial.entry.name,
                "task_identity": trial.entry.task_identity,
                "split": trial.split,
                "metrics": [describe(metric).code or metric.key for metric in metrics],
                "images": self.plan.images if any(m.needs_images for m in metrics) else None,
                **inputs,
            }
            steps.append(Step("cicbench:evaluate", str(self.result(trial)), arguments))
        title = f"{self.folder.name}: {'; '.join(map(str, trials))}"
        return Job(f"{self.folder.name}-{submission.name}", title, self.plan.threads, steps)
