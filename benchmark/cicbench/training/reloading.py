"""The check that a checkpoint gives `evaluate` the model that training made."""

import torch
from torch import Tensor

from cicbench.checkpoints.trained import TrainedModel
from cicbench.errors import CicbenchError
from cicbench.models.batches import Batch
from cicbench.models.decoder import Decoder
from cicbench.models.model import Model

_TOLERANCE = 1e-3  # a learner may merge into the weights what it applied separately in training


@torch.no_grad()
def check_reloaded(live: Model, reloaded: TrainedModel, batch: Batch, learner_name: str) -> None:
    """Compare the two on a batch of the latest task.

    A learner may apply its task's tensors in its loss alone, and leave the live model bare. That
    is as good, since validation has then gone through `use_task`.
    """
    task = len(reloaded.header.tasks) - 1
    logits = _logits(live.eval(), batch)
    if reloaded.header.learner:
        models = (reloaded.model_for(task), reloaded.bare)
        is_same = any(_is_close(logits, _logits(model, batch)) for model in models)
    else:
        captions = (model.caption(batch.features, task) for model in (live, reloaded.bare))
        is_same = _is_close(logits, _logits(reloaded.bare, batch)) and next(captions) == next(
            captions
        )
    if not is_same:
        raise CicbenchError(
            f"After {reloaded.header.task_names[task]}, the reloaded checkpoint gives other "
            f"outputs than the model that {learner_name} trained, so `evaluate` would score that. "
            "If the learner adds a hook or a module, return its tensors from `task_tensors`, and "
            "add it again in `use_task`. If the decoder keeps a tensor in a plain attribute, make "
            "that a parameter or a buffer. If it draws random numbers, do so only in training mode."
        )
    _check_stepper(reloaded.model_for(task), batch.features, task)


def _check_stepper(model: Model, features: Tensor, task: int) -> None:
    """The fast way to write captions must agree with the pass that was trained."""
    if not (isinstance(model, Decoder) and model.can_step):
        return
    stepped = model.caption(features, task)
    model.has_extra_parts = True
    whole = model.caption(features, task)
    model.has_extra_parts = False
    if sum(map(str.__ne__, stepped, whole)) > len(whole) / 2:  # rounding may break a tie or two
        raise CicbenchError(
            f"The `stepper` of {type(model).__name__} writes other captions than the pass that was "
            "trained. If the learner adds a hook or a module, take out its `only_changes_weights`. "
            "Otherwise, make `first_state` and `stepper` agree with `hidden_states`."
        )


def _logits(model: Model, batch: Batch) -> Tensor:
    return torch.cat([logits.flatten() for logits in model(batch).logits])


def _is_close(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, _TOLERANCE, _TOLERANCE)
