"""A learner declares whether it keeps old data, since no one else can know what a tensor means."""

from collections import deque
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import cicbench
from cicbench.learners.ewc import Ewc
from cicbench.scoring.declaration import read_declaration
from cicbench.scoring.tracks import declared_placing
from helpers import TINY, plan, refused, write


class Stateless(cicbench.Learner):
    factor = 2.0

    def start_task(self, model, lesson):
        self.lesson, self.model = lesson, model

    def loss(self, model, batch):
        return self.factor * model(batch).loss


class Compressed(cicbench.Learner):
    """Replays every old image from int8 features, as REMIND does."""

    def start_task(self, model, lesson):
        for task in range(lesson.index):
            rows = self.state[f"features/{task}"].float()
            lesson.examples += [lesson.make_example("a red shape", row, task) for row in rows]

    def end_task(self, model, lesson):
        own = lesson.batch([each for each in lesson.examples if each.task == lesson.index])
        self.state[f"features/{lesson.index}"] = own.features.to(torch.int8)


class Owned(Compressed):
    old_data = True


class InAnArray(cicbench.Learner):
    def end_task(self, model, lesson):
        self.kept = np.zeros(250_000, np.float32)


class Statistics(InAnArray):
    old_data = False


class Inherited(Statistics):
    pass


class OnABuiltIn(Ewc):
    pass


class Rehearsal(cicbench.Learner):
    def start_task(self, model, lesson):
        lesson.examples += lesson.memory.examples()

    def end_task(self, model, lesson):
        lesson.memory.keep_random(3, 0)


class Understated(Rehearsal):
    old_data = False


class RehearsalWithState(Rehearsal):
    def after_step(self, model):
        self.state["steps"] = self.state.get("steps", torch.tensor(0)) + 1


class DeclaredRehearsal(RehearsalWithState):
    old_data = True


@pytest.mark.parametrize(
    ("learner", "track", "old_data", "memory"),
    [
        (Stateless, "reference", False, 0),
        (Compressed, "open", None, None),
        (Owned, "open", True, None),
        (InAnArray, "open", None, None),
        (Statistics, "reference", False, 0),
        (Inherited, "reference", False, 0),
        (OnABuiltIn, "open", None, None),
        (Rehearsal, "memory", True, 3),
        (Understated, "memory", True, 3),
        (RehearsalWithState, "open", True, None),
        (DeclaredRehearsal, "memory", True, 3),
    ],
)
def test_the_track_follows_the_declaration_and_the_measurement(
    train, capsys, learner, track, old_data, memory
):
    declared = read_declaration(train(learner, epochs=1))
    assert declared_placing(declared).track == track
    assert (declared.old_data, declared.memory) == (old_data, memory)
    is_declared = learner.old_data is not None and learner is not OnABuiltIn
    assert ("`old_data = False`" in capsys.readouterr().err) is not is_declared


def test_an_array_of_numpy_counts_as_storage(train):
    assert read_declaration(train(InAnArray, epochs=1)).costs.learner_bytes == 1_000_000


class Buffer:
    def __init__(self):
        self.rows = deque([torch.zeros(250_000)])


def test_storage_is_counted_in_any_container_and_any_attribute_can_be_saved(train):
    class Holding(cicbench.Learner):
        def start_task(self, model, lesson):
            self.buffer, self.table = Buffer(), pd.DataFrame({"a": ["x", "y"], "b": ["z", "z"]})
            self.column = self.buffer.rows[0].view(500, 500)[:, 0]

    assert read_declaration(train(Holding, epochs=1)).costs.learner_bytes == 1_000_000


@pytest.mark.parametrize("changed", ["settings", "lesson.examples"])
def test_a_run_that_changed_its_settings_or_its_examples_does_not_resume(train, changed):
    stops = [True]

    class Annealing(cicbench.Learner):
        Settings = make_dataclass("Settings", [("weight", float, 1.0)])

        def start_epoch(self, model, lesson):
            if len(stops) == 2:
                stops.clear()
                raise KeyboardInterrupt
            stops.append(True)
            if changed == "settings":
                self.settings.weight /= 2
            else:
                lesson.examples = lesson.examples[10:]

    with pytest.raises(KeyboardInterrupt):
        train(Annealing)
    with refused("cannot resume", changed):
        train(Annealing)


ANCHOR = """
import cicbench

class Anchor(cicbench.Learner):
    {}
    def end_task(self, model, lesson):
        self.state["mean"] = model.classifier.weight.mean().detach()
"""


def test_declaring_it_later_keeps_the_work_and_the_row_takes_the_weaker_claim(
    world, tmp_path, monkeypatch, jobs_in_this_process, board_of
):
    monkeypatch.chdir(tmp_path)
    entries, out = [{"learner": "late_anchor:Anchor"}], tmp_path / "sweep"
    for line, seeds in (("", [0]), ("old_data = False", [0, 1])):
        write(tmp_path / "late_anchor.py", ANCHOR.format(line))
        settings = TINY | {"epochs": 16}
        cicbench.run_sweep(plan(tmp_path, world, entries, seeds=seeds, settings=settings), out)
    results = map(cicbench.load_result, sorted(out.glob("order-1/results/*")))
    assert [result.track for result in results] == ["open", "reference"]
    assert board_of(out).loc["Anchor", ["track", "seeds"]].tolist() == ["open", 2]
