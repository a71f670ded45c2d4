"""A whole RUN: every task in turn, from wherever it was stopped."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from cicbench.evaluation.declaration import DECLARATION_FILE
from cicbench.evaluation.history import HISTORY_FILE, History
from cicbench.io.files import StrPath
from cicbench.io.formats import json_bytes, toml_bytes
from cicbench.io.outputs import output_folder
from cicbench.learners.learner import Learner
from cicbench.models.checkpoint import Checkpoint
from cicbench.models.checkpoint_file import load_checkpoint, save_checkpoint
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark
from cicbench.training.loop import CURVES_FOLDER, RESUME_FOLDER, TaskLoop
from cicbench.training.overfit import least_loss
from cicbench.training.preparation import prepare
from cicbench.training.records import declare, use_of_units, with_sizes
from cicbench.training.setup import Setup
from cicbench.training.snapshot import Snapshot

_SETTINGS_FILE = "settings.toml"
_CHECKPOINT = "after-{}.safetensors"
_FILES = (_CHECKPOINT.format("*"), DECLARATION_FILE, HISTORY_FILE, _SETTINGS_FILE, CURVES_FOLDER)


def train(
    bench: Benchmark | StrPath,
    features: StrPath,
    out: StrPath,
    *,
    learner: str | type[Learner] = "ft",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    name: str | None = None,
    overfit: int | None = None,
    device: str = "auto",
    precision: str = "float32",
    force: bool = False,
) -> Path:
    """Train a learner on each task in turn, into the RUN folder `out`. A stopped run resumes.

    The recipe's preset is changed by the TOML file `config`, and then by `settings`. `overfit`
    makes a sanity check on that many training images.
    """
    setup, choice = prepare(
        bench, features, learner, seed, settings, config, overfit, device, precision
    )
    declaration, settings_text = declare(setup, choice, name), toml_bytes(choice.table())
    job = {"declaration": declaration, "features": setup.features.digest()}
    setup = dataclasses.replace(setup, run_id=hashlib.sha256(json_bytes(job)).hexdigest()[:16])
    with (
        output_folder(
            out, "a run", force=force, job=job, writes=_FILES, scratch=RESUME_FOLDER
        ) as folder,
        _own_torch_state(setup.device),
    ):
        history = History(benchmark=setup.bench.name)
        last = _learn_tasks(setup, choice.learner, history, folder)
        history.units = use_of_units(last)
        if overfit:
            examples = setup.training_examples(setup.bench[0])
            history.least_loss = least_loss(examples, last.model.predicts_start)
        (folder / DECLARATION_FILE).write_bytes(toml_bytes(with_sizes(declaration, last)))
        (folder / HISTORY_FILE).write_bytes(json_bytes(history))
        heading = f"# {choice.name} on {setup.bench.name}. Give this file to --config.\n"
        (folder / _SETTINGS_FILE).write_bytes(heading.encode() + settings_text)
    return Path(out)


def _learn_tasks(setup: Setup, learner: Learner, history: History, folder: Path) -> Checkpoint:
    checkpoint = None
    for task in setup.tasks:
        path = folder / _CHECKPOINT.format(task.name)
        finished = folder / RESUME_FOLDER / path.name
        if finished.exists():
            notice(f"Task {task.name} is already learned.")
        else:
            save_checkpoint(TaskLoop(setup, learner, task, checkpoint, folder).run(history), path)
            Snapshot(history, {"learner": learner.state}).save(finished)
        # Always through the files, so that a resumed run cannot differ from an unbroken one.
        checkpoint = load_checkpoint(path, setup.device)
        saved = Snapshot.load(finished, setup.device)
        learner.state, history.epochs = saved.groups.get("learner", {}), saved.history.epochs
        finished.with_name(f"during-{task.name}.safetensors").unlink(missing_ok=True)
    assert checkpoint
    return checkpoint


@contextmanager
def _own_torch_state(device: torch.device) -> Iterator[None]:
    """Leave the caller's generators as they were, and spare the CPU numbers below 1e-38.

    Closed gates and Adam's averages for rare words make such numbers, which are very slow.
    """
    with torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else []):
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
