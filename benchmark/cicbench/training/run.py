"""A whole RUN: every task in turn, from wherever it was stopped."""

import dataclasses
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from cicbench.checkpoints.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cicbench.checkpoints.trained import TrainedModel
from cicbench.devices import report_device, without_tf32
from cicbench.errors import CicbenchError, if_memory_runs_out
from cicbench.features.image_folders import Folders
from cicbench.files import StrPath
from cicbench.learners import router
from cicbench.learners.learner import Learner
from cicbench.learners.registry import find_learner
from cicbench.models.model import Model
from cicbench.models.pretrained import PretrainedModel
from cicbench.notices import notice
from cicbench.plugins import is_outside
from cicbench.scoring.declaration import DECLARATION_FILE, RECORDED_KEYS, Declaration
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.formats import json_bytes, toml_bytes
from cicbench.storage.history import HISTORY_FILE, History
from cicbench.storage.outputs import output_folder
from cicbench.training.checks import check_reloaded
from cicbench.training.context import Context, prepare
from cicbench.training.data import least_loss
from cicbench.training.loop import CURVES_FOLDER, EPOCH_SNAPSHOT, RESUME_FOLDER, TaskLoop
from cicbench.training.measures import use_of_units
from cicbench.training.snapshot import Progress, Snapshot

_CAPTIONS_COMPARED = 16
_SETTINGS_FILE = "settings.toml"
_CHECKPOINT = "after-{}.safetensors"
_FILES = (_CHECKPOINT.format("*"), DECLARATION_FILE, HISTORY_FILE, _SETTINGS_FILE, CURVES_FOLDER)
_UNDECLARED = (
    "{} does not declare `old_data`, so the run is in the open track if the learner keeps any "
    "state or makes examples. Put `old_data = False` in its class if no earlier image or caption "
    "could be replayed from what it keeps, and `old_data = True` otherwise."
)


def train(
    bench: Benchmark | StrPath,
    features: StrPath | None = None,
    out: StrPath | None = None,
    *,
    images: Folders | None = None,
    images_are: str = "original",
    learner: str | type[Learner] = "ft",
    decoder: str | type[Model] | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    init: StrPath | None = None,
    task_identity: bool = True,
    name: str | None = None,
    overfit: int | None = None,
    files: Sequence[StrPath] = (),
    device: str = "auto",
    precision: str = "float32",
    force: bool = False,
) -> Path:
    """Train a learner on each task in turn, into the RUN folder `out`. A stopped run resumes.

    `learner` and `decoder` are each a built-in name, `module:Class` or a class. The recipe's preset
    is changed by the TOML file `config`, and then by `settings`. `init` is a checkpoint whose
    weights the run starts from. Without `task_identity`, training and validation are told no task.
    `overfit` makes a sanity check on that many training images. `files` lists what your own code
    reads, so that runs from before and after an edit to those are told apart.

    With `images` in place of `features`, `decoder="hf:MODEL"` trains from pixels. `images_are`
    then declares what was done to the files.
    """
    if out is None:
        raise CicbenchError("Give `out`, the folder to write the run to.")
    context = prepare(
        bench,
        features,
        learner,
        images=images,
        images_are=images_are,
        decoder=decoder,
        seed=seed,
        settings=settings,
        config=config,
        init=init,
        task_identity=task_identity,
        name=name,
        overfit=overfit,
        files=files,
        device=device,
        precision=precision,
    )
    with (
        output_folder(
            out, "a run", force=force, job=context.job, writes=_FILES, scratch=RESUME_FOLDER
        ) as folder,
        _own_global_state(context.device),
        without_tf32(),
        if_memory_runs_out("Training", _less_memory(context.config.decoder)),
    ):
        report_device(f"Training {context.declaration.name}", context.device, context.precision)
        if context.config.old_data is None and is_outside(type(context.config.learner)):
            notice(_UNDECLARED.format(context.config.learner_name))
        progress, last = _learn_tasks(context, folder)
        costs = progress.measures.costs(context.device, context.precision)
        declaration = msgspec.structs.replace(_declaration(context, progress), costs=costs)
        (folder / DECLARATION_FILE).write_bytes(toml_bytes(declaration))
        (folder / HISTORY_FILE).write_bytes(json_bytes(_history(context, progress, last)))
        (folder / _SETTINGS_FILE).write_bytes(
            context.config.listing(context.data.bench.name).encode()
        )
    return Path(out)


def _less_memory(decoder: type[Model]) -> str:
    if not issubclass(decoder, PretrainedModel):
        return "Start anew with a smaller batch_size or a smaller model."
    pixels = "max_pixels, " * (decoder.reads == "pixels")
    return (
        "Repeat the command with a small micro_batch_size, with gradient_checkpointing=true or "
        "with a smaller caption_batch_size, as in --set micro_batch_size=5. The run then resumes. "
        f"To save more, start anew with {pixels}a smaller batch_size or base_precision=bfloat16."
    )


def _learn_tasks(context: Context, folder: Path) -> tuple[Progress, Checkpoint]:
    """Each task starts from a snapshot, so that a resumed run does not differ from a whole one."""
    finished, checkpoint = folder / RESUME_FOLDER / "finished.safetensors", None
    saved = Snapshot(Progress(History(benchmark=context.data.bench.name)))
    saved = Snapshot.load(finished) if finished.exists() else saved
    for task in context.data.tasks:
        if task.index < saved.progress.tasks_learned:
            notice(f"Task {task.name} is already learned.")
        else:
            saved = _learn_task(context, saved, checkpoint, finished)
        checkpoint = load_checkpoint(folder / _CHECKPOINT.format(task.name))
    assert checkpoint
    return saved.progress, checkpoint


def _learn_task(
    context: Context, saved: Snapshot, before: Checkpoint | None, finished: Path
) -> Snapshot:
    """Learn the next task, write its checkpoint, and return what the task after it needs."""
    data, task = context.data, context.data.tasks[saved.progress.tasks_learned]
    statistics, folder = saved.groups.get("router", {}), finished.parents[1]
    if (code := context.config.test_time_code) and find_learner(code.reference).needs_task:
        pooled = data.features.pooled(sorted(task.images("train")["image_id"]))
        statistics = router.with_task(statistics, torch.from_numpy(pooled))
    fitted = router.fit(statistics) if statistics else {}
    context.config.learner.state = saved.group("learner", context.device)
    loop = TaskLoop(context, saved.progress, before, fitted, folder)
    if before:
        # It is saved only now, with the attributes that `start_task` must set again on resuming.
        saved.save(finished)
        (folder / EPOCH_SNAPSHOT.format(before.header.task_names[-1])).unlink(missing_ok=True)
    checkpoint, progress = loop.run(), loop.progress
    if context.config.learner.from_scratch is False and context.declaration.from_scratch:
        raise CicbenchError(
            f"{context.config.learner_name} sets `from_scratch` during the run, which is too late "
            "to be declared. Put `from_scratch = False` in its class."
        )
    bare = TrainedModel(checkpoint, context.device).bare
    progress.measures.count_parameters(bare, checkpoint, before)

    declared = msgspec.structs.asdict(_declaration(context, progress))
    header = msgspec.structs.replace(
        checkpoint.header,
        run=(before or checkpoint).header.run,  # a resumed run keeps its id
        declared={key: declared[key] for key in RECORDED_KEYS if declared[key] is not None},
    )
    path = folder / _CHECKPOINT.format(task.name)
    save_checkpoint(dataclasses.replace(checkpoint, header=header), path)

    examples = data.training_examples(task.index)
    spread = examples[:: -(-len(examples) // _CAPTIONS_COMPARED)]
    batch = data.batch(loop.model, spread, np.random.default_rng(0))
    reloaded = TrainedModel(load_checkpoint(path), context.device)
    check_reloaded(loop.model, reloaded, batch, context.config.learner_name)
    progress.tasks_learned += 1
    return Snapshot(progress, {"learner": context.config.learner.state, "router": statistics})


def _declaration(context: Context, progress: Progress) -> Declaration:
    measured = progress.measures.declared(context.config.old_data)
    return msgspec.structs.replace(context.declaration, **measured)


@torch.no_grad()
def _history(context: Context, progress: Progress, last: Checkpoint) -> History:
    history, trained = progress.history, TrainedModel(last, context.device)
    if learner := trained.new_learner():
        used = [learner.used_units(tensors) for tensors in last.task_tensors]
        history.units = use_of_units(last.header.task_names, used)
    if context.data.overfit:
        examples, model = context.data.training_examples(0), trained.model_for(0)
        batches = context.data.batches(model, examples, np.random.default_rng(0))
        history.least_loss = least_loss(examples, sum(len(model(b).hidden) for b in batches))
    return history


@contextmanager
def _own_global_state(device: torch.device) -> Iterator[None]:
    """Leave the caller's generators as they were, and spare the CPU numbers below 1e-38.

    Sigmoids near 0 and Adam's averages for rare words make such numbers, which are very slow.
    """
    if device.type == "cuda":  # an earlier run's peak is not this one's
        torch.cuda.reset_peak_memory_stats(device)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else []):
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
