"""Experience replay, with a small memory of old examples."""

from cicbench import Learner, Lesson, MemorySettings, Model


class Replay(Learner):
    """Shuffles the memory into each epoch. A task's images are sampled once, at its end."""

    Settings = MemorySettings
    settings: MemorySettings
    old_data = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        lesson.examples += lesson.memory.examples()

    def end_task(self, model: Model, lesson: Lesson) -> None:
        self.settings.fill(lesson.memory, lesson.seed_for("memory"))
