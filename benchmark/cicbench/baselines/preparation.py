"""A user's arguments to a run that is ready to start."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cicbench.baselines.learner import Learner
from cicbench.baselines.overfit import OVERFIT_SETTINGS
from cicbench.baselines.registry import LEARNERS, find_learner
from cicbench.baselines.settings import Layer, preset, resolve_settings
from cicbench.baselines.setup import Setup
from cicbench.devices import choose_device, choose_precision
from cicbench.errors import CicbenchError
from cicbench.features.store import Features
from cicbench.files import StrPath, read_toml
from cicbench.models.decoders import decoder_class
from cicbench.progress import notice
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.storage import as_benchmark


def prepare(
    bench: Benchmark | StrPath,
    features: StrPath,
    learner: str | type[Learner] = "ft",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    overfit: int | None = None,
    device: str = "auto",
    precision: str = "float32",
) -> tuple[Setup, str, Learner]:
    """Check all that can be checked before the first step."""
    bench = as_benchmark(bench)
    learner_name, learner_class = find_learner(learner)
    layers: list[Layer] = [preset(bench.recipe.preset)]
    layers += [("--overfit", OVERFIT_SETTINGS)] if overfit else []
    layers += [(config, read_toml(Path(config)))] if config else []
    layers += [("--set", settings or {})]
    others = {key: each.Settings for key, each in LEARNERS.items()}
    shared, own = resolve_settings(layers, learner_name, learner_class.Settings, others)
    reads = decoder_class(shared.decoder).reads
    if learner_class.needs_lstm and shared.decoder != "lstm":
        raise CicbenchError(
            f"{learner_name.upper()} is defined only for the plain LSTM captioner. "
            "Use --set decoder=lstm, or another learner."
        )
    if overfit is not None and not 0 < overfit <= (most := len(bench[0].images("train"))):
        raise CicbenchError(f"--overfit takes 1 to {most:,} images, which the first task has.")

    stored = Features(features)
    stored.check_dataset(bench)
    stored.array(reads)
    if shared.augment and stored.manifest.views:
        stored.rows(bench.images("train")["image_id"].tolist(), views=True)
    stored.rows([key for split in ("train", "val") for key in bench.images(split)["image_id"]])
    for task in bench:
        if task.images("val").empty:
            notice(f"Task {task.name} has no validation images, so its last epoch will be kept.")
    chosen = choose_device(device)
    setup = Setup(bench, stored, shared, seed, chosen, choose_precision(precision, chosen), overfit)
    return setup, learner_name, learner_class(own)
