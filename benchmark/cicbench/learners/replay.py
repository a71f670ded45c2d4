"""Experience replay, with a small memory of old examples."""

from dataclasses import dataclass

from cicbench import Count, Learner, Lesson, Model


@dataclass(frozen=True)
class ReplaySettings:
    memory: Count = 100
    """How many training images are kept of each task, with all their captions."""


class Replay(Learner):
    """Shuffles the memory into each epoch. A task's images are drawn once, and stay."""

    Settings = ReplaySettings
    settings: ReplaySettings

    def start_task(self, model: Model, lesson: Lesson) -> None:
        lesson.examples += lesson.memory.examples()

    def end_task(self, model: Model, lesson: Lesson) -> None:
        lesson.memory.keep_random(self.settings.memory, lesson.seed_for("memory"))
