"""The hooks of the one training loop. With none overridden, a learner is fine-tuning."""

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
    """The task being learned. `start_task` may change `examples` and `validation_tasks`."""

    name: str
    """The task's name."""
    index: int
    """The task's place in the order of learning, from 0."""
    seed: int
    """The run's seed."""
    words: Tensor
    """The ids of the task's words. Ids are the benchmark's, so a word has one id in every task."""
    old_words: int
    """Earlier tasks' words have the ids below this."""
    batches: Callable[[], Iterator[Batch]]
    """Call this to make one more pass over `examples`, in a random order."""
    examples: list[Example]
    """The examples that each epoch trains on."""
    validation_tasks: list[int]
    """The tasks whose mean validation BLEU-4 picks the epoch. Earlier ones count as old data."""
    batch: Callable[[Sequence[Example]], Batch] = _outside_the_loop
    """Call this to make one batch of the examples that you choose."""
    memory: Memory = field(default_factory=Memory)
    """The training images that the learner keeps, of earlier tasks and of this one."""
    make_example: Callable[[str, Any, int], Example] = _outside_the_loop
    """`make_example(text, features, task)` gives an example that the learner has made up.

    `features` is a tensor or an array like one row of a batch's, and `task` is the index of the
    task whose words the text is in. The learner's `old_data` says whether they replay old data.
    """
    kept_epoch: Epoch | None = None
    """In `end_task`, the epoch whose weights the model has. It is None if there was no epoch."""

    def seed_for(self, purpose: str) -> int:
        """Return a seed that depends only on the run's seed, this task and the purpose."""
        return derived_seed(self.seed, self.index, purpose)


class Learner:
    """Subclass this, and name the subclass as `--learner module:Class`."""

    Settings: ClassVar[type[Any]] = NoSettings
    """A dataclass of the learner's own settings, whose fields `--set` can change."""
    role: ClassVar[Literal["entry", "bound"]] = "entry"
    """A "bound" is shown on a board for comparison, but is not ranked."""
    old_data: ClassVar[bool | None] = None
    """Whether it keeps anything from which an earlier image or caption could be replayed, however
    compressed. Statistics of a whole task are not old data. A learner that has state or makes
    examples is in the open track until its own class declares this."""
    from_scratch: bool = True
    """Set this to False if the learner brings in weights that were trained elsewhere."""
    needs_lstm: ClassVar[bool] = False
    """Whether the learner is defined only for the plain LSTM captioner."""
    needs_methods: ClassVar[Sequence[str]] = ()
    """The methods that the decoder must have, such as "sample" or "layer_inputs"."""
    needs_pretrained: ClassVar[bool] = False
    """Whether the learner is defined only for a pretrained model."""
    has_own_adapters: ClassVar[bool] = False
    """Whether it leaves a pretrained model's LoRA untrained, so that its settings are mistakes."""
    needs_task: ClassVar[bool] = True
    """Whether a router picks the task when none is told. If not, `use_task` then gets None."""
    only_changes_weights: ClassVar[bool] = False
    """Whether `use_task` adds no hook or module, which lets the model caption faster."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        record_definition(cls)

    def __init__(self, settings: Any):
        self.settings = settings
        """An instance of `Settings`."""
        self.state: dict[str, Tensor] = {}
        """All that training must remember after a task or a restart. The loop saves it, and winds
        it back with the weights to the best epoch. The loop trains the tensors here that require a
        gradient. It is not in the checkpoint: see `task_tensors` for that."""

    def start_task(self, model: Model, lesson: Lesson) -> None:
        """The model is newly built with the last task's weights, so it has no hooks or additions.

        A resumed run calls this again, so attributes that are set here need no saving.
        """

    def start_epoch(self, model: Model, lesson: Lesson) -> None:
        """This is called before each epoch, after the random generators are seeded for it."""

    def loss(self, model: Model, batch: Batch) -> Tensor:
        """Return the loss of one step."""
        loss: Tensor = model(batch).loss
        return loss

    def adjust_gradients(self, model: Model) -> None:
        """This is called after the backward pass, and before the optimizer's step.

        A weight whose gradient you set to 0 here is spared by weight decay too.
        """

    def after_step(self, model: Model) -> None:
        """This is called after the optimizer's step."""

    def end_epoch(self, model: Model, epoch: Epoch) -> None:
        """This is called after each epoch's validation, with its losses and scores."""

    def end_task(self, model: Model, lesson: Lesson) -> None:
        """The model, in eval mode, `state` and the memory are those of the best epoch."""

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        """Return the tensors that `use_task` will need for the current task.

        They go into the checkpoint, and count as the parameters that the task adds. A tensor
        whose name starts with `shared.` serves all tasks: only its latest value is kept.
        """
        return {}

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        """Set a newly built model up to caption a task, in validation and at test time.

        `tensors` has what `task_tensors` gave for each task so far. This is called on a new
        learner, which has its `settings` but an empty `state`.
        """

    def used_units(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return, for each layer, which units a task's tensors use. Boards plot this, if given."""
        return {}
