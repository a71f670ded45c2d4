"""Every kind of submission, checked and then turned into captions."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cicbench.errors import CicbenchError, Problems, some
from cicbench.io.captions import SUFFIXES
from cicbench.io.files import StrPath
from cicbench.learners.history import History, read_history
from cicbench.notices import notice
from cicbench.scoring.caption_input import MatchedCaptions, match_captions, read_stage, refuse
from cicbench.scoring.declaration import (
    DECLARATION_FILE,
    NO_TASK_SUFFIX,
    Declaration,
    read_declaration,
)
from cicbench.scoring.evidence import Evidence
from cicbench.scoring.measuring import Entry
from cicbench.scoring.options import Options
from cicbench.scoring.stages import (
    BEFORE,
    STAGE_PREFIX,
    SplitImages,
    Stages,
    before_files,
    by_stage,
    stage_files,
)
from cicbench.ui.progress import progress_bar

if TYPE_CHECKING:
    from cicbench.scoring.routes import CheckpointRoute, ModelRoute


@dataclass
class Submission:
    """A submission that `open_submission` has found no problem with."""

    path: Path
    images: SplitImages
    options: Options
    declaration: Declaration | None = None
    history: History | None = None
    captions: Stages = field(default_factory=dict)
    """The stages that are captions already."""
    models: dict[int, Path] = field(default_factory=dict)
    """The stages that `route` has to caption."""
    route: "CheckpointRoute | ModelRoute | None" = None

    @property
    def stages(self) -> list[int]:
        return sorted(self.captions.keys() | self.models.keys())

    @property
    def has_checked_order(self) -> bool:
        """Only cicbench's own checkpoints say which tasks they have learned."""
        return self.route is not None and self.options.model is None

    @property
    def declares_task_identity(self) -> bool:
        return self.declaration is None or self.declaration.task_identity is not False

    @property
    def task_identity(self) -> bool:
        return self.options.task_identity and self.declares_task_identity

    def add_captions(self, stage: int, matched: MatchedCaptions) -> list[str]:
        """Take a stage's captions, and give every problem with them."""
        required = self.images.required_at(stage)
        self.captions[stage], problems = self.images.check(matched, required)
        return problems

    def check_declaration(self) -> None:
        if self.route and self.declaration:
            self.route.evidence.check(self.declaration, self.path / DECLARATION_FILE)

    def entry(self, name: str | None) -> Entry:
        """Run the models, if there are any."""
        if self.route:
            with progress_bar("Captioning", len(self.models)) as bar:
                for stage, path in self.models.items():
                    written = self.route.captions(path, stage)
                    matched = match_captions(written, self.images.wanted, path)
                    refuse(self.add_captions(stage, matched))
                    bar.advance()
            self.check_declaration()
        evidence = self.route.evidence if self.route else Evidence()
        if not self.task_identity:
            evidence.task_identity = False
        name = name or self._default_name()
        declaration = evidence.completed(self.declaration or Declaration(name="undeclared"), name)
        return Entry(
            name=name,
            source="checkpoints" if self.route else "captions",
            stages=self.captions,
            decoding=declaration.decoding,
            declaration=declaration if self.declaration else None,
            history=self.history,
            task_identity=self.task_identity,
            router_accuracy_by_task=evidence.router_accuracy_by_task,
            limit=self.images.limit,
        )

    def _default_name(self) -> str:
        own = self.path.resolve().name.removesuffix(".safetensors")
        name = self.declaration.name if self.declaration else own
        name += NO_TASK_SUFFIX if self.task_identity != self.declares_task_identity else ""
        return name + (f"-beam{self.options.beam}" if self.options.beam > 1 else "")


def open_submission(path: StrPath, images: SplitImages, options: Options) -> Submission:
    """Raise a single error that lists all of a submission's problems. No model is run."""
    submission, problems = Submission(Path(path), images, options), Problems()
    caption_files, model_files = _stage_files(submission)
    _read_records(submission, problems)
    _read_captions(submission, caption_files, problems)
    if model_files:
        _check_models(submission, model_files, problems)
    else:
        problems.found += _needless_options(submission)
    refuse(list(dict.fromkeys(problems.found)))
    if absent := [task.name for task in images.bench if task.index not in submission.stages]:
        notice(f"{path} has no stage after {some(absent)}, so it cannot be ranked.")
    elif submission.declaration is None:
        notice(f"{path} has no {DECLARATION_FILE}, so it cannot be ranked.")
    return submission


def _stage_files(submission: Submission) -> tuple[list[Path], list[Path]]:
    """Give the files to read as captions, and those to open as models."""
    path = submission.path
    if not path.exists():
        raise CicbenchError(f"The submission {path} does not exist. Check the path.")
    paths = stage_files(path) if path.is_dir() else []
    if not paths and (path.is_file() or path.name.startswith(STAGE_PREFIX)):
        paths = [path]
    if not paths:
        raise CicbenchError(
            f"{path} holds no stage. Give it a file for each task, such as "
            f"after-{submission.images.bench.task_names[0]}.json or .safetensors."
        )
    captions, models = _by_kind(paths)
    before_captions, before_models = _by_kind(before_files(path))
    if captions and submission.options.model is None:
        if passed_over := [each.name for each in (*before_models, *models)]:
            notice(f"{path}: taking the caption files, and passing over {some(passed_over)}.")
        return before_captions + captions, []
    if not models:  # a user's factory may open files that end as captions do
        return [], (before_models or before_captions) + captions
    return [] if before_models else before_captions, before_models + models


def _by_kind(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """Give the caption files, and the rest."""
    captions = [path for path in paths if path.suffix.lower() in SUFFIXES]
    return captions, [path for path in paths if path not in captions]


def _read_records(submission: Submission, problems: Problems) -> None:
    with problems.collecting():
        submission.declaration = declaration = read_declaration(submission.path)
        if declaration and declaration.fingerprint:
            origin = submission.path / DECLARATION_FILE
            submission.images.bench.check_same("another benchmark", declaration.fingerprint, origin)
        if declaration and declaration.is_of_a_run:  # a user's history.json may be anything
            submission.history = read_history(submission.path)


def _read_captions(submission: Submission, paths: list[Path], problems: Problems) -> None:
    options = submission.options
    files, wrong_names = by_stage(paths, submission.images.bench)
    problems.found += wrong_names
    for stage, path in files.items():
        with problems.collecting():
            found = read_stage(
                path,
                submission.images.wanted,
                path,
                id_key=options.id_key,
                caption_key=options.caption_key,
            )
            problems.found += submission.add_captions(stage, found)


def _check_models(submission: Submission, paths: list[Path], problems: Problems) -> None:
    from cicbench.scoring.routes import CheckpointRoute, ModelRoute  # these import torch

    options = dataclasses.replace(submission.options, task_identity=submission.task_identity)
    files: dict[int | None, Path] = {None: submission.path}  # one checkpoint says its own stage
    if options.model is not None or not submission.path.is_file():
        named, wrong_names = by_stage(paths, submission.images.bench)
        files = dict(named.items())
        problems.found += wrong_names
    with problems.collecting():
        kind = CheckpointRoute if options.model is None else ModelRoute
        submission.route = route = kind(submission.images, options)
        for stage, path in files.items():
            with problems.collecting():
                submission.models[route.check(path, stage)] = path
        if route.can_caption_before and 0 in submission.models and BEFORE not in submission.stages:
            submission.models[BEFORE] = submission.models[0]
        submission.check_declaration()


def _needless_options(submission: Submission) -> list[str]:
    """Options that only a model could obey are mistakes beside caption files."""
    asked = {
        "--no-task-identity": (
            submission.task_identity != submission.declares_task_identity,
            "If they were written without the task, put task_identity = false",
        ),
        "--beam": (submission.options.beam != 1, "Give their `decoding`"),
    }
    return [
        f"{flag} cannot change the caption files in {submission.path}. {fix} in {DECLARATION_FILE}."
        for flag, (is_given, fix) in asked.items()
        if is_given
    ]
