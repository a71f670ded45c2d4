"""An upper bound: training on all the data so far."""

from cicbench.learners.learner import Learner, Lesson
from cicbench.models.decoder import Decoder


class Joint(Learner):
    """Goes on from the last task's model, and picks its epoch on all the tasks so far."""

    keeps_old_data = True
    role = "bound"

    def start_task(self, model: Decoder, lesson: Lesson) -> None:
        for examples in lesson.earlier:
            lesson.examples += examples
        lesson.validation_tasks = list(range(lesson.index + 1))
