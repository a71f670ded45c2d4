"""A submission, and the sources of one that need no model: caption files, a result, the floor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pandas as pd

from cicbench.captions.columns import Keys
from cicbench.errors import CicbenchError, Problems
from cicbench.features.image_folders import Folders
from cicbench.files import StrPath
from cicbench.parsing import convert
from cicbench.scoring.caption_matching import MatchedCaptions, refuse
from cicbench.scoring.declaration import DECLARATION_FILE, Declaration, read_declaration
from cicbench.scoring.floor import floor_caption
from cicbench.scoring.result import FLOOR_NAME, Result, Source
from cicbench.scoring.signature import CLEANED, signature_fields
from cicbench.scoring.stages import BEFORE, ScoredImages, by_stage, stage_name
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


class Options(NamedTuple):
    """The arguments of `evaluate` that say how to open a submission, and how to caption."""

    split: str | None = None
    limit: int | None = None
    features: StrPath | None = None
    model: str | Factory | None = None
    images: Folders | None = None
    task_identity: bool = True
    beam: int = 1
    batch_size: int | None = None
    trust_code: bool = False
    allow_changed_code: bool = False
    id_key: str | None = None
    caption_key: str | None = None
    prompt: str | None = None
    images_are: str = "original"
    files: Sequence[StrPath] = ()
    device: str = "auto"

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        return cls(**{key: value for key, value in arguments.items() if key in cls._fields})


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
    problems: Problems = field(default_factory=Problems)
    """What is wrong with its files. They are reported together, once all have been opened."""

    def __post_init__(self) -> None:
        if declared := self.declaration.fingerprint:
            origin = f"The {DECLARATION_FILE} of {self.origin}"
            self.images.bench.check_same("another benchmark", declared, origin)

    @property
    def has_task_identity(self) -> bool:
        return self.declaration.task_identity is not False

    @property
    def stages(self) -> list[int]:
        return sorted(self.captions.keys() | self.models.keys())

    def declare(self, **facts: Any) -> None:
        """Override declared values with observed ones, or with those of an option."""
        self.declaration = self.declaration.updated(facts, self.origin)

    def add(self, stage: int, matched: MatchedCaptions) -> None:
        self.captions[stage] = matched.by_image
        self.is_cleaned |= matched.cleaned
        self.problems.found += matched.problems

    def caption(self) -> None:
        """Run the models, after which every stage is captions."""
        written: dict[object, list[tuple[str, str]]] = {model: [] for model in self.models.values()}
        with progress_bar("Captioning", len(written) * len(self.images.ids)) as bar:
            for stage, model in self.models.items():
                for prediction in () if written[model] else model():  # stages may share a model
                    written[model].append(prediction)
                    bar.advance()
                self.add(stage, matched := self.images.match(written[model], self.origin, stage))
                refuse(matched.problems)
                self.images.check_scorable(matched, if_empty=None)
        self.models = {}  # frees a pretrained model's weights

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


def from_result(
    result: Result, origin: object, scored: ScoredImages, clean: bool = True
) -> Submission:
    """Load a stored result's captions, to be scored again without their model.

    Without `clean` they are taken exactly as stored.
    """
    bench, declared, signed = scored.bench, result.declaration, signature_fields(result.signature)
    bench.check_same(result.benchmark, result.fingerprint, origin)
    if result.source == "floor":
        return replace(from_floor(scored), earlier=result, compact=result.compact)
    decoding, is_told = signed.get("decoding", ""), "task_identity" not in signed
    observed = Declaration(name=result.name, decoding=decoding, task_identity=is_told)
    submission = Submission(
        origin=origin,
        images=scored,
        source=result.source,
        declaration=declared or observed,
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
            submission.add(stage, scored.match(pairs, origin, stage, clean))
    refuse(submission.problems.found[:1])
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


def from_folder(path: Path, scored: ScoredImages, source: Source) -> Submission:
    """Start a submission from what lies beside its stages: a declaration, and a RUN's history."""
    problems, declared, history = Problems(), None, None
    with problems.collecting():
        declared = read_declaration(path)
        if declared and declared.trained_by_cicbench:  # a user's history.json may be anything
            history = read_history(path)
            if declared.decoding == "greedy":  # `train` decodes so, but this may be other code
                declared = declared.updated({"decoding": ""}, path)
    name = path.resolve().name.removesuffix(".safetensors")
    return Submission(
        origin=path,
        images=scored,
        source=source,
        declaration=declared or convert({"name": name}, Declaration, path),
        is_declared=declared is not None,
        stages_are_certain=False,
        history=history,
        problems=problems,
    )


def add_caption_files(submission: Submission, files: list[Path], options: Options) -> None:
    scored, keys = submission.images, Keys(options.id_key, options.caption_key)
    for stage, path in by_stage(files, scored.bench, submission.problems.found).items():
        with submission.problems.collecting():
            matched = scored.read(path, path, scored.required_at(stage), keys)
            submission.add(stage, matched)
            name = stage_name(scored.bench, stage)
            fix = f' If they are right, put confirmed_stages = ["{name}"] in {DECLARATION_FILE}.'
            scored.check_scorable(matched, None if submission.declaration.confirms(name) else fix)
