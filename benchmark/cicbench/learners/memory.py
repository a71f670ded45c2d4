"""The replay buffer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from cicbench.errors import CicbenchError
from cicbench.models.batches import Example, shuffled_by_image
from cicbench.models.settings import Count, CountOrZero


class Memory:
    """A replay buffer of training images, each with all its captions. It is `lesson.memory`.

    The loop saves it. The run declares, as `memory`, the most images that it kept of any one task.
    To declare one budget for all tasks instead, call `keep_within` or set `total`.
    """

    def __init__(
        self,
        task: int = 0,
        examples_of: Callable[[int], list[Example]] = lambda _: [],
        rng: Callable[[], np.random.Generator] = np.random.default_rng,
        by_image: bool = False,
    ):
        self._task, self._examples_of, self._rng = task, examples_of, rng
        self._by_image = by_image
        self.total: int | None = None
        self._examples: dict[int, list[Example]] = {}
        self._everything: list[Example] = []

    def keep(self, image_ids: Iterable[str]) -> None:
        """Add training images of the current task."""
        wanted = {*self.image_ids(self._task), *image_ids}
        if foreign := wanted - {example.image_id for example in self._examples_of(self._task)}:
            raise CicbenchError(
                f"A memory can take in only training images of the current task, and "
                f"{min(foreign)} is not one. Keep a task's images by the end of its own `end_task`."
            )
        self._hold(self._task, wanted)

    def keep_random(self, images: int, seed: int) -> None:
        """Add this many random training images of the current task."""
        image_ids = sorted({example.image_id for example in self._examples_of(self._task)})
        chosen = np.random.default_rng(seed).permutation(len(image_ids))[:images]
        self.keep(image_ids[place] for place in chosen)

    def keep_within(self, total: int, seed: int) -> None:
        """Add random images of the current task, and keep at most `total` images over all tasks.

        Earlier tasks' images are dropped to make room, so that the shares are as equal as possible.
        """
        rng = np.random.default_rng(seed)
        by_task = [self.image_ids(task) for task in range(self._task)]
        by_task.append(sorted({example.image_id for example in self._examples_of(self._task)}))
        shuffled = [[ids[place] for place in rng.permutation(len(ids))] for ids in by_task]
        in_turns = [key for turn in zip_longest(*shuffled) for key in turn if key is not None]
        self.total, chosen = int(total), set(in_turns[:total])
        for task, image_ids in enumerate(by_task):
            self._hold(task, chosen.intersection(image_ids))

    def drop(self, image_ids: Iterable[str]) -> None:
        """Remove images permanently."""
        dropped = set(image_ids)
        for task in list(self._examples):
            self._hold(task, set(self.image_ids(task)) - dropped)

    def examples(self, task: int | None = None) -> list[Example]:
        """Return the stored examples of one task, or of all tasks in their order."""
        return list(self._everything if task is None else self._examples.get(task, []))

    def image_ids(self, task: int | None = None) -> list[str]:
        """Return the ids of the stored images of one task, or of all tasks."""
        return list(dict.fromkeys(example.image_id for example in self.examples(task)))

    def sample(self, count: int) -> list[Example]:
        """Sample `count` examples without replacement, or return all if there are fewer.

        The run's seed determines the sample. With `group_by_image`, an image's captions are
        sampled together.
        """
        if self._by_image:
            return shuffled_by_image(self._everything, self._rng())[:count]
        size = len(self._everything)
        chosen = self._rng().choice(size, min(count, size), replace=False)
        return [self._everything[place] for place in chosen]

    def state_dict(self) -> dict[int, list[str]]:
        """Return the image ids by task, for the loop to save."""
        return {task: self.image_ids(task) for task in self._examples}

    def load_state_dict(self, kept: Mapping[int, list[str]]) -> None:
        """Restore what `state_dict` returned. The loop calls this."""
        for task in {*self._examples, *kept}:
            self._hold(task, set(kept.get(task, ())))

    def _hold(self, task: int, image_ids: set[str]) -> None:
        found = self._examples_of(task) if image_ids else []
        self._examples[task] = [example for example in found if example.image_id in image_ids]
        self._everything = [e for index in sorted(self._examples) for e in self._examples[index]]


@dataclass(frozen=True)
class MemorySettings:
    """The settings `memory` and `memory_total`, for a learner that stores random old images.

    Subclass this as the learner's `Settings`, and call
    `self.settings.fill(lesson.memory, lesson.seed_for("memory"))` in `end_task`.

    Attributes:
        memory: How many training images are kept of each task, with all their captions.
        memory_total: If above 0, it replaces `memory` with one budget of images for all tasks
            together.
    """

    memory: Count = 100
    memory_total: CountOrZero = 0

    def fill(self, memory: Memory, seed: int) -> None:
        """Add the current task's share of images to the memory."""
        if self.memory_total:
            memory.keep_within(self.memory_total, seed)
        else:
            memory.keep_random(self.memory, seed)
