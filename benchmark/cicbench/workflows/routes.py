"""Captions from checkpoints: cicbench's own, or a user's through their factory."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from cicbench.devices import choose_device
from cicbench.errors import CicbenchError
from cicbench.evaluation.captioner import Factory
from cicbench.evaluation.predictions import Prediction
from cicbench.evaluation.stages import BEFORE, SplitImages
from cicbench.features.images import find_images
from cicbench.features.store import Features
from cicbench.io.files import StrPath
from cicbench.models.checkpoint_file import load_checkpoint
from cicbench.plugins import load_plugin

_IMAGES_A_CALL = 64


class CheckpointRoute:
    def __init__(
        self, images: SplitImages, features: StrPath | None, device: str, is_told_task: bool
    ):
        self._images, self._device = images, choose_device(device)
        self._is_told_task = is_told_task
        self._features = None if features is None else Features(features)
        self._first: tuple[Path, str] | None = None

    def check(self, path: Path, stage: int | None) -> int:
        if stage == BEFORE:
            raise CicbenchError(f"{path}: the stage before any task needs captions, or --model.")
        checkpoint = load_checkpoint(path, torch.device("cpu"))
        if not self._is_told_task:
            checkpoint.check_needs_no_task()
        header, bench = checkpoint.header, self._images.bench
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
        if self._features is None:
            raise CicbenchError("Checkpoints need the images' features. Give --features.")
        self._features.check_dataset(bench)
        self._features.check_made_like(
            header.features, header.architecture.feature_size, path.parent
        )
        if header.imported_sample not in (None, self._features.imported_sample(bench)):
            raise CicbenchError(
                f"{self._features.path} holds other numbers than {path.parent} was trained on, "
                "under the same encoder's name. Give the features that it was trained on."
            )
        self._features.rows(list(self._images.file_names))
        self._features.array(checkpoint.model.reads)
        return stage

    def captions(self, path: Path, stage: int) -> list[Prediction]:
        assert self._features
        checkpoint = load_checkpoint(path, self._device)
        predictions: list[Prediction] = []
        for task, image_ids in _tasks_as_told(self._images, stage):
            told = task if self._is_told_task else None
            texts = checkpoint.caption_stored(self._features, image_ids, told)
            predictions += map(Prediction, image_ids, texts)
        return predictions


class ModelRoute:
    def __init__(
        self,
        images: SplitImages,
        model: str | Factory,
        folder: StrPath | None,
        device: str,
        is_told_task: bool,
    ):
        if folder is None:
            raise CicbenchError("--model needs the image files. Give --images.")
        self._images, self._device = images, str(choose_device(device))
        self._is_told_task = is_told_task
        self._factory: Factory = load_plugin(model) if isinstance(model, str) else model
        if not callable(self._factory):
            raise CicbenchError(f"{model} is not a function. It should be factory(path, device).")
        paths = find_images(
            images.file_names.values(), folder, among=images.bench.images()["file_name"]
        )
        self._paths = dict(zip(images.file_names, paths, strict=True))

    def check(self, path: Path, stage: int | None) -> int:
        """The file is the factory's to open, never ours."""
        assert stage is not None
        return stage

    def captions(self, path: Path, stage: int) -> list[Prediction]:
        captioner = self._factory(path, self._device)
        if not hasattr(captioner, "caption"):
            raise CicbenchError(
                f"For {path}, the factory gave a {type(captioner).__name__}. It should give an "
                "object with the method caption(image_paths, task)."
            )
        predictions: list[Prediction] = []
        groups: Iterable[tuple[str | None, list[str]]] = _tasks_as_told(self._images, stage)
        if stage == BEFORE or not self._is_told_task:  # mixed, so that no batch gives a task away
            mixed = sorted(self._paths, key=lambda key: hashlib.sha256(key.encode()).digest())
            groups = [(None, mixed)]
        for task, all_ids in groups:
            for start in range(0, len(all_ids), _IMAGES_A_CALL):
                image_ids = all_ids[start : start + _IMAGES_A_CALL]
                texts = captioner.caption([self._paths[key] for key in image_ids], task)
                if not isinstance(texts, list | tuple) or len(texts) != len(image_ids):
                    raise CicbenchError(
                        f"The model of {path} was given {len(image_ids)} images, and "
                        f"answered {str(texts)[:80]}. It should give a list of as many captions."
                    )
                predictions += map(Prediction, image_ids, texts)
        return predictions


def _tasks_as_told(images: SplitImages, stage: int) -> Iterator[tuple[str, list[str]]]:
    """A task that is not yet learned is captioned as the latest learned one."""
    for index, image_ids in enumerate(images.by_task):
        yield images.bench.task_names[min(index, stage)], image_ids
