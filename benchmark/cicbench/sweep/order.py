"""One task order of a sweep: which of its work is done, which is stale, and which is left."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from cicbench.errors import CicbenchError
from cicbench.metrics.description import describe
from cicbench.scoring.declaration import amend, read_declaration
from cicbench.scoring.result import Record
from cicbench.scoring.result_files import read_record
from cicbench.storage.outputs import PARTIAL, unfinished_job
from cicbench.storage.run_spec import CODE_KEYS, RunSpec
from cicbench.sweep.data import OrderBench, OrderFeatures
from cicbench.sweep.entries import Candidate, SweepEntry, Trial, slug_of
from cicbench.sweep.jobs import Job, Step
from cicbench.sweep.plan import Plan, PlanMetrics


@dataclass(frozen=True)
class Order:
    """It reads its folder once, so a new one is needed after any job has run."""

    plan: Plan
    entries: list[SweepEntry]
    metrics: PlanMetrics
    bench: OrderBench
    folder: Path
    first: "Order | None" = None
    """The sweep's first order, if this is a later one."""

    @cached_property
    def features(self) -> OrderFeatures:
        reads = {each.method.reads for entry in self.entries for each in entry.candidates}
        return OrderFeatures(self.plan, reads, self.bench, self.folder.parent)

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
        return self.first if self.first and entry.is_tuned and entry.is_tuned_once else self

    def candidates(self, entry: SweepEntry) -> list[Candidate]:
        """An entry that is `like` another has none until that one has its pick."""
        picked = entry.like and self.tuner(entry).pick(entry.like)
        return [each for each in entry.candidates if each.follows is picked]

    def pick(self, entry: SweepEntry) -> Candidate | None:
        """The first of the best on validation. There is none while any score is missing."""
        candidates = self.candidates(entry)
        if not (entry.is_tuned and candidates):
            return next(iter(candidates), None)
        scores = [self.tuner(entry).validation_score(entry, each) for each in candidates]
        known = [score for score in scores if score is not None]
        best = max if self.metrics.tuned.higher_is_better else min
        return candidates[known.index(best(known))] if known == scores else None

    def trials_spent(self, entry: SweepEntry) -> int:
        """Count the settings ever tried for an entry, and for the one that it is `like`."""
        own = len(self.tuner(entry)._validated(entry, entry.tune_seeds[0]))
        inherited = self.trials_spent(entry.like) if entry.like else 0
        return own + inherited

    def validation_score(
        self, entry: SweepEntry, candidate: Candidate, key: str = ""
    ) -> float | None:
        """The final score in a metric, by default the plan's `tune_on`, as a mean over seeds."""
        trials = [Trial(entry, candidate, seed, "val") for seed in entry.tune_seeds]
        if not all(map(self.is_done, trials)):
            return None
        return fmean(self._final_score(trial, key or self.metrics.tuned.key) for trial in trials)

    def todo(self) -> list[Trial]:
        return [trial for trial in self.trials() if not self.is_done(trial)]

    def is_done(self, trial: Trial) -> bool:
        folder = self.result(trial)
        return folder is not None and not self.differences(trial, folder)

    def result(self, trial: Trial) -> Path | None:
        """Find a trial's RESULT, which may be stale. One on validation is known by its record."""
        if trial.split == "test":
            folder = self._new_result(trial)
            return folder if folder in self._records else None
        found = self._validated(trial.entry, trial.seed)
        return next((each for each in found if self._matches(trial, self.work[each])), None)

    def differences(self, trial: Trial, result: Path) -> list[str]:
        """Name what keeps a RESULT from being the one that this trial would give now."""
        record, entry = self._records[result], trial.entry
        if record.declaration is None:
            return ["having no declaration"]
        facts: dict[str, object] = {"name": entry.name, "split": trial.split}
        facts["max_parameters"] = self.bench.recipe.max_parameters
        # An outside program may need no task identity, whatever the plan allows it.
        if record.declaration.trained_by_cicbench or not entry.task_identity:
            facts["task_identity"] = entry.task_identity
        found = trial.candidate.method.comparable(self.work[result])
        keys = (self._spec(trial) | RunSpec(facts=facts)).differences(found)
        return [key.removeprefix("settings.").removeprefix("sweep.") for key in keys] + [
            f"the metric {metric.key}"
            for metric in self.metrics.on(trial.split)
            if not describe(metric).is_like(record.metrics.get(metric.key))
        ]

    def submission(self, trial: Trial) -> Path | None:
        """Find a trial's RUN, finished or not. Trials that train alike share one."""
        method, pattern = trial.candidate.method, f"runs/*-{trial.run_ending}"
        for folder, spec in self.work.items():
            is_candidate = _finished(folder).match(pattern) and method.can_reuse(spec)
            if is_candidate and self._matches(trial, spec):
                return folder
        return None

    def places(self, trial: Trial) -> tuple[Path, Path]:
        """Return the folders of a trial's submission and result, whether or not they exist yet."""
        submission = self.submission(trial) or self._new_submission(trial)
        return _finished(submission), self.result(trial) or self._new_result(trial)

    def edited(self) -> dict[Path, RunSpec]:
        """Find finished work that an unfinished trial could use but for an edit to the code."""
        in_use = {self.submission(trial) for trial in self.trials()}
        in_use |= {self.result(trial) for trial in self.trials() if self.is_done(trial)}
        edited = {}
        for trial in self.todo():
            wanted, own = self._spec(trial), self.result(trial)
            for folder in self.work.keys() - in_use:
                found = trial.candidate.method.comparable(self.work[folder])
                is_of_entry = folder == own or wanted.has_files_of(found)
                if folder.suffix != PARTIAL and wanted.differs_only_in_code(found) and is_of_entry:
                    edited[folder] = wanted
        return dict(sorted(edited.items()))

    def stale(self) -> dict[Path, list[str]]:
        """Find the work that the plan would now make differently, each with what has changed."""
        stale = {d.folder: d.differences for d in (self.bench, self.features) if d.folder}
        for entry in self.entries:
            # Until tuning has picked a setting, a test result may be of any candidate.
            candidates = [picked] if (picked := self.pick(entry)) else entry.candidates
            for seed in entry.seeds:
                trials = [Trial(entry, each, seed, "test") for each in candidates]
                if folder := self.result(trials[0]):
                    stale[folder] = min((self.differences(it, folder) for it in trials), key=len)
        for trial in self.todo():
            if trial.split == "val" and (folder := self.result(trial)):
                stale[folder] = self.differences(trial, folder)
        for folder, wanted in self.edited().items():
            stale[folder] = stale.get(folder) or _changed_code(wanted, self.work[folder])
        return {folder: changes for folder, changes in stale.items() if changes}

    def record_tuning(self) -> None:
        """Declare in each test result how many settings were tried, and in which keys."""
        for trial in self.trials():
            trials = self.trials_spent(trial.entry) if trial.split == "test" else 0
            if trials and (folder := self.result(trial)):
                specs = [c.method.spec(self.features, trial.seed) for c in trial.entry.candidates]
                tuned = sorted({key for spec in specs for key in spec.differences(specs[0])})
                declared = self._records[folder].declaration
                if declared and (declared.tuned, declared.trials) != (tuned, trials):
                    amend(folder, tuned=tuned, trials=trials)

    def jobs(self, trials: Iterable[Trial]) -> list[Job]:
        """Make one job for each submission, which makes it and then does every evaluation of it."""
        by_submission: dict[Path, list[Trial]] = {}
        for trial in trials:
            by_submission.setdefault(self.places(trial)[0], []).append(trial)
        return [self._job(folder, sharing) for folder, sharing in by_submission.items()]

    @cached_property
    def work(self) -> dict[Path, RunSpec]:
        """What each of its results and submissions records of how it was made."""
        specs = {}
        for folder, record in self._records.items():
            facts = {"benchmark": record.fingerprint, "tasks": record.tasks}
            facts |= {key: getattr(record, key) for key in ("name", "split", "max_parameters")}
            declared = record.declaration.spec if record.declaration else RunSpec()
            specs[folder] = declared | RunSpec(facts=facts)
        for folder in self._folders_in("runs"):
            if folder.suffix == PARTIAL:
                spec = unfinished_job(folder)
            else:
                spec = declaration.spec if (declaration := read_declaration(folder)) else None
            if spec:
                fingerprint = spec.facts.get("fingerprint")
                specs[folder] = spec | RunSpec(
                    facts={"benchmark": fingerprint} if fingerprint else {}
                )
        return specs

    @cached_property
    def _records(self) -> dict[Path, Record]:
        folders = [*self._folders_in("results"), *self._folders_in("validation")]
        return {folder: read_record(folder) for folder in folders if folder.suffix != PARTIAL}

    def _validated(self, entry: SweepEntry, seed: int) -> list[Path]:
        pattern = f"validation/{entry.slug}-{'[0-9a-f]' * 8}-seed{seed}"
        return [folder for folder in self._records if folder.match(pattern)]

    def _folders_in(self, name: str) -> list[Path]:
        return sorted(path for path in self.folder.glob(f"{name}/[!.]*-seed*") if path.is_dir())

    def _spec(self, trial: Trial) -> RunSpec:
        return self.bench.spec | trial.candidate.method.spec(self.features, trial.seed)

    def _matches(self, trial: Trial, found: RunSpec) -> bool:
        return not self._spec(trial).differences(trial.candidate.method.comparable(found))

    def _new_result(self, trial: Trial) -> Path:
        slug, seed = trial.entry.slug, f"seed{trial.seed}"
        if trial.split == "test":
            return self.folder / "results" / f"{slug}-{seed}"
        return self._unused("validation", slug, self._spec(trial), seed)

    def _new_submission(self, trial: Trial) -> Path:
        slug = slug_of(trial.candidate.method.name.lower())
        return self._unused("runs", slug, self._spec(trial), trial.run_ending)

    def _unused(self, parent: str, slug: str, spec: RunSpec, ending: str) -> Path:
        """Name new work by its digest. Other work has that name if code changed under its job."""
        folder = self.folder / parent / f"{slug}-{spec.digest[:8]}-{ending}"
        if folder.exists() or folder.with_name(folder.name + PARTIAL) in self.work:
            return self._unused(parent, slug, RunSpec(facts={"after": folder.name}), ending)
        return folder

    def _job(self, submission: Path, trials: list[Trial]) -> Job:
        first = trials[0]
        steps = first.candidate.method.steps(submission, self.features, first.seed, first.split)
        for trial in trials:
            entry, method = trial.entry, trial.candidate.method
            arguments = {
                "bench": str(self.bench.folder),
                "name": entry.name,
                "split": trial.split,
                **self.metrics.arguments(trial.split),
                **method.to_evaluate(submission, self.features, entry.task_identity),
            }
            steps.append(Step("evaluate", str(self.places(trial)[1]), arguments))
        title = f"{self.folder.name}: {'; '.join(map(str, trials))}"
        return Job(f"{self.folder.name}-{submission.name}", title, self.plan.threads, steps)

    def _final_score(self, trial: Trial, key: str) -> float:
        result = self.places(trial)[1]
        score = self._records[result].summary.final.get(key)
        if score is None:
            raise CicbenchError(
                f"{result} has no final score in {key} to tune on, since the metric is undefined "
                "there. Choose another `tune_on`."
            )
        return score


def _finished(folder: Path) -> Path:
    return folder.with_name(folder.name.removesuffix(PARTIAL))


def _changed_code(wanted: RunSpec, found: RunSpec) -> list[str]:
    names = (key.removeprefix("settings.") for key in wanted.differences(found))
    return [name.removeprefix("sweep.") for name in names if name.startswith(CODE_KEYS)]
