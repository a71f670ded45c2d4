"""One step of training: the optimizer, clipping, and weight decay that respects the learner."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cicbench.devices import autocast
from cicbench.errors import CicbenchError
from cicbench.learners.learner import Learner
from cicbench.models.batches import Batch
from cicbench.models.model import Model
from cicbench.training.settings import Settings

_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
_MARK = 1e-35
"""A gradient that is not 0, but far too small to move a weight."""


class TrainingStep:
    """An optimizer step on the model and the learner's `state`. Create it after `start_task`."""

    def __init__(self, model: Model, learner: Learner, settings: Settings, precision: str):
        self._model, self._learner = model, learner
        self._settings, self._precision = settings, precision
        # Frozen parameters are included, since a learner may unfreeze them later.
        learned = [tensor for tensor in learner.state.values() if tensor.requires_grad]
        unique = {id(each): each for each in (*model.parameters(), *learned)}
        self.tensors = [each for each in unique.values() if each.is_floating_point()]
        self.optimizer: torch.optim.Optimizer = _OPTIMIZERS[settings.optimizer](
            self.tensors,
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=model.device.type in ("cpu", "cuda"),
        )

    def __call__(self, batch: Batch) -> Tensor:
        """Take a step, and return its loss."""
        self.optimizer.zero_grad()
        with autocast(self._model.device, self._precision):
            loss = self._learner.loss(self._model, batch)
        if not loss.requires_grad:
            raise CicbenchError(
                f"The loss of {type(self._learner).__name__} has no gradient. If the learner takes "
                "no gradient step, call model.requires_grad_(False) in `start_task`, or set "
                "epochs=0. It then goes straight to `end_task`."
            )
        loss.backward()
        protected = self._adjust_gradients()
        if self._settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.tensors, self._settings.clip_norm)
        self.optimizer.step()
        for tensor, is_protected, before in protected:
            torch.where(is_protected, before, tensor.data, out=tensor.data)
        self._learner.after_step(self._model)
        return loss

    def _adjust_gradients(self) -> Sequence[tuple[Tensor, Tensor, Tensor]]:
        """Let the learner do so, and return each tensor, where it is protected, and a copy of it.

        A learner protects a weight by setting its gradient to 0, which decay would not heed. An
        unused word's gradient is 0 too, and that must decay. So those are marked beforehand.
        """
        adjusts = type(self._learner).adjust_gradients is not Learner.adjust_gradients
        decayed = self.tensors if self._settings.weight_decay else []
        watched = [tensor for tensor in decayed if adjusts or tensor._backward_hooks]
        for tensor in watched:
            if tensor.grad is not None and not tensor._backward_hooks:  # a hook has acted by now
                tensor.grad.add_(_MARK)
        self._learner.adjust_gradients(self._model)
        return [(t, t.grad == 0, t.detach().clone()) for t in watched if t.grad is not None]
