"""The checkpoints of one of cicbench's runs as a submission."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace

from cicbench.checkpoints.checkpoint import Header
from cicbench.checkpoints.trained import TrainedModel, decoding_name, open_checkpoint
from cicbench.devices import choose_device
from cicbench.errors import CicbenchError, if_memory_runs_out
from cicbench.features.store import Features
from cicbench.models.pixel_features import Pixels
from cicbench.scoring.declaration import DECLARATION_FILE, MEASURED_KEYS
from cicbench.scoring.stages import BEFORE, ScoredImages, by_stage, stage_files
from cicbench.scoring.submission import Options, Submission
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.run_spec import RunSpec
from cicbench.storage.upgrades import fits_imported_sample

FEWER_AT_ONCE = "Give a pretrained model a smaller --batch-size, or give a narrower --beam."
_AS_TRAINED = ("trained_learner_digest", "trained_decoder_digest")


def add_checkpoints(submission: Submission, path: Path, options: Options) -> None:
    """Add the stages of a RUN or of one checkpoint. Any caption files there play no part."""
    scored, problems = submission.images, submission.problems
    submission.stages_are_certain = True
    is_told = submission.has_task_identity
    submission.declare(decoding=decoding_name(options.beam), task_identity=is_told)
    named = {} if path.is_file() else by_stage(stage_files(path)[1], scored.bench, problems.found)
    features, first, changed_code = None, None, RunSpec()
    # A single checkpoint may have any name, since its header says which stage it is.
    for stage, file in [(None, path)] if path.is_file() else named.items():
        with problems.collecting():
            if stage == BEFORE:
                raise CicbenchError(f"{file}: the stage before any task needs --model.")
            trained = _open(file, "cpu", options)
            stage = _checked_stage(trained.header, scored.bench, file, stage)
            first = first or (file, trained.header.run)
            if trained.header.run != first[1]:
                raise CicbenchError(f"{first[0]} and {file} are of different runs. Give one run.")
            _complete_declaration(submission, trained, file, stage)
            changed_code = trained.changed_code
            features = features or _open_features(trained, scored, options, file.parent)
            _check_features(features, trained, scored.bench, file.parent)
            caption = partial(_caption, submission, file, features, options)
            for each in [BEFORE, 0] if stage == 0 and trained.has_untrained_model else [stage]:
                submission.models[each] = partial(caption, each)
    as_trained = submission.declaration.spec
    ran = as_trained | changed_code
    current = replace(ran.without(*_AS_TRAINED), allowed_changes={})
    if submission.is_declared and as_trained.differences(current):  # else the change is harmless
        submission.declare(settings=ran.settings, digests=ran.digests)
    if features:
        repeated = features.repeated_images(scored.bench, scored.split)
        submission.repeated_images = len(set(scored.ids).intersection(repeated))


def _open(file: Path, device: str, options: Options) -> TrainedModel:
    trusted = options.trust_code, options.allow_changed_code
    return open_checkpoint(file, device, *trusted, batch_size=options.batch_size)


def _caption(
    submission: Submission, file: Path, features: Features, options: Options, stage: int
) -> Iterator[tuple[str, str]]:
    scored, is_told = submission.images, submission.has_task_identity
    trained = _open(file, options.device, options)
    trained = trained.untrained() if stage == BEFORE else trained
    latest = max(stage, 0)  # a task that is not yet learned is captioned as the latest learned one
    for task, image_ids in enumerate(scored.by_task):
        told = min(task, latest) if is_told else None
        with if_memory_runs_out("Captioning", FEWER_AT_ONCE):
            texts = trained.caption_stored(features, image_ids, told, options.beam)
        yield from zip(image_ids, texts, strict=True)
    if trained.needs_task and not is_told and stage == len(scored.bench) - 1:
        pooled = (torch.from_numpy(features.pooled(ids)) for ids in scored.by_task)
        submission.router_accuracy_by_task = [
            (trained.route(each) == task).double().mean().item() for task, each in enumerate(pooled)
        ]


def _checked_stage(header: Header, bench: Benchmark, path: Path, stage: int | None) -> int:
    """Return a checkpoint's stage, which must be of this benchmark and agree with its name."""
    bench.check_same(header.benchmark, header.fingerprint, path)
    stage = len(header.tasks) - 1 if stage is None else stage
    if header.task_names != bench.task_names[: stage + 1]:
        raise CicbenchError(
            f"{path} has learned {', '.join(header.task_names)}, but should have learned "
            f"{', '.join(bench.task_names[: stage + 1])}. Was it renamed?"
        )
    return stage


def _complete_declaration(
    submission: Submission, trained: TrainedModel, path: Path, stage: int
) -> None:
    """Add what a checkpoint records to the declaration, which must not contradict it."""
    if not trained.header.task_identity:
        submission.declare(task_identity=False)
    if not submission.has_task_identity:
        trained.check_needs_no_task_identity()
    if submission.is_declared:
        is_last, recorded = stage == len(submission.images.bench) - 1, trained.header.declared
        known = {k: v for k, v in recorded.items() if is_last or k not in MEASURED_KEYS}
        origin = path.parent / DECLARATION_FILE
        submission.declaration = submission.declaration.validate_against(known, stage, origin)
        submission.declare(trained_by_cicbench=True)


def _open_features(
    trained: TrainedModel, scored: ScoredImages, options: Options, run: Path
) -> Features:
    """Open what the model reads: stored features, or the image files."""
    header, bench = trained.header, scored.bench
    if trained.decoder.reads != "pixels":
        if options.features is None:
            raise CicbenchError("Checkpoints need the images' features. Give --features.")
        return Features(options.features).checked(bench, scored.ids)
    if options.features or not options.images:
        raise CicbenchError(f"{run} was trained from pixels. Give --images, and no --features.")
    encoding = trained.settings, choose_device(options.device), header.features.images
    return Pixels(bench, options.images, *encoding, scored.split, header.feature_size)


def _check_features(features: Features, trained: TrainedModel, bench: Benchmark, run: Path) -> None:
    """Check that these are the features that the run was trained with."""
    header = trained.header
    features.check_made_like(header.features, header.feature_size, run, bench)
    features.array(trained.decoder.reads)
    digests = features.split_digests(bench) if header.feature_digests else {}
    if header.feature_digests and not digests:
        raise CicbenchError(
            f"{features.path} does not record what it was made from, so it cannot be the features "
            f"that {run} was trained with. Give those, or make these again."
        )
    other = [s for s, digest in digests.items() if header.feature_digests.get(s, digest) != digest]
    train_ids = bench[0].image_ids("train")
    if not fits_imported_sample(header.imported_sample, lambda n: features.pooled(train_ids[:n])):
        other.append("train")
    if other:
        what = "is of other image files" if features.manifest.transform else "holds other numbers"
        raise CicbenchError(
            f"{features.path} {what} for {' and '.join(other)} than {run} was trained with. Give "
            "the ones that it was trained with, or train again on these."
        )
