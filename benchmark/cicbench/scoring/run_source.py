"""The checkpoints of one of cicbench's runs as a submission."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from cicbench.checkpoints.trained import TrainedModel, decoding_name, open_checkpoint
from cicbench.devices import choose_device
from cicbench.errors import CicbenchError, if_memory_runs_out
from cicbench.features.pixels import Pixels
from cicbench.features.store import Features
from cicbench.models.decoders.pixels import pooled_pixels
from cicbench.scoring.declaration import DECLARATION_FILE, MEASURED_KEYS
from cicbench.scoring.stages import BEFORE, ScoredImages, by_stage, stage_files
from cicbench.scoring.submission import Options, Submission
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
    run, features = RunChecker(submission), None
    # A single checkpoint may have any name, since its header says which stage it is.
    for stage, file in [(None, path)] if path.is_file() else named.items():
        with problems.collecting():
            if stage == BEFORE:
                raise CicbenchError(f"{file}: the stage before any task needs --model.")
            trained = _open(file, "cpu", options)
            stage = run.check(trained, file, stage)
            features = features or _open_features(trained, scored, options, file.parent)
            _check_features(features, trained, scored, file.parent)
            caption = partial(_caption, submission, file, features, options)
            for each in [BEFORE, 0] if stage == 0 and trained.has_untrained_model else [stage]:
                submission.models[each] = partial(caption, each)
    if features:
        repeated = features.repeated_images(scored.bench, scored.split)
        submission.repeated_images = len(set(scored.ids).intersection(repeated))


def _open(file: Path, device: str, options: Options) -> TrainedModel:
    trusted = options.trust_code, options.allow_changed_code
    return open_checkpoint(file, choose_device(device), *trusted, batch_size=options.batch_size)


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


class RunChecker:
    """Checks that checkpoints are of one run, and completes the declaration from them."""

    def __init__(self, submission: Submission):
        self._submission = submission
        self._first: tuple[Path, str] | None = None
        self._as_trained: dict[str, Any] = {}

    def check(self, trained: TrainedModel, path: Path, stage: int | None) -> int:
        """Check that the checkpoint belongs to this benchmark, run and stage. Return the stage."""
        submission, header = self._submission, trained.header
        bench = submission.images.bench
        if not header.task_identity:
            submission.declare(task_identity=False)
        if not submission.has_task_identity:
            trained.check_needs_no_task_identity()
        bench.check_same(header.benchmark, header.fingerprint, path)
        stage = len(header.tasks) - 1 if stage is None else stage
        if header.task_names != bench.task_names[: stage + 1]:
            raise CicbenchError(
                f"{path} has learned {', '.join(header.task_names)}, but should have learned "
                f"{', '.join(bench.task_names[: stage + 1])}. Was it renamed?"
            )
        self._first = self._first or (path, header.run)
        if header.run != self._first[1]:
            raise CicbenchError(f"{self._first[0]} and {path} are of different runs. Give one run.")
        if submission.is_declared:
            is_last = stage == len(bench) - 1
            known = {k: v for k, v in header.declared.items() if is_last or k not in MEASURED_KEYS}
            origin = path.parent / DECLARATION_FILE
            declared = submission.declaration.updated(self._as_trained, origin)
            valid = declared.validate_against(known, stage, origin)
            self._as_trained = {"settings": valid.settings, "digests": valid.digests}
            ran = valid.spec | trained.changed_code
            current = replace(ran.without(*_AS_TRAINED), allowed_changes={})
            ran = ran if valid.spec.differences(current) else valid.spec  # the change is harmless
            facts = {"settings": ran.settings, "digests": ran.digests}
            submission.declaration = valid.updated(facts | {"trained_by_cicbench": True}, origin)
        return stage


def _open_features(
    trained: TrainedModel, scored: ScoredImages, options: Options, run: Path
) -> Features:
    """Open what the model reads: stored features, or the image files."""
    header, bench = trained.header, scored.bench
    if trained.decoder.reads == "pixels":
        if options.features or not options.images:
            raise CicbenchError(f"{run} was trained from pixels. Give --images, and no --features.")
        pool = partial(pooled_pixels, trained.settings, choose_device(options.device))
        made = {key: getattr(header.features, key) for key in ("encoder", "precision", "images")}
        return Pixels(bench, options.images, scored.split, pool, size=header.feature_size, **made)
    if options.features is None:
        raise CicbenchError("Checkpoints need the images' features. Give --features.")
    features = Features(options.features)
    features.check_dataset(bench)
    features.rows(scored.ids)
    features.check_numbers(bench)
    return features


def _check_features(
    features: Features, trained: TrainedModel, scored: ScoredImages, run: Path
) -> None:
    """Check that these are the features that the run was trained with."""
    header, bench = trained.header, scored.bench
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
    if other and isinstance(features, Pixels):
        raise CicbenchError(
            f"--images has other image files for {scored.split} than {run} was trained with. Give "
            "those images, or train again on these."
        )
    if other:
        is_encoded = features.manifest.transform
        what = "was made from other image files" if is_encoded else "holds other numbers"
        raise CicbenchError(
            f"{features.path} {what} for {' and '.join(other)} than the features that "
            f"{run} was trained with. Give those features, or train again on these."
        )
