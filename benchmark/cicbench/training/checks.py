"""The checks that a checkpoint gives `evaluate` the model that a learner trained."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from cicbench.checkpoints.trained import TrainedModel
from cicbench.errors import CicbenchError, some
from cicbench.learners.learner import Learner
from cicbench.models.batches import Batch
from cicbench.models.decoder import Decoder
from cicbench.models.model import Model, Prediction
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


class GradientWatch:
    """Finds tensors that a learner's loss depends on, but that are not trained or not saved."""

    def __init__(self, model: Model, learner: Learner, name: str, trained: Iterable[Tensor]):
        self._model, self._learner, self._name = model, learner, name
        self._trained = {id(tensor): tensor for tensor in trained}
        # Its keys are weak, so that a tensor which is made anew at each step drops out.
        self._sums = WeakTensorKeyDictionary()
        self._in_captions: set[int] = set()
        # An earlier task's model still has the gradients of its last step.
        self._leftovers = {id(each) for each in self._held() if each.grad is not None}

    def look(self, loss: Tensor, own_passes: Sequence[Prediction]) -> None:
        """Note what a step's loss depends on, and what all its passes over the batch do."""
        held = [each for each in self._held() if id(each) not in self._leftovers]
        for tensor in (*_leaves([loss]), *held):
            if id(tensor) not in self._trained:
                self._sums.setdefault(tensor, _checksum(tensor))
        reached = [set(map(id, _leaves(each.logits))) for each in own_passes]
        self._in_captions = set.intersection(*reached) if reached else set()

    def refuse_untrained(self) -> None:
        """A tensor that has changed is trained by the learner itself, which is as good."""
        idle = {
            id(tensor)
            for tensor, checksum in self._sums.items()
            if tensor.grad is not None and torch.equal(checksum, _checksum(tensor))
        }
        if not idle:
            return
        holders = {f"state[{key!r}]": each for key, each in self._learner.state.items()}
        holders |= {key: each for key, each in vars(self._learner).items() if key != "state"}
        holders |= {f"model.{key}": each for key, each in self._model.named_parameters()}
        names = [key for key, each in holders.items() if idle & set(map(id, tensors_in(each)))]
        raise CicbenchError(
            f"In {self._name}, {names[0] if names else 'a module or a tensor'} gets gradients, but "
            "is never trained. To train it, put its parameters in `state` in `start_task`: "
            "self.state.update(module.named_parameters()). If it is meant to stay as it is, as a "
            "teacher does, call its requires_grad_(False)."
        )

    def unsaved(self) -> dict[str, bool]:
        """Name the trained `state` that no checkpoint holds, and say if captions depend on it."""
        return {
            key: id(tensor) in self._in_captions
            for key, tensor in self._learner.state.items()
            if tensor.requires_grad and not _is_saved(tensor, self._learner, self._model)
        }

    def _held(self) -> list[Tensor]:
        return [t for t in tensors_in(vars(self._learner)) if t.requires_grad and t.is_leaf]


def _leaves(outputs: Iterable[Tensor]) -> Iterator[Tensor]:
    """Give the tensors that would get gradients from these."""
    waiting = [each.grad_fn for each in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def _checksum(tensor: Tensor) -> Tensor:
    return tensor.detach().double().square().sum()


def check_saved(unsaved: Mapping[str, bool], is_merged: bool, task: str, name: str) -> None:
    """What `end_task` has merged into the weights is saved with them."""
    if (needed := [key for key in unsaved if unsaved[key]]) and not is_merged:
        raise CicbenchError(
            f"After {task}, the model that {name} trained depends on {some(needed, 3)} in its "
            "`state`, which no checkpoint holds, so `evaluate` would score another model. Return "
            "that from `task_tensors`, and apply it in `use_task`."
        )
    if others := [key for key in unsaved if not unsaved[key]]:
        notice(
            f"{name} trains {some(others, 3)} in its `state`. That serves only the loss, so no "
            "checkpoint holds it."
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
