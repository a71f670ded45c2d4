"""A checkpoint and image files to captions."""

import operator
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cicbench.checkpoints.trained import (
    IMAGES_AT_ONCE,
    TrainedModel,
    decoding_name,
    open_checkpoint,
)
from cicbench.features.encoders import encoder_like
from cicbench.files import StrPath
from cicbench.models.decoders.pixels import pooled_pixels

LATEST = ""
"""Stands for the name of the last task learned."""


class CheckpointCaptioner:
    """A `Captioner` made of one of cicbench's checkpoints and the encoder that it names."""

    def __init__(self, trained: TrainedModel, beam: int):
        self.trained, self.beam, self.decoding = trained, beam, decoding_name(beam)
        if trained.decoder.reads != "pixels":
            self.encoder = encoder_like(trained.header.features, trained.device)

    def caption(self, image_paths: Sequence[StrPath], task: str | None = LATEST) -> list[str]:
        """By default, caption as the latest task learned. None means no task identity."""
        trained, index = self.trained, None if task is None else self.task_index(task)
        if (kind := trained.decoder.reads) == "pixels":
            paths = list(map(Path, image_paths))
            routes = trained.routes(index)
            pooled = pooled_pixels(trained.settings, trained.device, paths) if routes else None
            return trained.caption(np.array(paths, object), pooled, index, self.beam)
        size, captions = max(1, IMAGES_AT_ONCE // self.beam), []
        for start in range(0, len(image_paths), size):
            arrays = self.encoder.encode(image_paths[start : start + size], kind == "grid")
            features = arrays[kind].flatten(1, 2) if kind == "grid" else arrays[kind]
            captions += trained.caption(features, arrays["pooled"], index, self.beam)
        return captions

    def task_index(self, task: str) -> int:
        return self.trained.task_index(task or self.trained.header.task_names[-1])


def load_captioner(
    path: StrPath,
    device: str = "auto",
    *,
    beam: int = 1,
    trust_code: bool = False,
    allow_changed_code: bool = False,
) -> CheckpointCaptioner:
    """Open a checkpoint for captioning image files.

    `trust_code` lets the checkpoint import the outside decoder or learner that it names, and
    `allow_changed_code` lets that differ from the code that was trained.
    """
    trained = open_checkpoint(path, device, trust_code, allow_changed_code)
    return CheckpointCaptioner(trained, operator.index(beam))
