"""Checks that a learner trains what it means to, and that a checkpoint holds what it trained."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cicbench.checkpoints.trained import TrainedModel
from cicbench.errors import CicbenchError
from cicbench.learners.learner import Learner
from cicbench.models.batches import Batch
from cicbench.models.decoder import Decoder
from cicbench.models.model import Model, Prediction
from cicbench.training.attributes import arrays_in

_TOLERANCE = 1e-3  # a learner may merge into the weights what it applied separately in training


def check_state(learner: Learner, name: str) -> None:
    for key, value in learner.state.items():
        if not (isinstance(key, str) and isinstance(value, Tensor)):
            raise CicbenchError(
                f"{name}'s state[{key!r}] is of the type {type(value).__name__}, but `state` can "
                "hold only tensors, under names. Wrap a number in torch.tensor, and put in a "
                "module's parameters with state.update(module.named_parameters())."
            )


def has_trainable_tensors(learner: Learner, model: Model) -> bool:
    held = arrays_in([model, vars(learner)])
    return any(isinstance(each, Tensor) and each.requires_grad for each in held)


def check_optimized(loss: Tensor, optimizer: Optimizer, learner: Learner) -> None:
    """Refuse a parameter that receives gradients but is in no optimizer, the learner's included."""
    held = {**vars(learner), **{f"state[{key!r}]": each for key, each in learner.state.items()}}
    names = {id(tensor): name for name, value in held.items() for tensor in arrays_in(value)}
    optimizers = [each for each in (optimizer, *held.values()) if isinstance(each, Optimizer)]
    optimized = {
        id(w) for each in optimizers for group in each.param_groups for w in group["params"]
    }
    for leaf in _leaves([loss]):
        if id(leaf) not in optimized and (isinstance(leaf, nn.Parameter) or id(leaf) in names):
            raise CicbenchError(
                f"In {type(learner).__name__}, {names.get(id(leaf), 'a module')} receives "
                "gradients but is not in the optimizer. To train it, add its parameters in "
                "`start_task`, with self.state.update(module.named_parameters()). Call "
                "requires_grad_(False) on a teacher model."
            )


def unsaved_state(passes: Sequence[Prediction], learner: Learner, model: Model) -> list[str]:
    """Name the tensors of `state` that all these passes depend on, and that no checkpoint holds."""
    reached = [set(map(id, _leaves(each.logits))) for each in passes]
    return [
        key
        for key, tensor in learner.state.items()
        if reached
        and all(id(tensor) in leaves for leaves in reached)
        and not _is_saved(tensor, learner, model)
    ]


def _leaves(outputs: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield the tensors that would receive gradients from these."""
    waiting = [each.grad_fn for each in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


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
        ours, theirs = (model.caption(batch.features, task) for model in (live, reloaded.bare))
        is_same = _is_close(logits, _logits(reloaded.bare, batch)) and ours == theirs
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
