"""Captioning with a checkpoint. Validation, `evaluate` and `caption` all go through this."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import torch
from torch import Tensor

from cicbench.checkpoints.checkpoint import Checkpoint, load_checkpoint
from cicbench.checkpoints.code import changed_code
from cicbench.code_digests import reload_if_edited
from cicbench.devices import choose_device, without_tf32
from cicbench.errors import CicbenchError, some, unknown
from cicbench.features.store import Features
from cicbench.files import StrPath
from cicbench.learners import router
from cicbench.learners.learner import Learner
from cicbench.learners.registry import find_learner
from cicbench.models.batches import as_inputs
from cicbench.models.decoders import find_decoder
from cicbench.models.model import Model
from cicbench.models.pretrained import PretrainedModel
from cicbench.models.settings import derived_seed
from cicbench.parsing import convert
from cicbench.storage.run_spec import RunSpec

IMAGES_AT_ONCE = 512


class TrainedModel:
    """A checkpoint's model, with the learner's task-specific changes applied on demand.

    `bare` is a model that already has the checkpoint's weights, if the caller has one.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device, bare: Model | None = None):
        self.checkpoint, self.header, self.device = checkpoint, checkpoint.header, device
        self.decoder = find_decoder(self.header.decoder.reference)
        self.changed_code = RunSpec()
        """The code that runs and the code that was trained, if they differ."""
        learner = self.header.learner
        self.needs_task = learner is not None and find_learner(learner.reference).needs_task
        self._latest: tuple[int | None, Model] | None = None
        if bare is not None:
            self.bare = bare

    @cached_property
    def bare(self) -> Model:
        """The model without task-specific changes."""
        return self.checkpoint.build_model(self.decoder, self.device)

    @property
    def settings(self) -> Any:
        """The decoder's settings."""
        return self.header.architecture(self.decoder, self.checkpoint.origin).settings

    @property
    def has_untrained_model(self) -> bool:
        """Whether `untrained` is the model that its run began with, and can caption.

        It is not after `--init`, or if an outside decoder has a buffer that only training sets.
        """
        if "init_digest" in self.header.declared.get("settings", {}):
            return False
        return not self.header.decoder.is_outside or (
            self.checkpoint.weights.keys() <= self.untrained().checkpoint.weights.keys()
        )

    def new_learner(self) -> Learner | None:
        """Make the learner that acts at test time, if there is one."""
        if (code := self.header.learner) is None:
            return None
        kind = find_learner(code.reference)
        return kind(convert(code.settings, kind.Settings, f"{self.checkpoint.origin}, learner"))

    def model_for(self, task: int | None) -> Model:
        if (learner := self.new_learner()) is None:
            return self.bare
        if self._latest is None or self._latest[0] != task:
            model = self.checkpoint.build_model(self.decoder, self.device)
            model.has_extra_parts = not learner.only_changes_weights
            tensors = [
                {name: tensor.detach().to(self.device, copy=True) for name, tensor in kept.items()}
                for kept in self.checkpoint.task_tensors
            ]
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                learner.use_task(model, tensors, task)
            self._latest = task, model.to(self.device).eval()
        return self._latest[1]

    def untrained(self) -> "TrainedModel":
        """Return the model as its run initialised it for the first task."""
        header = msgspec.structs.replace(self.header, tasks=self.header.tasks[:1], learner=None)
        seed = derived_seed(header.declared.get("seed"), 0, "start")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self.decoder.build(header.architecture(self.decoder, self.checkpoint.origin))
        checkpoint = Checkpoint(header, model.trained_tensors(), [{}])
        return TrainedModel(checkpoint, self.device, model.to(self.device).eval())

    def task_index(self, name: str) -> int:
        if name not in self.header.task_names:
            raise unknown("learned task", name, self.header.task_names)
        return self.header.task_names.index(name)

    def check_needs_no_task_identity(self) -> None:
        if self.needs_task and not self.checkpoint.router:
            groups = {name.partition(".")[0] for task in self.header.tasks for name in task.tensors}
            raise CicbenchError(
                f"{self.checkpoint.origin} needs its task to choose its {some(sorted(groups))}, "
                "and has no router to predict it. Train it again to caption with no task identity."
            )

    def routes(self, task: int | None) -> bool:
        """Whether the router must choose the task, given this task identity."""
        return self.needs_task and (task is None or not self.header.task_identity)

    def route(self, pooled: Tensor) -> Tensor:
        """Return the task that the router chooses for each image."""
        self.check_needs_no_task_identity()
        return router.route(self.checkpoint.router, pooled)

    @torch.no_grad()
    @without_tf32()
    def caption(
        self, features: Any, pooled: Tensor | None, task: int | None, beam: int = 1
    ) -> list[str]:
        """Caption each row of `features`. `pooled` is needed only if the model `routes`."""

        def generate(rows: Any, task: int | None) -> list[str]:
            return self.model_for(task).caption(as_inputs(rows, self.device), task, beam)

        if not self.routes(task):
            return generate(features, task if self.header.task_identity else None)
        assert pooled is not None
        chosen = self.route(pooled)
        captions: dict[int, str] = {}
        for each in chosen.unique().tolist():
            rows = torch.where(chosen == each)[0].tolist()
            captions.update(zip(rows, generate(features[rows], each), strict=True))
        return [captions[row] for row in range(len(chosen))]

    def caption_stored(
        self, features: Features, image_ids: Sequence[str], task: int | None, beam: int = 1
    ) -> list[str]:
        size, captions = max(1, IMAGES_AT_ONCE // beam), []
        for start in range(0, len(image_ids), size):
            some_ids = image_ids[start : start + size]
            pooled = torch.from_numpy(features.pooled(some_ids)) if self.routes(task) else None
            captions += self.caption(
                features.read(self.decoder.reads, some_ids), pooled, task, beam
            )
        return captions


def open_checkpoint(
    path: StrPath,
    device: str | torch.device,
    trust_code: bool = False,
    allow_changed_code: bool = False,
    batch_size: int | None = None,
) -> TrainedModel:
    """Open and check a checkpoint file.

    Outside code that it names is imported only if trusted, and must be what it was trained with.
    """
    checkpoint = load_checkpoint(path)
    header = checkpoint.header
    parts = {"decoder": header.decoder, "learner": header.learner}
    outside = {part: code for part, code in parts.items() if code and code.is_outside}
    if outside and not trust_code:
        names = some(code.reference for code in outside.values())
        raise CicbenchError(
            f"{path} needs outside code: {names}. Importing code runs it. If you trust it, give "
            "--trust-code (trust_code=True in Python)."
        )
    for code in outside.values():
        reload_if_edited(code.reference)
    trained = TrainedModel(checkpoint, choose_device(str(device)))
    if batch_size and issubclass(trained.decoder, PretrainedModel):
        header.decoder.settings["caption_batch_size"] = batch_size
    for part, code in outside.items():
        trained.changed_code |= changed_code(part, code, path, allow_changed_code)
    trained.model_for(0)  # this checks the tensors
    return trained


def decoding_name(beam: int) -> str:
    if beam < 1:
        raise CicbenchError(f"The beam must be 1 (greedy) or wider, not {beam}.")
    return "greedy" if beam == 1 else f"beam {beam}"
