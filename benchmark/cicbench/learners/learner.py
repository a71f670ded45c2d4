"""The hooks of the training loop. A learner that overrides none is plain fine-tuning."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from torch import Tensor

from cicbench import Batch, Epoch, Example, Memory, Model, NoSettings, derived_seed
from cicbench.code_digests import record_definition


def _outside_the_loop(*_: Any) -> Any:
    raise NotImplementedError("This lesson was made outside the training loop.")


@dataclass
class Lesson:
    """The current task, as a learner sees it.

    Attributes:
        name: The task's name.
        index: The task's position in the order of learning, from 0.
        seed: The run's seed.
        words: The ids of the words in the task's vocabulary, in ascending order. Ids belong to
            the benchmark, so a word has the same id in every task, and this list can have gaps.
            They index the rows of the model's `embedding` and `classifier`. The word with the
            id `i` is `model.architecture.words[i]`.
        old_words: The number of words in all earlier tasks. New words have ids from here on.
        examples: The training set. `start_task` may change it, for example to add old examples.
        batches: `batches()` makes one more pass over `examples`, in a random order.
        batch: `batch(examples)` turns the examples that you choose into one batch.
        validation_tasks: The indices of the tasks whose mean validation score selects the best
            epoch. `start_task` may add earlier tasks. Their validation images are then old data.
        memory: The replay buffer, which persists across tasks.
        make_example: `make_example(text, features, task)` creates a synthetic example. `features`
            is like one row of `batch.features`. `task` is the index of the task whose vocabulary
            the text uses. The example counts as an old image only if its features equal one's.
        kept_epoch: In `end_task`, the epoch whose weights the model has, or None if none ran.
    """

    name: str
    index: int
    seed: int
    words: Tensor
    old_words: int
    batches: Callable[[], Iterator[Batch]]
    examples: list[Example]
    validation_tasks: list[int]
    batch: Callable[[Sequence[Example]], Batch] = _outside_the_loop
    memory: Memory = field(default_factory=Memory)
    make_example: Callable[[str, Any, int], Example] = _outside_the_loop
    kept_epoch: Epoch | None = None

    def seed_for(self, purpose: str) -> int:
        """Return a seed that depends only on the run's seed, this task and the purpose."""
        return derived_seed(self.seed, self.index, purpose)


class Learner:
    """A continual learning method. Subclass this, and pass it as `--learner module:Class`.

    Attributes:
        settings: An instance of `Settings`.
        state: A dict of the tensors that must survive a task or a restart. The loop saves it
            after each epoch, and restores it with the best epoch's weights. Tensors that require
            a gradient when `start_task` returns are trained. The checkpoint does not include
            `state`: see `task_tensors`.

    A subclass may declare these class attributes:
        Settings: A dataclass of hyperparameters, which `--set` overrides.
        old_data: Whether the learner keeps anything from which an earlier image or caption could
            be replayed, even in compressed form. Statistics of a whole task are not old data.
            Without this declaration, a learner with state or synthetic examples is in the open
            track. A subclass of a built-in learner must declare it again.
        role: "bound" shows the learner on a board without ranking it.
        from_scratch: False if the learner loads pretrained weights.
        needs_methods: The methods that the decoder must have, such as "sample".
        needs_lstm: True if the learner works only with the default LSTM.
        needs_pretrained: True if the learner works only with a pretrained model.
        has_own_adapters: True if the learner brings its own adapters, so that a pretrained model
            needs no LoRA.
        needs_task: False if `use_task` works without a task. When the task identity is withheld,
            `use_task` then gets None instead of the router's prediction.
        only_changes_weights: True if `use_task` adds no hook or module, which allows faster
            generation.
    """

    Settings: ClassVar[type[Any]] = NoSettings
    role: ClassVar[Literal["entry", "bound"]] = "entry"
    old_data: ClassVar[bool | None] = None
    from_scratch: bool = True
    needs_lstm: ClassVar[bool] = False
    needs_methods: ClassVar[Sequence[str]] = ()
    needs_pretrained: ClassVar[bool] = False
    has_own_adapters: ClassVar[bool] = False
    needs_task: ClassVar[bool] = True
    only_changes_weights: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        record_definition(cls)

    def __init__(self, settings: Any):
        self.settings = settings
        self.state: dict[str, Tensor] = {}

    def start_task(self, model: Model, lesson: Lesson) -> None:
        """Called before each task, with a new model that has the previous task's weights.

        Any hooks or modules that you added to the previous model are gone.

        A resumed run calls this again, so attributes that are set here need no saving. At that
        point, `state` is as the previous task left it. Afterwards, the loop overwrites the weights
        and `state` with the values from the last saved epoch. It refuses to resume if any other
        attribute then differs from its value when the run was saved.
        """

    def start_epoch(self, model: Model, lesson: Lesson) -> None:
        """Called before each epoch, after the random generators are seeded for it."""

    def loss(self, model: Model, batch: Batch) -> Tensor:
        """Return the loss of one step."""
        loss: Tensor = model(batch).loss
        return loss

    def adjust_gradients(self, model: Model) -> None:
        """Called after the backward pass, and before the optimizer's step.

        If you set a weight's gradient to 0 here, weight decay skips that weight too.
        """

    def after_step(self, model: Model) -> None:
        """Called after the optimizer's step."""

    def end_epoch(self, model: Model, epoch: Epoch) -> None:
        """Called after each epoch's validation, with its losses and scores."""

    def end_task(self, model: Model, lesson: Lesson) -> None:
        """Called after each task, with the model in eval mode.

        The weights, `state` and the memory have been restored to those of the best epoch. If you
        change the weights here, the task is validated again. With `epochs=0` or nothing to train,
        this directly follows `start_task`.

        You may train an adapter in `state`, apply it only in `loss`, and merge it into the weights
        here. Validation runs without such an adapter, so the loop keeps the last epoch.
        """

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        """Return the tensors that `use_task` will need for the current task.

        They are saved in the checkpoint, and count as the parameters that the task adds. Start a
        tensor's name with `shared.` if all tasks use it. It then counts once, and only its latest
        value is saved. `use_task` finds that value in `tensors[-1]`.
        """
        return {}

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        """Prepare a freshly loaded model to caption a task, in validation and at test time.

        `tensors[i]` is what `task_tensors` returned for task `i`. This is called on a new
        instance of the learner, which has its `settings` but an empty `state`.
        """

    def used_units(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return a mask for each layer of the units that a task uses, for the `units` plot."""
        return {}
