"""A user's arguments to a run that is ready to start."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cicbench.devices import choose_device, choose_precision
from cicbench.errors import CicbenchError
from cicbench.features.store import Features
from cicbench.io.files import StrPath
from cicbench.io.formats import read_toml
from cicbench.learners.learner import Learner
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.storage import as_benchmark
from cicbench.training.choice import Choice, choose
from cicbench.training.overfit import OVERFIT_SETTINGS
from cicbench.training.settings import Layer, preset
from cicbench.training.setup import Setup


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
) -> tuple[Setup, Choice]:
    """Check all that can be checked before the first step."""
    bench = as_benchmark(bench)
    layers: list[Layer] = [preset(bench.recipe.preset)]
    layers += [("--overfit", OVERFIT_SETTINGS)] if overfit else []
    layers += [(config, read_toml(Path(config)))] if config else []
    layers += [("--set", settings or {})]
    choice = choose(learner, layers)
    if overfit is not None and not 0 < overfit <= (most := len(bench[0].images("train"))):
        raise CicbenchError(f"--overfit takes 1 to {most:,} images, which the first task has.")

    stored = Features(features)
    stored.check_dataset(bench)
    stored.check_numbers(bench)
    stored.array(choice.reads)
    if choice.settings.augment and stored.manifest.views:
        stored.rows(bench.images("train")["image_id"].tolist(), views=True)
    stored.rows([key for split in ("train", "val") for key in bench.images(split)["image_id"]])
    for task in bench:
        if task.images("val").empty:
            notice(f"Task {task.name} has no validation images, so its last epoch will be kept.")
    chosen = choose_device(device)
    precision = choose_precision(precision, chosen)
    return Setup(bench, stored, choice.settings, seed, chosen, precision, overfit), choice
