"""The fixed inputs of a run: its configuration, data, device and initial weights."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from cicbench.checkpoints.checkpoint import Header, LearnedTask, load_checkpoint
from cicbench.devices import choose_device, choose_precision
from cicbench.errors import CicbenchError, some
from cicbench.features.image_folders import Folders
from cicbench.features.store import Features
from cicbench.files import StrPath
from cicbench.learners.learner import Learner
from cicbench.models.decoders.pixels import PixelDecoder
from cicbench.models.model import Model, Tensors
from cicbench.models.pixel_features import Pixels
from cicbench.models.settings import Count, without_numpy
from cicbench.notices import notice
from cicbench.parsing import convert
from cicbench.scoring.declaration import UNKNOWN, Declaration, features_digest
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.storage.run_spec import RunSpec
from cicbench.training.config import Config, configure_run
from cicbench.training.data import TrainingData
from cicbench.training.validation import picking_metric

_MUST_MATCH_INIT = ("image_at", "normalize_features", "base", "lora_alpha")


class WarmStart:
    """The checkpoint of `train --init`. No code that it names is imported."""

    def __init__(self, path: StrPath, config: Config, data: TrainingData):
        self.path, self._checkpoint = path, load_checkpoint(path)
        header = self._checkpoint.header
        was_from_scratch = header.declared.get("from_scratch")
        self.pretraining = f"a run on {header.benchmark}" if was_from_scratch else UNKNOWN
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
            for key in _MUST_MATCH_INIT
            if getattr(theirs, key, None) != getattr(config.decoder_settings, key, None)
        ]:
            raise CicbenchError(f"{origin} was trained with {some(other)}. Set that here too.")


@dataclass(frozen=True)
class Context:
    config: Config
    data: TrainingData
    device: torch.device
    precision: str
    name: str | None = None
    """The entry's name, if the user gave one."""
    warm_start: WarmStart | None = None
    files: Sequence[StrPath] = ()

    @cached_property
    def declaration(self) -> Declaration:
        """What can be declared before training. The rest is measured."""
        config, data, features = self.config, self.data, self.data.features.manifest
        is_pretrained = config.decoder.from_scratch is False or config.learner.from_scratch is False
        init = self.warm_start.path if self.warm_start else None
        pretraining = UNKNOWN if is_pretrained else self.warm_start and self.warm_start.pretraining
        spec = config.spec(self.precision, self.files, features.views, init)
        fields: dict[str, Any] = {
            "settings": spec.settings,
            "defaults": spec.defaults,
            "digests": spec.digests | data.features.source_digests(data.bench),
            "name": self.name or config.entry_name,
            "seed": data.seed,
            "notes": f"Trained by cicbench on {data.bench.name}.",
            "encoder": features.declared_encoder,
            "images": features.images,
            "pretraining": pretraining or "",
            "from_scratch": False if pretraining else config.decoder.from_scratch,
            "decoding": "greedy",
            "task_identity": config.settings.train_task_identity,
            "trained_by_cicbench": True,
            "role": "check" if data.overfit else config.learner.role,
            "fingerprint": data.bench.fingerprint,
            "features_digest": features_digest(self._feature_digests),
        }
        if data.overfit:
            images = {example.image_id for example in data.training_examples(0)}
            fields["settings"] |= {"overfit": len(images)}
        return convert(fields, Declaration, "The run's declaration")

    @cached_property
    def job(self) -> RunSpec:
        """A stopped run resumes only if this is the same."""
        return self.declaration.spec | RunSpec(facts={"features": self.data.features.digest()})

    def header(self, task_tensors: Sequence[Tensors], router: Tensors) -> Header:
        """Describe the checkpoint after as many tasks as there are `task_tensors`."""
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
            task_identity=self.config.settings.train_task_identity,
            has_own_adapters=self.config.learner.has_own_adapters and not self.warm_start,
            decoder=self.config.decoder_code,
            learner=self.config.test_time_code,
            features=features.provenance_for(bench),
            feature_size=features.size,
            feature_digests=self._feature_digests,
            router=list(router),
            run=self.job.digest,
        )

    def new_model(self, task: int) -> Model:
        """Build a model as the run would start it, with room for this task and the earlier ones."""
        decoder = self.config.decoder
        architecture = self.header([{}] * (task + 1), {}).architecture(decoder, "Settings")
        model = decoder.build(architecture)
        if self.warm_start:
            self.warm_start.load_into(model)
        return model.to(self.device)

    @cached_property
    def _feature_digests(self) -> dict[str, str]:
        return self.data.features.split_digests(self.data.bench)


def prepare(
    bench: Benchmark | StrPath,
    features: StrPath | None,
    learner: str | type[Learner] = "ft",
    *,
    images: Folders | None = None,
    images_are: str = "original",
    seed: int = 0,
    init: StrPath | None = None,
    name: str | None = None,
    overfit: int | None = None,
    files: Sequence[StrPath] = (),
    device: str = "auto",
    precision: str = "float32",
    **choices: Any,
) -> Context:
    """Check all that can be checked before the first step. The arguments are those of `train`."""
    bench = as_benchmark(bench)
    seed = convert(without_numpy(seed), int, "--seed")
    overfit = None if overfit is None else convert(without_numpy(overfit), Count, "--overfit")
    if bool(features) == bool(images):
        raise CicbenchError("Give either --features or, for --decoder hf:MODEL, --images.")
    chosen = configure_run(
        bench.recipe.preset, learner, overfit=overfit, from_pixels=bool(images), **choices
    )
    where = choose_device(device)
    if images and not issubclass(chosen.decoder, PixelDecoder):
        raise CicbenchError(
            "Only --decoder hf:MODEL trains from --images. For any other, run `cicbench features`, "
            "and give its output as --features."
        )
    if features and chosen.decoder.reads == "pixels":
        raise CicbenchError("This decoder reads pixels. Give --images in place of --features.")
    source = Pixels(bench, images, chosen.decoder_settings, where, images_are) if images else None
    data = TrainingData(bench, source or Features(str(features)), chosen.settings, seed, overfit)
    chosen.decoder.check_features(chosen.decoder_settings, data.features.provenance)
    data.check(chosen.decoder.reads)
    if metric := picking_metric(chosen.settings.pick_by):
        metric.check()
    warm_start = None if init is None else WarmStart(init, chosen, data)
    return Context(chosen, data, where, choose_precision(precision, where), name, warm_start, files)
