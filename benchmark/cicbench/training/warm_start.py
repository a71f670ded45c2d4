"""`train --init`: starting from the weights of another run's checkpoint."""

import dataclasses
import hashlib
from pathlib import Path

import torch

from cicbench.checkpoints.checkpoint import load_checkpoint
from cicbench.errors import CicbenchError, some
from cicbench.io.files import StrPath
from cicbench.models.model import Model
from cicbench.notices import notice
from cicbench.scoring.declaration import UNKNOWN
from cicbench.training.config import Config
from cicbench.training.data import TrainingData

_CHANGE_WHAT_WEIGHTS_MEAN = ("image_at", "normalize_features", "base", "lora_alpha")


class WarmStart:
    """Only the checkpoint's tensors are read, so no code that it names is imported."""

    def __init__(self, path: StrPath, config: Config, data: TrainingData):
        self._checkpoint = load_checkpoint(path)
        header = self._checkpoint.header
        with Path(path).open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        is_first = header.declared.get("from_scratch")
        self.pretraining = f"a run on {header.benchmark}" if is_first else UNKNOWN
        self._check_decoder(config)
        data.features.check_made_like(header.features, header.feature_size, path, data.bench)
        if any(self._checkpoint.task_tensors):
            if config.decoder.from_scratch is False:
                raise CicbenchError(
                    f"{path} has what it learned in its learner's adapters, and --init takes only "
                    "the model's own weights. Give a checkpoint of a learner such as ft."
                )
            notice(f"--init takes the weights of {path}, without its learner's tensors.")

    def load_into(self, model: Model) -> None:
        """Words are matched by their text. One that the checkpoint lacks keeps its new rows."""
        known = {word: number for number, word in enumerate(self._checkpoint.header.words)}
        words = model.architecture.words
        ours = torch.tensor([number for number, word in enumerate(words) if word in known])
        theirs = torch.tensor([known[word] for word in words if word in known])
        # Built with the checkpoint's words, the model must fit its tensors.
        alike = self._built_like(model, list(known))
        self._checkpoint.check_fits(alike, "Give this run the sizes in that run's settings.toml.")
        larger = self._built_like(model, [*known, ""]).trained_tensors()
        own, tensors = model.trained_tensors(), dict(self._checkpoint.weights)
        for name, built in alike.trained_tensors().items():
            for axis, size in enumerate(built.shape):
                if size != larger[name].shape[axis]:  # this axis has a place for each word
                    rows = tensors[name].index_select(axis, theirs)
                    tensors[name] = own[name].detach().index_copy(axis, ours, rows)
        model.load_tensors(tensors, grow=True)

    def _built_like(self, model: Model, words: list[str]) -> Model:
        task_words = [list(range(len(words)))] * len(self._checkpoint.header.tasks)
        architecture = dataclasses.replace(model.architecture, words=words, task_words=task_words)
        with torch.random.fork_rng(devices=[]):
            return model.build(architecture)

    def _check_decoder(self, config: Config) -> None:
        header, origin = self._checkpoint.header, self._checkpoint.origin
        if header.decoder.reference != config.decoder_code.reference:
            raise CicbenchError(
                f"{origin} is of the decoder {header.decoder.reference}, and this run's is "
                f"{config.decoder_code.reference}. Give --init a checkpoint of the same decoder."
            )
        theirs = header.architecture(config.decoder, origin).settings
        if other := [
            f"{key}={getattr(theirs, key)}"
            for key in _CHANGE_WHAT_WEIGHTS_MEAN
            if getattr(theirs, key, None) != getattr(config.decoder_settings, key, None)
        ]:
            raise CicbenchError(f"{origin} was trained with {some(other)}. Set that here too.")
