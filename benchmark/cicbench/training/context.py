"""What stays the same throughout a run."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from cicbench.checkpoints.checkpoint import Header, LearnedTask
from cicbench.devices import choose_device, choose_precision
from cicbench.features.store import Features
from cicbench.io.files import StrPath
from cicbench.io.formats import json_bytes, read_toml
from cicbench.io.parsing import convert
from cicbench.learners.learner import Learner
from cicbench.models.model import Model, Tensors
from cicbench.models.settings import without_numpy
from cicbench.scoring.declaration import UNKNOWN, Declaration, features_digest
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.training.config import Config, configure
from cicbench.training.data import TrainingData
from cicbench.training.settings import Layer, ignored, preset

_OVERFIT_SETTINGS = {"batch_size": 15, "epochs": 300, "learning_rate": 1e-3, "augment": False}


@dataclass(frozen=True)
class Context:
    config: Config
    data: TrainingData
    device: torch.device
    precision: str
    name: str | None = None
    """The entry's name, if the user gave one."""

    @cached_property
    def declaration(self) -> Declaration:
        """What can be declared before training. The rest is measured."""
        config, data, features = self.config, self.data, self.data.features.manifest
        fields: dict[str, Any] = config.declared(self.precision, features.views) | {
            "name": self.name or config.entry_name,
            "seed": data.seed,
            "notes": f"Trained by cicbench on {data.bench.name}.",
            "encoder": features.encoder,
            "images": features.images,
            "pretraining": UNKNOWN if config.decoder.from_scratch is False else "",
            "from_scratch": config.decoder.from_scratch,
            "decoding": "greedy",
            "task_identity": True,
            "role": "check" if data.overfit else config.learner.role,
            "fingerprint": data.bench.fingerprint,
            "features_digest": features_digest(self._feature_digests),
        }
        fields["settings"] |= {"overfit": data.overfit} if data.overfit else {}
        return convert(fields, Declaration, "The run's declaration")

    @cached_property
    def job(self) -> dict[str, object]:
        """A stopped run resumes only if this is the same."""
        return {"declaration": self.declaration, "features": self.data.features.digest()}

    def header(self, task_tensors: Sequence[Tensors]) -> Header:
        """Describe the checkpoint after as many tasks as the learner has given tensors for."""
        bench, features = self.data.bench, self.data.features
        tasks = list(zip(self.data.tasks, task_tensors, strict=False))
        ids = {word: number for task, _ in tasks for word, number in task.vocabulary.items()}
        return Header(
            benchmark=bench.name,
            fingerprint=bench.fingerprint,
            text=bench.recipe.text,
            language=bench.recipe.language,
            tasks=[LearnedTask(t.name, [*t.vocabulary.values()], [*kept]) for t, kept in tasks],
            words=sorted(ids, key=ids.__getitem__),
            max_words=self.config.settings.max_words,
            decoder=self.config.decoder_code,
            learner=self.config.test_time_code,
            features=features.provenance_for(bench),
            feature_size=features.size,
            feature_digests=self._feature_digests,
            run=hashlib.sha256(json_bytes(self.job)).hexdigest()[:16],
        )

    def new_model(self, task: int) -> Model:
        """Build an untrained model with room for this task and the earlier ones."""
        decoder = self.config.decoder
        architecture = self.header([{}] * (task + 1)).architecture(decoder, "Settings")
        return decoder.build(architecture).to(self.device)

    @cached_property
    def _feature_digests(self) -> dict[str, str]:
        return self.data.features.split_digests(self.data.bench)


def prepare(
    bench: Benchmark | StrPath,
    features: StrPath,
    learner: str | type[Learner] = "ft",
    *,
    decoder: str | type[Model] | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    name: str | None = None,
    overfit: int | None = None,
    device: str = "auto",
    precision: str = "float32",
) -> Context:
    """Check all that can be checked before the first step. The arguments are those of `train`."""
    bench = as_benchmark(bench)
    seed = convert(without_numpy(seed), int, "--seed")
    overfit = None if overfit is None else convert(without_numpy(overfit), int, "--overfit")
    layers: list[Layer] = [preset(bench.recipe.preset)]
    layers += [("--overfit", _OVERFIT_SETTINGS)] if overfit else []
    layers += [(config, read_toml(Path(config)))] if config else []
    own = dict(settings or {})
    if decoder and own.setdefault("decoder", decoder) != decoder:
        raise ignored("--set", "decoder", "beside --decoder")
    chosen = configure(learner, layers, [("--set", own)])
    data = TrainingData(bench, Features(features), chosen.settings, seed, overfit)
    chosen.decoder.check_features(chosen.decoder_settings, data.features.provenance)
    if chosen.settings.augment and "augment" in chosen.asked and not data.augments:
        raise ignored("--set", "augment", "with features that were made without --views")
    data.check(chosen.decoder.reads)
    where = choose_device(device)
    return Context(chosen, data, where, choose_precision(precision, where), name)
