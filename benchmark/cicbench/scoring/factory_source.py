"""A user's own checkpoints as a submission. Their factory reads them, and cicbench never does."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cicbench.checkpoints.captioning import CheckpointCaptioner
from cicbench.code_digests import code_digests, reload_if_edited
from cicbench.devices import choose_device
from cicbench.errors import CicbenchError
from cicbench.features.image_folders import repeated_files
from cicbench.plugins import load_plugin
from cicbench.scoring.stages import (
    BEFORE,
    by_stage,
    has_task_stages,
    in_mixed_order,
    is_before,
    stage_files,
)
from cicbench.scoring.submission import Factory, Options, Submission, add_caption_files

_IMAGES_A_CALL = 64


def add_checkpoints(submission: Submission, path: Path, options: Options) -> None:
    """Add a stage for each checkpoint. The stage before any task may be a caption file instead."""
    scored, (captions, models) = submission.images, stage_files(path)
    if not has_task_stages(models):  # a factory may open files that end as caption files do
        captions, models = [], models + [c for c in captions if not (models and is_before(c))]
    if not any(map(is_before, models)):
        add_caption_files(submission, list(filter(is_before, captions)), options)
    files = by_stage(models, scored.bench, submission.problems.found)
    paths, factory = scored.paths(options.images), _find_factory(submission, options)
    repeated = repeated_files(scored.bench, scored.split, options.images or ())
    submission.repeated_images = len(paths.keys() & repeated)
    device = str(choose_device(options.device))

    def caption(file: Path, stage: int) -> Iterator[tuple[str, str]]:
        captioner = factory(file, device)
        if not hasattr(captioner, "caption"):
            raise CicbenchError(
                f"For {file}, --model returned {captioner!r:.60}. It should return an object with "
                "the method caption(image_paths, task)."
            )
        if isinstance(captioner, CheckpointCaptioner):  # only `run_source` checks a run's inputs
            raise CicbenchError(f"{file} is of a cicbench run. Give --features, and no --model.")
        if isinstance(decoding := getattr(captioner, "decoding", None), str) and stage != BEFORE:
            submission.declare(decoding=decoding)
        for task, image_ids in _batches(submission, stage):
            texts = captioner.caption([paths[key] for key in image_ids], task)
            if not isinstance(texts, list | tuple) or len(texts) != len(image_ids):
                raise CicbenchError(
                    f"The model of {file} was given {len(image_ids)} images, and answered "
                    f"{str(texts)[:80]}. It should give a list of as many captions."
                )
            yield from zip(image_ids, texts, strict=True)

    submission.models = {stage: partial(caption, file, stage) for stage, file in files.items()}


def _find_factory(submission: Submission, options: Options) -> Factory:
    """Import the factory if it is given by name, and record its code in the declaration."""
    reload_if_edited(model := options.model)
    factory = load_plugin(model) if isinstance(model, str) else model
    if not callable(factory):
        raise CicbenchError(f"{model} is not a function. It should be factory(path, device).")
    if isinstance(model, str) and (digests := code_digests(factory)):
        submission.declare(digests=submission.declaration.digests | {"factory": digests})
    if options.beam != 1:
        raise CicbenchError(f"--beam cannot reach {model}. Set the beam in that factory.")
    return factory


def _batches(submission: Submission, stage: int) -> Iterator[tuple[str | None, list[str]]]:
    """Yield each call's task and images. A task not yet learned is named as the latest learned."""
    scored, is_told = submission.images, stage != BEFORE and submission.has_task_identity
    # Without task identity the tasks are mixed, so that no batch gives its task away.
    for index, image_ids in enumerate(scored.by_task if is_told else [in_mixed_order(scored.ids)]):
        task = scored.bench[min(index, stage)].name if is_told else None
        for start in range(0, len(image_ids), _IMAGES_A_CALL):
            yield task, image_ids[start : start + _IMAGES_A_CALL]
