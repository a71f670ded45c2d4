"""What a benchmark holds, as tables."""

from collections import Counter
from functools import cached_property
from itertools import chain

import numpy as np

from cicbench.splits.benchmark import Benchmark, Task
from cicbench.splits.membership import SPLITS
from cicbench.text.vocabulary import SPECIAL_WORDS
from cicbench.ui.tables import Table

_WORDS_SHOWN = 8
_MAX_NAMED_COLUMNS = 10


def sizes(bench: Benchmark, with_text: bool = True) -> Table:
    rows = []
    for task in bench:
        row = [task.name, *(len(task.images(split)) for split in SPLITS)]
        text = [len(task._rows("captions")), len(task.vocabulary)]
        rows.append(row + text if with_text else row)
    header = ["task", *SPLITS, *(["captions", "vocabulary"] if with_text else [])]
    return Table(f"Images of {bench.name}", header, rows)


def funnel(bench: Benchmark) -> Table:
    header = ["task", "with its categories", "in no split", "dropped by the rule"]
    header += [*(f"over the {split} cap" for split in SPLITS)]
    is_blurred = bench.recipe.blur > 0
    header += [*["dealt to other tasks", "dealt from other tasks"] * is_blurred, "kept"]
    rows = [
        [
            *(name, steps.matching, steps.in_no_split, steps.dropped_by_rule),
            *(steps.dropped_by_cap[split] for split in SPLITS),
            *[steps.dealt_away, steps.dealt_in] * is_blurred,
            len(bench[name].images()),
        ]
        for name, steps in bench.funnel.items()
    ]
    return Table("From the dataset to the tasks", header, rows)


class TaskText:
    """A task's vocabulary, and its word counts and caption lengths in train and in test."""

    def __init__(self, task: Task):
        tokens = {split: task.captions(split)["tokens"] for split in ("train", "test")}
        self.name = task.name
        self.words = task.vocabulary.keys() - set(SPECIAL_WORDS)
        self.counts = {split: Counter(chain.from_iterable(own)) for split, own in tokens.items()}
        self.lengths = {split: list(map(len, own)) for split, own in tokens.items()}

    def by_frequency(self, words: set[str]) -> list[str]:
        return sorted(words, key=lambda word: (-self.counts["train"][word], word))


class TextDescription:
    def __init__(self, bench: Benchmark):
        self.tasks = [TaskText(task) for task in bench]

    @cached_property
    def overlap(self) -> list[list[float]]:
        """The share of each row's words that the column also has."""
        return [
            [len(row.words & column.words) / max(1, len(row.words)) for column in self.tasks]
            for row in self.tasks
        ]

    def tables(self) -> list[Table]:
        between_tasks = [self._overlap(), self._turnover()] if len(self.tasks) > 1 else []
        return [*between_tasks, self._frequent(), self._lengths(), self._unseen()]

    def _overlap(self) -> Table:
        names = [task.name for task in self.tasks]
        rows = [
            [name, *(f"{share:.0%}" for share in shares)]
            for name, shares in zip(names, self.overlap, strict=True)
        ]
        header = ["task", *names]
        if len(names) > _MAX_NAMED_COLUMNS:
            rows = [[f"{number}. {name}", *rest] for number, (name, *rest) in enumerate(rows, 1)]
            header[1:] = (str(number + 1) for number in range(len(names)))
        return Table("Share of a row's words that are also in the column", header, rows)

    def _turnover(self) -> Table:
        rows = []
        seen: set[str] = set()
        previous: set[str] = set()
        for task in self.tasks:
            back = (task.words & seen) - previous
            counts = map(
                len, (task.words - seen, task.words & previous, previous - task.words, back)
            )
            rows.append([task.name, *counts, ", ".join(task.by_frequency(back)[:_WORDS_SHOWN])])
            seen, previous = seen | task.words, task.words
        header = ["task", "new", "stay", "vanish", "come back", "commonest that come back"]
        return Table("Words that vanish and come back, against the task before", header, rows)

    def _frequent(self) -> Table:
        rows = []
        for task in self.tasks:
            others = set().union(*(other.words for other in self.tasks if other is not task))
            lists = (task.by_frequency(words) for words in (task.words, task.words - others))
            rows.append([task.name, *(" ".join(words[:_WORDS_SHOWN]) for words in lists)])
        return Table("Most frequent training words", ["task", "of all", "of this task alone"], rows)

    def _lengths(self) -> Table:
        header = [f"{split} {what}" for split in ("train", "test") for what in ("mean", "longest")]
        rows = [
            [task.name, *chain(*((f"{np.mean(n):.1f}", max(n)) for n in task.lengths.values()))]
            for task in self.tasks
        ]
        return Table("Caption lengths, in tokens", ["task", *header], rows)

    def _unseen(self) -> Table:
        rows = []
        for task in self.tasks:
            test = task.counts["test"]
            unseen = sorted(test.keys() - task.counts["train"].keys(), key=lambda w: (-test[w], w))
            shares = (
                f"{sum(test[word] for word in words) / max(1, test.total()):.1%}"
                for words in (unseen, test.keys() - task.words)
            )
            rows.append([task.name, len(unseen), *shares, ", ".join(unseen[:4])])
        header = ["task", "words", "share of tokens", "tokens outside the vocabulary", "commonest"]
        return Table("Test words unseen in the task's training captions", header, rows)
