"""A bound with a small memory of old examples."""

from dataclasses import dataclass

from cicbench.learners.learner import Learner, Lesson
from cicbench.models.batches import of_some_images
from cicbench.models.decoder import Decoder
from cicbench.models.settings import Count, derived_seed


@dataclass(frozen=True)
class ReplaySettings:
    memory: Count = 100
    """Training images kept of each earlier task, with all their captions."""


class Replay(Learner):
    """Shuffles the memory into each epoch. A task's images are drawn once, and stay."""

    Settings = ReplaySettings
    settings: ReplaySettings
    keeps_old_data = True
    role = "bound"

    def start_task(self, model: Decoder, lesson: Lesson) -> None:
        for task, examples in enumerate(lesson.earlier):
            seed = derived_seed(lesson.seed, task, "memory")
            lesson.examples += of_some_images(examples, self.settings.memory, seed)
