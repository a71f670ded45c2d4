"""Adam-NSCL (Wang et al., 2021): Adam's update, projected into the null space of earlier inputs.

The paper takes the eigenvalues within a factor of the smallest, which is about 0 here, and
rescales the projection. This takes those that sum to a share of the trace, and does not rescale.
"""

from dataclasses import dataclass
from typing import Annotated, Any, cast

import msgspec
import torch
from torch import Tensor

from cicbench import Learner, Lesson, Model

_WORD_ROWS = ("embedding.weight", "classifier.weight", "classifier.bias")


@dataclass(frozen=True)
class NsclSettings:
    null_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.05
    """The null space takes the smallest eigenvalues, up to this fraction of the trace."""


class Nscl(Learner):
    """`state` has, for each weight matrix, Σ x·xᵀ over its inputs x in all earlier tasks.

    After the first task, the biases and the embeddings are frozen. New words' rows are free.
    """

    Settings = NsclSettings
    settings: NsclSettings
    old_data = False
    needs_methods = ("layer_inputs",)

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._old_words = lesson.old_words
        self._projections = {name: self._projection(each) for name, each in self.state.items()}

    def adjust_gradients(self, model: Model) -> None:
        weights = model.trainable_parameters() if self.state else {}
        self._before_step = {name: each.detach().clone() for name, each in weights.items()}

    @torch.no_grad()
    def after_step(self, model: Model) -> None:
        while self._before_step:
            name, before = self._before_step.popitem()
            old = slice(self._old_words if name in _WORD_ROWS else None)
            weights, before = model.get_parameter(name)[old], before[old]
            if name in self._projections:
                before.addmm_(weights - before, self._projections[name])
            weights.copy_(before)
        del self._before_step  # a resumed run could not restore it

    @torch.no_grad()
    def end_task(self, model: Model, lesson: Lesson) -> None:
        for batch in lesson.batches():
            for name, inputs in cast(Any, model).layer_inputs(batch).items():
                self.state[name] = self.state.get(name, 0) + inputs.T @ inputs

    def _projection(self, covariance: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(covariance.cpu().double())
        null = vectors[:, values.cumsum(0) <= self.settings.null_share * values.cumsum(0)[-1]]
        projection: Tensor = null @ null.T
        return projection.float().to(covariance.device)
