"""A submission, and the sources of one that need no model: caption files, a result, the floor.

A source is a function that returns a `Submission`. Its keywords are the options of `evaluate` that
apply to it. It raises one error that lists every problem.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from cicbench.captions.reader import SUFFIXES
from cicbench.errors import CicbenchError, Problems, some
from cicbench.notices import notice
from cicbench.scoring.caption_matching import MatchedCaptions, match_captions, read_stage, refuse
from cicbench.scoring.declaration import (
    DECLARATION_FILE,
    NO_TASK_SUFFIX,
    Declaration,
    read_declaration,
)
from cicbench.scoring.floor import floor_caption
from cicbench.scoring.result import FLOOR_NAME, Result, Source
from cicbench.scoring.signature import CLEANED, signature_fields
from cicbench.scoring.stages import (
    BEFORE,
    STAGE_PREFIX,
    ScoredImages,
    by_stage,
    is_before,
    stage_files,
    stage_name,
)
from cicbench.storage.history import History, read_history
from cicbench.ui.progress import progress_bar


class Captioner(Protocol):
    """What the factory named by `--model` returns.

    It may also have the attribute `decoding`, such as "beam 3", which the result then declares.
    """

    def caption(self, image_paths: Sequence[Path], task: str | None) -> list[str]:
        """Return one caption for each image. `task` is None without task identity."""
        ...


Factory = Callable[[Path, str], Captioner]
"""Takes a stage's file or folder, and a device's name."""


@dataclass(kw_only=True)
class Submission:
    """An entry's declaration, and its captions of the images at each stage."""

    origin: object
    """What to call it in a message."""
    images: ScoredImages
    source: Source
    declaration: Declaration
    is_declared: bool = True
    """If not, `declaration` holds only a name and what cicbench saw, and is not stored."""
    captions: dict[int, dict[str, str]] = field(default_factory=dict)
    """By stage and image. A stage has all of a task's images, or none."""
    models: dict[int, Callable[[], Iterable[tuple[str, str]]]] = field(default_factory=dict)
    """The stages that are not captions yet, each with the function that captions it."""
    stages_are_certain: bool = True
    """Whether more than a file's name says which stage it is."""
    is_cleaned: bool = False
    """Whether markers, reasoning or a full stop were taken out of a caption."""
    history: History | None = None
    router_accuracy_by_task: list[float] | None = None
    repeated_images: int | None = None
    compact: bool = False
    """Whether its result is to keep only the statistics that tables and intervals need."""
    earlier: Result | None = None
    """The stored result that these captions are from. Its other metrics are kept."""

    @property
    def stages(self) -> list[int]:
        return sorted(self.captions.keys() | self.models.keys())

    def declare(self, **facts: Any) -> None:
        """Override declared values with observed ones, or with those of an option."""
        self.declaration = self.declaration.updated(facts, self.origin)

    def add(self, stage: int, matched: MatchedCaptions) -> list[str]:
        """Add a stage's captions, and return every problem with them."""
        required = self.images.required_at(stage)
        self.captions[stage], problems = self.images.whole_tasks(matched, required)
        self.is_cleaned |= matched.cleaned or self.images.drops_full_stops(
            matched.by_image.values()
        )
        return problems

    def caption(self) -> None:
        """Run the models, after which every stage is captions."""
        if not self.models:
            return
        written: dict[object, list[tuple[str, str]]] = {model: [] for model in self.models.values()}
        with progress_bar("Captioning", len(written) * len(self.images.ids)) as bar:
            for stage, model in self.models.items():
                for prediction in () if written[model] else model():  # stages may share a model
                    written[model].append(prediction)
                    bar.advance()
                matched = match_captions(written[model], self.images.wanted, self.place_of(stage))
                refuse(self.add(stage, matched))
                self.images.check_scorable(matched, if_empty=None)
        self.models = {}

    def place_of(self, stage: int) -> str:
        return f"{self.origin}, stage {stage_name(self.images.bench, stage)}"

    def cells(self) -> dict[tuple[int, int], dict[str, str]]:
        """Return the captions of each stage and task that has them."""
        return {
            (stage, task): {image_id: captions[image_id] for image_id in image_ids}
            for stage, captions in sorted(self.captions.items())
            for task, image_ids in enumerate(self.images.by_task)
            if not image_ids or image_ids[0] in captions
        }

    def frame(self) -> pd.DataFrame:
        """Return every caption as a row of stage, task, image_id and text."""
        bench = self.images.bench
        rows = [
            (stage_name(bench, stage), bench.task_names[task], image_id, text)
            for (stage, task), captions in self.cells().items()
            for image_id, text in captions.items()
        ]
        return pd.DataFrame(rows, columns=["stage", "task", "image_id", "text"])


def from_caption_files(
    path: Path,
    scored: ScoredImages,
    *,
    task_identity: bool = True,
    id_key: str | None = None,
    caption_key: str | None = None,
) -> Submission:
    problems = Problems()
    submission = open_folder(path, scored, "captions", problems)
    submission.stages_are_certain = False
    if not task_identity and submission.declaration.task_identity is not False:
        problems.found.append(
            f"--no-task-identity cannot change the caption files in {path}. If they were written "
            f"without the task, put task_identity = false in {DECLARATION_FILE}."
        )
    files, _ = captions_and_models(path)
    add_caption_files(submission, files, problems, id_key, caption_key)
    refuse(problems.found)
    return submission


def from_result(
    result: Result, origin: object, scored: ScoredImages, clean: bool = True
) -> Submission:
    """Load a stored result's captions, to be scored again without their model.

    Without `clean` they are taken exactly as stored.
    """
    bench, declared, signed = scored.bench, result.declaration, signature_fields(result.signature)
    bench.check_same(result.benchmark, result.fingerprint, origin)
    if declared and declared.fingerprint:
        bench.check_same("another benchmark", declared.fingerprint, origin)
    if result.source == "floor":
        submission = from_floor(scored)
        submission.earlier, submission.compact = result, result.compact
        return submission
    submission = Submission(
        origin=origin,
        images=scored,
        source=result.source,
        declaration=declared
        or Declaration(
            name=result.name,
            decoding=signed.get("decoding", ""),
            task_identity="task_identity" not in signed,
        ),
        is_declared=declared is not None,
        is_cleaned=CLEANED in signed,
        history=result.history,
        router_accuracy_by_task=result.router_accuracy_by_task,
        repeated_images=result.repeated_images,
        compact=result.compact,
        earlier=result,
    )
    for stage in range(BEFORE, len(bench)):
        rows = result.captions[result.captions["stage"] == stage_name(bench, stage)]
        if pairs := list(zip(rows["image_id"], rows["text"], strict=True)):
            matched = match_captions(pairs, scored.wanted, submission.place_of(stage), clean=clean)
            refuse(submission.add(stage, matched)[:1])
    if submission.captions.keys() <= {BEFORE}:
        raise CicbenchError(f"{origin} holds no captions of any task's stage. Evaluate it again.")
    return submission


def from_floor(scored: ScoredImages) -> Submission:
    """Build the image-blind floor as an entry. Later tasks get the latest task's caption."""
    blind = list(map(floor_caption, scored.bench))
    return Submission(
        origin=FLOOR_NAME,
        images=scored,
        source="floor",
        declaration=Declaration(name=FLOOR_NAME, role="check", task_identity=True, old_data=False),
        captions={
            stage: {
                image_id: blind[min(task, stage)]
                for task, image_ids in enumerate(scored.by_task)
                for image_id in image_ids
            }
            for stage in range(len(blind))
        },
    )


def open_folder(path: Path, scored: ScoredImages, source: Source, problems: Problems) -> Submission:
    """Start a submission from what lies beside its stages: a declaration, and a RUN's history."""
    if not path.exists():
        raise CicbenchError(f"The submission {path} does not exist. Check the path.")
    if not stage_files(path):
        raise CicbenchError(
            f"{path} holds no stage. Give it a file for each task, such as "
            f"{STAGE_PREFIX}{scored.bench.task_names[0]}.json or .safetensors."
        )
    declared, history = None, None
    with problems.collecting():
        declared = read_declaration(path)
        if declared and declared.fingerprint:
            origin = path / DECLARATION_FILE
            scored.bench.check_same("another benchmark", declared.fingerprint, origin)
        if declared and declared.trained_by_cicbench:  # a user's history.json may be anything
            history = read_history(path)
    submission = Submission(
        origin=path,
        images=scored,
        source=source,
        declaration=declared or Declaration(name="undeclared"),
        is_declared=declared is not None,
        history=history,
    )
    if declared is None:
        submission.declare(name=path.resolve().name.removesuffix(".safetensors"))
    elif declared.trained_by_cicbench and declared.decoding == "greedy":
        submission.declare(decoding="")  # that is how `train` decodes, and this may be other code
    return submission


def declare_decoding(submission: Submission, task_identity: bool, beam: int) -> bool:
    """Name an entry after its decoding options, and return whether it gets task identity."""
    declared = submission.declaration
    could_be_told = declared.task_identity is not False
    suffix = NO_TASK_SUFFIX if could_be_told and not task_identity else ""
    submission.declare(name=declared.name + suffix + (f"-beam{beam}" if beam > 1 else ""))
    if not task_identity:
        submission.declare(task_identity=False)
    return could_be_told and task_identity


def captions_and_models(path: Path) -> tuple[list[Path], list[Path]]:
    """List a submission's caption files, and the files or folders of its other stages."""
    files = stage_files(path)
    captions = [each for each in files if each.suffix.lower() in SUFFIXES]
    return captions, [each for each in files if each not in captions]


def has_task_stages(files: list[Path]) -> bool:
    return not all(map(is_before, files))


def add_caption_files(
    submission: Submission,
    files: list[Path],
    problems: Problems,
    id_key: str | None,
    caption_key: str | None,
) -> None:
    bench, wanted = submission.images.bench, submission.images.wanted
    stages, wrong_names = by_stage(files, bench)
    problems.found += wrong_names
    for stage, path in stages.items():
        with problems.collecting():
            matched = read_stage(path, wanted, path, id_key=id_key, caption_key=caption_key)
            problems.found += submission.add(stage, matched)
            name = stage_name(bench, stage)
            fix = f' If they are right, put confirmed_stages = ["{name}"] in {DECLARATION_FILE}.'
            is_confirmed = submission.declaration.confirms(name)
            submission.images.check_scorable(matched, None if is_confirmed else fix)


def report_unranked(submission: Submission) -> None:
    """Warn that an entry cannot be ranked, before the slow captioning starts."""
    stages = submission.stages
    if absent := [task.name for task in submission.images.bench if task.index not in stages]:
        notice(f"{submission.origin} has no stage after {some(absent)}, so it cannot be ranked.")
    elif not submission.is_declared:
        notice(f"{submission.origin} has no {DECLARATION_FILE}, so it cannot be ranked.")
