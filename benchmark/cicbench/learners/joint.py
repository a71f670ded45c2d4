"""An upper bound: training on all the data so far."""

from cicbench import Learner, Lesson, Model


class Joint(Learner):
    """Continues from the last task's model, and validates on all the tasks so far."""

    role = "bound"
    old_data = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        old = lesson.memory.examples()
        lesson.memory.keep(example.image_id for example in lesson.examples)
        lesson.examples += old
        lesson.validation_tasks = list(range(lesson.index + 1))
