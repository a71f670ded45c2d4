"""The checks that a checkpoint gives `evaluate` the model that a learner trained."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cicbench.checkpoints.trained import TrainedModel
from cicbench.errors import CicbenchError, some
from cicbench.learners.learner import Learner
from cicbench.models.batches import Batch
from cicbench.models.decoder import Decoder
from cicbench.models.model import Model
from cicbench.notices import notice

_TOLERANCE = 1e-3  # a learner may merge into the weights what it applied separately in training


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor) and not value.is_sparse:
        yield value
    elif isinstance(value, nn.Module):
        yield from (*value.parameters(), *value.buffers())
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(inner)


def check_state(learner: Learner, name: str) -> None:
    for key, value in learner.state.items():
        if not (isinstance(key, str) and isinstance(value, Tensor)):
            raise CicbenchError(
                f"{name}'s state[{key!r}] is of the type {type(value).__name__}, but `state` can "
                "hold only tensors, under names. Wrap a number in torch.tensor, and put in a "
                "module's parameters with state.update(module.named_parameters())."
            )


def report_unsaved(learner: Learner, model: Model, name: str) -> None:
    """These are notices, since a tensor that serves only the loss needs no saving."""
    trained = {key: tensor for key, tensor in learner.state.items() if tensor.requires_grad}
    if lost := [key for key, tensor in trained.items() if not _is_saved(tensor, learner, model)]:
        notice(
            f"{name} trains {some(lost, 3)} in its `state`, which no checkpoint holds. If captions "
            "depend on that, return it from `task_tensors`, and apply it in `use_task`."
        )
    known = set(map(id, (*model.parameters(), *trained.values())))
    if idle := [
        key
        for key, value in vars(learner).items()
        if any(t.is_leaf and t.grad is not None and id(t) not in known for t in tensors_in(value))
    ]:
        notice(
            f"{name}'s {some(idle, 3)} gets gradients, but the loop neither trains nor saves it. "
            "To train it, put its parameters in `state` in `start_task`."
        )


@torch.no_grad()
def _is_saved(tensor: Tensor, learner: Learner, model: Model) -> bool:
    """Whether changing the tensor changes anything that goes into the checkpoint."""

    def saved() -> list[Tensor]:
        return [*learner.task_tensors(model).values()]

    if any(tensor.is_set_to(each) for each in (*saved(), *model.trained_tensors().values())):
        return True
    before, original = [each.clone() for each in saved()], tensor.clone()
    tensor.copy_(-1 - original)
    is_same = all(map(torch.equal, before, saved()))
    tensor.copy_(original)
    return not is_same


def attributes_of(learner: Learner) -> dict[str, tuple[int, int | None]]:
    """Describe a learner's attributes well enough to see which ones a hook sets or adds to."""
    return {
        key: (id(value), len(value) if isinstance(value, list | dict | set) else None)
        for key, value in vars(learner).items()
        if key != "state"
    }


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
