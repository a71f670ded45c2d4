"""Every kind of submission, checked and then turned into captions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import msgspec

from cicbench.errors import CicbenchError, some
from cicbench.evaluation.captioner import Factory
from cicbench.evaluation.declaration import (
    DECLARATION_FILE,
    NO_TASK_SUFFIX,
    Declaration,
    read_declaration,
)
from cicbench.evaluation.history import History, read_history
from cicbench.evaluation.predictions import SUFFIXES, Prediction, read_predictions, refuse
from cicbench.evaluation.scoring import Entry
from cicbench.evaluation.stages import (
    STAGE_PREFIX,
    SplitImages,
    Stages,
    before_files,
    by_stage,
    stage_files,
)
from cicbench.io.files import StrPath
from cicbench.io.parsing import convert
from cicbench.notices import notice
from cicbench.ui.progress import progress_bar


class Route(Protocol):
    """One way from a stage's file to its captions."""

    def check(self, path: Path, stage: int | None) -> int:
        """Refuse a file that will not do, and give its stage."""
        ...

    def captions(self, path: Path, stage: int) -> list[Prediction]: ...


class Submission:
    """Opening one raises a single error that lists all its problems."""

    def __init__(
        self,
        path: StrPath,
        images: SplitImages,
        features: StrPath | None,
        model: str | Factory | None,
        image_folder: StrPath | None,
        device: str,
        task_identity: bool,
    ):
        self._path, self._images = Path(path), images
        self._problems: list[str] = []
        self._route: Route | None = None
        self._declaration: Declaration | None = None
        self._history: History | None = None
        self._stages: Stages = {}
        self.files: dict[int, Path] = {}
        self._is_ours = False
        if not self._path.exists():
            raise CicbenchError(f"The submission {path} does not exist. Check the path.")

        paths = stage_files(self._path) if self._path.is_dir() else []
        if not paths and (self._path.is_file() or self._path.name.startswith(STAGE_PREFIX)):
            paths = [self._path]
        if not paths:
            raise CicbenchError(
                f"{path} holds no stage. Give it a file for each task, such as "
                f"after-{images.bench.task_names[0]}.json or .safetensors."
            )
        self._read_records()
        self._declares_told = getattr(self._declaration, "task_identity", None) is not False
        self._is_told = task_identity and self._declares_told
        (captions, models), (before_captions, before_models) = (
            _by_kind(found) for found in (paths, before_files(self._path))
        )
        if captions and model is None:
            if passed_over := [path.name for path in (*before_models, *models)]:
                notice(f"{path}: taking the caption files, and passing over {some(passed_over)}.")
            if self._declares_told and not task_identity:
                self._problems.append(
                    f"--no-task-identity cannot change the caption files in {path}. If they were "
                    f"written without the task, put task_identity = false in {DECLARATION_FILE}."
                )
            self._read_captions(before_captions + captions)
        else:
            with self._collecting():
                self._route = self._choose_route(features, model, image_folder, device)
            if models and not before_models:
                self._read_captions(before_captions)
                before_captions = []
            self._check_models((before_models or before_captions) + (models or captions))
        refuse(list(dict.fromkeys(self._problems)))
        if absent := [task.name for task in images.bench if task.index not in self.files]:
            notice(f"{path} has no stage after {some(absent)}, so it cannot be ranked.")
        elif self._declaration is None:
            notice(f"{path} has no {DECLARATION_FILE}, so it cannot be ranked.")

    def entry(self, name: str | None) -> Entry:
        """Run the models, if there are any."""
        if self._route:
            todo = {stage: path for stage, path in self.files.items() if stage not in self._stages}
            with progress_bar("Captioning", len(todo)) as bar:
                for stage, path in todo.items():
                    self._add_stage(stage, self._route.captions(path, stage), path)
                    refuse(self._problems)
                    bar.advance()
        declaration = self._declaration
        own_name = self._path.resolve().name.removesuffix(".safetensors")
        suffix = NO_TASK_SUFFIX if self._is_told != self._declares_told else ""
        name = name or (declaration.name if declaration else own_name) + suffix
        facts: dict[str, object] = {"name": name}
        if self._is_ours:
            facts["decoding"] = "greedy"
        if self._is_ours or not self._is_told:
            facts["task_identity"] = self._is_told
        declared = msgspec.structs.asdict(declaration) if declaration else {}
        checked = convert(declared | facts, Declaration, "--name")
        return Entry(
            name=name,
            source="checkpoints" if self._route else "captions",
            stages=self._stages,
            decoding=checked.decoding,
            declaration=checked if declaration else None,
            history=self._history,
            is_told_task=self._is_told,
        )

    def _read_records(self) -> None:
        with self._collecting():
            self._declaration = read_declaration(self._path)
            if self._declaration and (fingerprint := self._declaration.fingerprint):
                origin = self._path / DECLARATION_FILE
                self._images.bench.check_same("another benchmark", fingerprint, origin)
        with self._collecting():
            # Only a RUN's: a user's own folder may well hold a history.json of their own.
            if self._declaration and "learner" in self._declaration.settings:
                self._history = read_history(self._path)

    def _read_captions(self, paths: list[Path]) -> None:
        for stage, path in self._by_stage(paths).items():
            with self._collecting():
                self._add_stage(stage, read_predictions(path), path)

    def _choose_route(
        self,
        features: StrPath | None,
        model: str | Factory | None,
        image_folder: StrPath | None,
        device: str,
    ) -> Route:
        from cicbench.workflows.routes import CheckpointRoute, ModelRoute  # these import torch

        if model is not None:
            return ModelRoute(self._images, model, image_folder, device, self._is_told)
        self._is_ours = True
        return CheckpointRoute(self._images, features, device, self._is_told)

    def _check_models(self, paths: list[Path]) -> None:
        if self._route is None:
            self._by_stage(paths)
        elif self._is_ours and self._path.is_file():  # one checkpoint says its own stage
            with self._collecting():
                self.files = {self._route.check(self._path, None): self._path}
        else:
            for stage, path in self._by_stage(paths).items():
                with self._collecting():
                    self._route.check(path, stage)

    def _by_stage(self, paths: list[Path]) -> dict[int, Path]:
        found, problems = by_stage(paths, self._images.bench)
        self.files |= found
        self._problems += problems
        return found

    def _add_stage(self, stage: int, predictions: list[Prediction], origin: Path) -> None:
        required = self._images.required_at(stage)
        self._stages[stage], problems = self._images.check(predictions, required, origin)
        self._problems += problems

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except CicbenchError as error:
            self._problems.append(str(error))


def _by_kind(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """The caption files, and the rest."""
    captions = [path for path in paths if path.suffix.lower() in SUFFIXES]
    return captions, [path for path in paths if path not in captions]
