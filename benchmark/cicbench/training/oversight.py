"""Finding what a learner holds that neither a checkpoint nor a resumed run would have."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cicbench.errors import CicbenchError, some
from cicbench.learners.learner import Learner
from cicbench.models.model import Model
from cicbench.notices import notice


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
