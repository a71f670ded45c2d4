"""A bound on learning without transfer: a new model for each task."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from cicbench import Learner, Lesson, Model


class Separate(Learner):
    """Keeps each task's whole model, so it forgets nothing and shares nothing."""

    role = "bound"
    old_data = False
    only_changes_weights = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        if lesson.index:
            model.load_tensors(model.build(model.architecture).trained_tensors())

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        return {f"model.{name}": tensor for name, tensor in model.trained_tensors().items()}

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        assert task is not None
        own = {name.removeprefix("model."): tensor for name, tensor in tensors[task].items()}
        model.load_tensors(own, grow=True)
