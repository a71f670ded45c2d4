"""The sources of a submission that run a model: checkpoints, a user's factory, a pretrained one."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from cicbench import hub
from cicbench.checkpoints.captioning import CheckpointCaptioner, load_captioner
from cicbench.checkpoints.checkpoint import Header
from cicbench.checkpoints.trained import TrainedModel, decoding_name, open_checkpoint
from cicbench.code_digests import code_digests, listed_digests, reload_if_edited
from cicbench.devices import choose_device, choose_precision, report_device, without_tf32
from cicbench.errors import CicbenchError, Problems, if_memory_runs_out
from cicbench.features.encoders import CPU_BATCH
from cicbench.features.image_folders import Folders, file_digest, image_digest, repeated_files
from cicbench.features.origins import image_digests, split_digest
from cicbench.features.pixels import Pixels
from cicbench.features.prompts import VISION_LANGUAGE_MODEL, Prompter, search_options
from cicbench.features.store import Features
from cicbench.files import StrPath
from cicbench.images import open_image
from cicbench.models.decoders.pixels import pooled_pixels
from cicbench.parsing import convert
from cicbench.plugins import load_plugin
from cicbench.scoring.caption_matching import refuse
from cicbench.scoring.declaration import (
    DECLARATION_FILE,
    MEASURED_KEYS,
    UNKNOWN,
    Declaration,
)
from cicbench.scoring.stages import BEFORE, ScoredImages, by_stage, in_mixed_order, is_before
from cicbench.scoring.submission import (
    Captioner,
    Factory,
    Submission,
    add_caption_files,
    captions_and_models,
    declare_decoding,
    has_task_stages,
    open_folder,
)
from cicbench.storage.upgrades import fits_imported_sample

_IMAGES_A_CALL = 64
_AS_TRAINED = ("trained_learner_digest", "trained_decoder_digest")
_FEWER_AT_ONCE = "Give a pretrained model a smaller --batch-size, or give a narrower --beam."


def from_checkpoints(
    path: Path,
    scored: ScoredImages,
    *,
    features: StrPath | None = None,
    images: Folders | None = None,
    task_identity: bool = True,
    beam: int = 1,
    batch_size: int | None = None,
    device: str = "auto",
    trust_code: bool = False,
    allow_changed_code: bool = False,
) -> Submission:
    """Open a RUN or one checkpoint. Any caption files beside the checkpoints play no part."""
    problems, bench = Problems(), scored.bench
    submission = open_folder(path, scored, "checkpoints", problems)
    is_told = declare_decoding(submission, task_identity, beam)
    submission.declare(decoding=decoding_name(beam), task_identity=is_told)
    files: dict[int | None, Path] = {None: path}  # one checkpoint says its own stage
    if not path.is_file():
        named, wrong_names = by_stage(captions_and_models(path)[1], bench)
        files = dict(named.items())
        problems.found += wrong_names
    with problems.collecting():
        stored = None if features is None else _open_features(features, scored)
        open_on = partial(
            open_checkpoint,
            trust_code=trust_code,
            allow_changed_code=allow_changed_code,
            batch_size=batch_size,
        )
        run, chosen = _Run(submission, is_told), choose_device(device)
        for stage, file in files.items():
            with problems.collecting():
                if stage == BEFORE:
                    raise CicbenchError(f"{file}: the stage before any task needs --model.")
                trained = open_on(file, torch.device("cpu"))
                stage = run.check(trained, file, stage)
                if trained.decoder.reads == "pixels":
                    if features or not images:
                        raise CicbenchError(
                            f"{file.parent} was trained from pixels. Give --images, and no "
                            "--features."
                        )
                    stored = stored or _open_pixels(images, trained, scored, chosen)
                if stored is None:
                    raise CicbenchError("Checkpoints need the images' features. Give --features.")
                _check_features(stored, trained, scored, file.parent)
                opener = partial(open_on, file, chosen)
                has_before = stage == 0 and trained.has_untrained_model
                for each in [BEFORE, stage] if has_before else [stage]:
                    submission.models[each] = partial(run.captions, opener, each, stored, beam)
        if stored:
            submission.repeated_images = _count(stored.repeated_images(bench, scored.split), scored)
    refuse(list(dict.fromkeys(problems.found)))
    return submission


def from_factory(
    path: Path,
    scored: ScoredImages,
    *,
    model: str | Factory,
    images: Folders | None = None,
    task_identity: bool = True,
    beam: int = 1,
    device: str = "auto",
    trust_code: bool = False,
    allow_changed_code: bool = False,
    id_key: str | None = None,
    caption_key: str | None = None,
) -> Submission:
    """Open a user's own checkpoints. They are the factory's to read, and never ours."""
    problems = Problems()
    submission = open_folder(path, scored, "checkpoints", problems)
    submission.stages_are_certain = False
    is_told = declare_decoding(submission, task_identity, beam)
    captions, models = captions_and_models(path)
    if not has_task_stages(models):  # a factory may open files that end as caption files do
        captions, models = [], models + [c for c in captions if not (models and is_before(c))]
    before = [] if any(map(is_before, models)) else list(filter(is_before, captions))
    add_caption_files(submission, before, problems, id_key, caption_key)
    files, wrong_names = by_stage(models, scored.bench)
    problems.found += wrong_names
    with problems.collecting():
        paths = _model_images(scored, images)
        factory = _find_factory(model, beam, trust_code, allow_changed_code)
        if isinstance(model, str) and (digests := code_digests(load_plugin(model))):
            submission.declare(digests=submission.declaration.digests | {"factory": digests})
        submission.repeated_images = _repeated_files(scored, images)
        outside = _OutsideModel(submission, is_told, factory, paths, choose_device(device))
        submission.models = {s: partial(outside.captions, file, s) for s, file in files.items()}
    refuse(problems.found)
    return submission


def from_pretrained(
    scored: ScoredImages,
    *,
    model: str,
    images: Folders | None = None,
    prompt: str | None = None,
    images_are: str = "original",
    files: Sequence[StrPath] = (),
    beam: int = 1,
    batch_size: int | None = None,
    device: str = "auto",
) -> Submission:
    """Open an image-text-to-text model of transformers, untrained and with no task identity."""
    paths = list(_model_images(scored, images).values())
    base, chosen = hub.pinned(model.removeprefix(hub.HF_PREFIX)), choose_device(device)
    precision = choose_precision("auto", chosen)
    loaded = hub.load_weights(VISION_LANGUAGE_MODEL, base, precision).to(chosen)
    prompter = Prompter(base, prompt)
    contents = dict(zip(scored.ids, map(file_digest, paths), strict=True))
    fields: dict[str, Any] = {
        "name": zero_shot_name(base),
        "encoder": hub.HF_PREFIX + hub.split_revision(base)[0],
        "images": images_are,
        "pretraining": UNKNOWN,
        "from_scratch": False,
        "decoding": decoding_name(beam),
        "parameters": loaded.num_parameters(),
        "parameters_per_task": 0,
        "task_identity": False,
        "old_data": False,
        "settings": {"base": base, "prompt": prompter.prompt, "precision": precision},
        "digests": {"base": hub.file_digests(base)}
        | image_digests({scored.split: scored.ids}, contents),
    }
    if files:
        fields["digests"]["files"] = listed_digests(files)
        fields["settings"]["files"] = list(fields["digests"]["files"])

    def captions() -> Iterator[tuple[str, str]]:
        """The model learns nothing, so these are every stage's."""
        report_device(f"Captioning with {hub.short_name(base)}", chosen, precision)
        for start in range(0, len(paths), size := batch_size or CPU_BATCH):
            batch = slice(start, start + size)
            with without_tf32(), if_memory_runs_out("Captioning", _FEWER_AT_ONCE):
                opened = list(map(open_image, paths[batch]))
                texts = prompter.captions(loaded, opened, **search_options(beam))
            yield from zip(scored.ids[batch], texts, strict=True)

    return Submission(
        origin=model,
        images=scored,
        source="checkpoints",
        declaration=convert(fields, Declaration, model),
        repeated_images=_repeated_files(scored, images),
        models=dict.fromkeys(range(BEFORE, len(scored.bench)), captions),
    )


def zero_shot_name(model: str) -> str:
    return f"{hub.short_name(model)}-zero-shot"


class _Run:
    """The checkpoints of one of cicbench's runs, as a submission's stages."""

    def __init__(self, submission: Submission, is_told: bool):
        self._submission, self._is_told = submission, is_told
        self._first: tuple[Path, str] | None = None
        self._as_trained: dict[str, Any] = {}

    def check(self, trained: TrainedModel, path: Path, stage: int | None) -> int:
        """Check that the checkpoint belongs to this benchmark, run and stage. Return the stage."""
        submission, header = self._submission, trained.header
        bench = submission.images.bench
        if not header.task_identity:
            self._is_told = False
            submission.declare(task_identity=False)
        if not self._is_told:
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

    def captions(
        self, opener: Callable[[], TrainedModel], stage: int, features: Features, beam: int
    ) -> Iterator[tuple[str, str]]:
        trained = opener().untrained() if stage == BEFORE else opener()
        scored = self._submission.images
        for task, image_ids in _tasks_as_told(scored, stage):
            told = max(task, 0) if self._is_told else None  # the untrained model has one task
            with if_memory_runs_out("Captioning", _FEWER_AT_ONCE):
                texts = trained.caption_stored(features, image_ids, told, beam)
            yield from zip(image_ids, texts, strict=True)
        if trained.needs_task and not self._is_told and stage == len(scored.bench) - 1:
            pooled = (torch.from_numpy(features.pooled(ids)) for ids in scored.by_task)
            self._submission.router_accuracy_by_task = [
                (trained.route(each) == task).double().mean().item()
                for task, each in enumerate(pooled)
            ]


class _OutsideModel:
    """A user's factory, and the image files that its models are given."""

    def __init__(
        self,
        submission: Submission,
        is_told: bool,
        factory: Factory,
        paths: dict[str, Path],
        device: torch.device,
    ):
        self._submission, self._is_told, self._factory = submission, is_told, factory
        self._paths, self._device, self._run = paths, device, _Run(submission, is_told)

    def captions(self, path: Path, stage: int) -> Iterator[tuple[str, str]]:
        captioner, scored = self._open(path, stage), self._submission.images
        groups: list[tuple[str | None, list[str]]]
        if stage == BEFORE or not self._is_told:
            # The tasks are mixed, so that no batch gives its task away.
            groups = [(None, in_mixed_order(scored.ids))]
        else:
            groups = [(scored.bench[task].name, ids) for task, ids in _tasks_as_told(scored, stage)]
        for task, all_ids in groups:
            for start in range(0, len(all_ids), _IMAGES_A_CALL):
                image_ids = all_ids[start : start + _IMAGES_A_CALL]
                texts = captioner.caption([self._paths[key] for key in image_ids], task)
                if not isinstance(texts, list | tuple) or len(texts) != len(image_ids):
                    raise CicbenchError(
                        f"The model of {path} was given {len(image_ids)} images, and "
                        f"answered {str(texts)[:80]}. It should give a list of as many captions."
                    )
                yield from zip(image_ids, texts, strict=True)

    def _open(self, path: Path, stage: int) -> Captioner:
        captioner = self._factory(path, str(self._device))
        if not hasattr(captioner, "caption"):
            raise CicbenchError(
                f"For {path}, the factory gave a {type(captioner).__name__}. It should give an "
                "object with the method caption(image_paths, task)."
            )
        if isinstance(captioner, CheckpointCaptioner) and stage != BEFORE:
            self._run.check(captioner.trained, path, stage)
            self._check_files(captioner.trained.header, path)
        if isinstance(decoding := getattr(captioner, "decoding", None), str) and stage != BEFORE:
            self._submission.declare(decoding=decoding)
        return captioner

    def _check_files(self, header: Header, path: Path) -> None:
        """The declaration describes the images that training had, so these must be the same."""
        scored = self._submission.images
        found = split_digest(header.features.transform, self._file_digests)
        if header.feature_digests.get(scored.split, found) != found and not scored.limit:
            raise CicbenchError(
                f"--images has other image files for {scored.split} than the features that "
                f"{path.parent} was trained with were made from. Give those images."
            )

    @cached_property
    def _file_digests(self) -> list[str]:
        return [image_digest(self._paths[key]) for key in sorted(self._paths)]


def _tasks_as_told(scored: ScoredImages, stage: int) -> Iterator[tuple[int, list[str]]]:
    """A task that is not yet learned is captioned as the latest learned one."""
    for index, image_ids in enumerate(scored.by_task):
        yield min(index, stage), image_ids


def _open_features(path: StrPath, scored: ScoredImages) -> Features:
    features = Features(path)
    features.check_dataset(scored.bench)
    features.rows(scored.ids)
    features.check_numbers(scored.bench)
    return features


def _open_pixels(
    images: Folders, trained: TrainedModel, scored: ScoredImages, device: torch.device
) -> Pixels:
    pool, header = partial(pooled_pixels, trained.settings, device), trained.header
    made_by = {key: getattr(header.features, key) for key in ("encoder", "precision", "images")}
    return Pixels(scored.bench, images, scored.split, pool, size=header.feature_size, **made_by)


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


def _model_images(scored: ScoredImages, images: Folders | None) -> dict[str, Path]:
    if not images:
        raise CicbenchError("--model needs the image files. Give --images.")
    return scored.paths(images)


def _repeated_files(scored: ScoredImages, images: Folders | None) -> int:
    return _count(repeated_files(scored.bench, scored.split, images or ()), scored)


def _count(image_ids: Container[str], scored: ScoredImages) -> int:
    return sum(image_id in image_ids for image_id in scored.ids)


def _find_factory(
    model: str | Factory, beam: int, trust_code: bool, allow_changed_code: bool
) -> Factory:
    reload_if_edited(model)
    factory: Factory = load_plugin(model) if isinstance(model, str) else model
    if not callable(factory):
        raise CicbenchError(f"{model} is not a function. It should be factory(path, device).")
    if factory is load_captioner:
        return partial(
            load_captioner, beam=beam, trust_code=trust_code, allow_changed_code=allow_changed_code
        )
    if beam != 1:
        raise CicbenchError(f"--beam cannot reach {model}. Set the beam in that factory.")
    return factory
