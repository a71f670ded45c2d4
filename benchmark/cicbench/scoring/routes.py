"""Captions from checkpoints: cicbench's own, or a user's through their factory."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

import torch

from cicbench.checkpoints.captioning import CheckpointCaptioner, load_captioner
from cicbench.checkpoints.checkpoint import Header
from cicbench.checkpoints.trained import TrainedModel, decoding_name, open_checkpoint
from cicbench.devices import choose_device
from cicbench.errors import CicbenchError
from cicbench.features.image_folders import image_digest, paths_of
from cicbench.features.origins import split_digest
from cicbench.features.store import Features
from cicbench.notices import notice
from cicbench.plugins import load_plugin
from cicbench.scoring.captioner import Captioner, Factory
from cicbench.scoring.declaration import MEASURED_KEYS
from cicbench.scoring.evidence import Evidence
from cicbench.scoring.options import Options
from cicbench.scoring.scorer import in_mixed_order
from cicbench.scoring.stages import BEFORE, SplitImages

_IMAGES_A_CALL = 64


class _Route:
    """One way from a stage's file to its captions. It notes what it sees in `evidence`."""

    def __init__(self, images: SplitImages, options: Options):
        self._images, self._options = images, options
        self._device = choose_device(options.device)
        self._first: tuple[Path, str] | None = None
        self.evidence = Evidence()
        self.can_caption_before = False
        """Whether the first stage's file also gives the stage before any task."""

    def _check_own(self, trained: TrainedModel, path: Path, stage: int | None) -> int:
        """Hold one of cicbench's checkpoints against its place in the submission."""
        header, bench = trained.header, self._images.bench
        if not self._options.task_identity:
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
        is_last = stage == len(bench) - 1
        recorded = {k: v for k, v in header.declared.items() if is_last or k not in MEASURED_KEYS}
        self.evidence.recorded = recorded
        return stage

    def _tasks_as_told(self, stage: int) -> Iterator[tuple[int, list[str]]]:
        """A task that is not yet learned is captioned as the latest learned one."""
        for index, image_ids in enumerate(self._images.by_task):
            yield min(index, stage), image_ids


class CheckpointRoute(_Route):
    def __init__(self, images: SplitImages, options: Options):
        super().__init__(images, options)
        self._features = None if options.features is None else Features(options.features)
        self.evidence.decoding = decoding_name(options.beam)
        self.evidence.task_identity = options.task_identity
        if self._features:
            self._features.check_dataset(images.bench)
            self._features.rows(list(images.file_names))
            self._features.check_numbers(images.bench)

    def check(self, path: Path, stage: int | None) -> int:
        """Refuse a file that will not do, and give its stage."""
        if stage == BEFORE:
            raise CicbenchError(f"{path}: the stage before any task needs captions, or --model.")
        trained = open_checkpoint(path, torch.device("cpu"), self._options.trust_code)
        stage = self._check_own(trained, path, stage)
        if self._features is None:
            raise CicbenchError("Checkpoints need the images' features. Give --features.")
        header, bench, features = trained.header, self._images.bench, self._features
        features.check_made_like(header.features, header.feature_size, path.parent, bench)
        features.array(trained.decoder.reads)
        self.can_caption_before = trained.decoder.from_scratch is False
        digests = features.split_digests(bench) if header.feature_digests else {}
        other = [
            s for s, digest in digests.items() if header.feature_digests.get(s, digest) != digest
        ]
        if header.feature_digests and not digests and stage == len(bench) - 1:
            notice(
                f"{features.path} does not record what it was made from, so cicbench cannot check "
                f"that it is of the images that {path.parent} was trained with."
            )
        if header.imported_sample and header.imported_sample != features.imported_sample(bench):
            other.append("train")
        if other:
            what = (
                "was made from other image files"
                if features.manifest.transform
                else "holds other numbers"
            )
            raise CicbenchError(
                f"{features.path} {what} for {' and '.join(other)} than the features that "
                f"{path.parent} was trained with. Give those features, or train again on these."
            )
        return stage

    def captions(self, path: Path, stage: int) -> list[tuple[str, str]]:
        assert self._features
        options, features = self._options, self._features
        trained = open_checkpoint(path, self._device, options.trust_code)
        trained = trained.untrained() if stage == BEFORE else trained
        predictions: list[tuple[str, str]] = []
        for task, image_ids in self._tasks_as_told(stage):
            told = task if options.task_identity and stage != BEFORE else None
            texts = trained.caption_stored(features, image_ids, told, options.beam)
            predictions += zip(image_ids, texts, strict=True)
        if (
            trained.needs_task
            and not options.task_identity
            and stage == len(self._images.bench) - 1
        ):
            chosen = (torch.from_numpy(features.pooled(ids)) for ids in self._images.by_task)
            self.evidence.router_accuracy_by_task = [
                (trained.route(pooled) == task).double().mean().item()
                for task, pooled in enumerate(chosen)
            ]
        return predictions


class ModelRoute(_Route):
    def __init__(self, images: SplitImages, options: Options):
        super().__init__(images, options)
        if not options.images:
            raise CicbenchError("--model needs the image files. Give --images.")
        model = options.model
        factory = load_plugin(model) if isinstance(model, str) else model
        if not callable(factory):
            raise CicbenchError(f"{model} is not a function. It should be factory(path, device).")
        if factory is load_captioner:
            factory = partial(factory, beam=options.beam, trust_code=options.trust_code)
        elif options.beam != 1:
            raise CicbenchError(f"--beam cannot reach {model}. Set the beam in that factory.")
        self._factory: Factory = factory
        paths = paths_of(images.bench, images.file_names, options.images)
        self._paths = dict(zip(images.file_names, paths, strict=True))

    def check(self, path: Path, stage: int | None) -> int:
        """The file is the factory's to open, never ours."""
        assert stage is not None
        return stage

    def captions(self, path: Path, stage: int) -> list[tuple[str, str]]:
        captioner, names = self._open(path, stage), self._images.bench.task_names
        groups: Iterable[tuple[str | None, list[str]]]
        if stage == BEFORE or not self._options.task_identity:
            # The tasks are mixed, so that no batch gives its task away.
            groups = [(None, in_mixed_order(self._paths))]
        else:
            groups = [(names[task], image_ids) for task, image_ids in self._tasks_as_told(stage)]
        predictions: list[tuple[str, str]] = []
        for task, all_ids in groups:
            for start in range(0, len(all_ids), _IMAGES_A_CALL):
                image_ids = all_ids[start : start + _IMAGES_A_CALL]
                texts = captioner.caption([self._paths[key] for key in image_ids], task)
                if not isinstance(texts, list | tuple) or len(texts) != len(image_ids):
                    raise CicbenchError(
                        f"The model of {path} was given {len(image_ids)} images, and "
                        f"answered {str(texts)[:80]}. It should give a list of as many captions."
                    )
                predictions += zip(image_ids, texts, strict=True)
        return predictions

    def _open(self, path: Path, stage: int) -> Captioner:
        captioner = self._factory(path, str(self._device))
        if not hasattr(captioner, "caption"):
            raise CicbenchError(
                f"For {path}, the factory gave a {type(captioner).__name__}. It should give an "
                "object with the method caption(image_paths, task)."
            )
        if isinstance(captioner, CheckpointCaptioner) and stage != BEFORE:
            self._check_own(captioner.trained, path, stage)
            self._check_files(captioner.trained.header, path)
        if isinstance(decoding := getattr(captioner, "decoding", None), str) and stage != BEFORE:
            self.evidence.decoding = decoding
        return captioner

    def _check_files(self, header: Header, path: Path) -> None:
        """The declaration describes the images that training had, so these must be the same."""
        split = self._images.split
        found = split_digest(header.features.transform, self._file_digests)
        if header.feature_digests.get(split, found) != found and not self._images.limit:
            raise CicbenchError(
                f"--images has other image files for {split} than the features that {path.parent} "
                "was trained with were made from. Give those images."
            )

    @cached_property
    def _file_digests(self) -> list[str]:
        return [image_digest(self._paths[key]) for key in sorted(self._paths)]
