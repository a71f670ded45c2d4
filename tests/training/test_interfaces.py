"""Decoders and learners as a user writes them, with the public names alone."""

import ast
import inspect
import random
import shutil
import sys
import tomllib
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import cicbench
from cicbench.learners.registry import LEARNERS
from cicbench.models.decoders import DECODERS
from cicbench.storage.history import read_history
from cicbench.training.loop import TaskLoop
from helpers import (
    LEARNERS_FROM_SCRATCH,
    ROOT,
    TINY,
    TRANSFORMER,
    captions_of,
    cli,
    declared_track,
    refused,
    same_weights,
    weights,
    write,
)


@pytest.fixture(autouse=True)
def in_the_clone(monkeypatch):
    monkeypatch.chdir(ROOT)


def declared(run):
    return tomllib.loads((run / "submission.toml").read_text())


def validation_scores(run):
    return [epoch.val_bleu4 for epoch in read_history(run).epochs if epoch.kept]


def diagonal(result):
    return [row[stage] for stage, row in enumerate(result.scores["bleu4"])]


@pytest.mark.parametrize("learner", [name for name in LEARNERS if name != "ft"])
def test_a_learner_imports_and_uses_only_public_names(learner):
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(LEARNERS[learner])))):
        if isinstance(node, ast.Import):
            assert not any(each.name.startswith("cicbench.") for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.level or "cicbench" in node.module):
            assert (node.level, node.module) == (0, "cicbench")
            assert {each.name for each in node.names} <= set(cicbench.__all__)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            assert ast.unparse(node.value) == "self"


class Awkward(cicbench.Decoder):
    """It has every kind of buffer, a frozen parameter, and dropout."""

    def __init__(self, architecture, words):
        super().__init__(architecture, words)
        sizes = architecture.settings
        self.norm = nn.BatchNorm1d(architecture.feature_size)
        self.image = nn.Linear(architecture.feature_size, sizes.hidden_size)
        self.image.bias.requires_grad_(False)
        self.gru = nn.GRU(sizes.embedding_size, sizes.hidden_size, batch_first=True)
        self.register_buffer("drawn", torch.randn(sizes.hidden_size), persistent=False)
        self.register_buffer("mask", torch.rand(sizes.hidden_size) < 0.9)
        self.register_buffer("floor", torch.tensor(-torch.inf))
        self.register_buffer("calls", torch.zeros(0, dtype=torch.long))
        self.register_buffer("late", None)

    def hidden_states(self, features, embedded):
        if self.training:
            self.calls = torch.cat([self.calls, self.calls.new_ones(1)])
            self.late = self.image.bias.detach() / 2
        first = self.image(self.norm(features)) + self.drawn + self.late
        states = self.gru(functional.dropout(embedded, 0.1, self.training), first[None])[0]
        return torch.maximum(states * self.mask, self.floor)


@pytest.mark.parametrize("learner", ["ewc", "lwf", "derpp", "adapters"])
def test_buffers_frozen_parameters_and_dropout(train, evaluate, learner):
    run = train(learner, decoder=Awkward)
    first, last = weights(run, "round"), weights(run)
    for name in ("drawn", "mask", "image.bias"):
        assert torch.equal(first[name], last[name])
    assert len(first["calls"]) == first["norm.num_batches_tracked"] > 0
    assert (len(last["calls"]) == len(first["calls"])) == (learner == "adapters")
    result = evaluate(run, split="val", trust_code=True)
    assert diagonal(result) == validation_scores(run)
    assert declared_track(result).reason.startswith("the reference track needs from_scratch")


def test_ewc_takes_a_batch_of_mixed_tasks(train):
    class Both(LEARNERS["ewc"]):
        old_data = True

        def start_task(self, model, lesson):
            super().start_task(model, lesson)
            lesson.examples += lesson.memory.examples()
            lesson.memory.keep_random(2, lesson.seed)

    assert declared(train(Both))["memory"] == 2


class Letters(cicbench.Model):
    """It is no `Decoder`: it reads the raw text, and spells it out."""

    @dataclass(frozen=True)
    class Settings:
        length: int = 40

    def __init__(self, architecture):
        super().__init__(architecture)
        self.length = architecture.settings.length
        self.spell = nn.Linear(architecture.feature_size, self.length * 128)

    def forward(self, batch):
        texts = [each.text.ljust(self.length)[: self.length] for each in batch.examples]
        logits = self.spell(batch.features).view(-1, 128)
        loss = functional.cross_entropy(logits, torch.tensor([*"".join(texts).encode()]))
        return cicbench.Prediction(logits, [logits], loss)

    def caption(self, features, task, beam=1):
        letters = self.spell(features).view(-1, self.length, 128)[..., 32:].argmax(2) + 32
        return [bytes(row).decode() for row in letters.tolist()]


@pytest.mark.parametrize(
    "learner", sorted({*LEARNERS_FROM_SCRATCH} - {"ratt", "joint", "gfr", "nscl"})
)
def test_a_model_with_tokens_of_its_own(train, evaluate, learner):
    run = train(learner, decoder=Letters, length=30, batch_size=32, learning_rate=0.04)
    result = evaluate(run, split="val", trust_code=True)
    assert diagonal(result) == validation_scores(run)
    assert result.declaration.settings["length"] == 30
    assert result.scores["bleu1"][0][0] > 0


class Unsaved(cicbench.Learner):
    def start_task(self, model, lesson):
        self.state["prompt"] = torch.zeros(model.embedding.embedding_dim, requires_grad=True)
        self.attach(model, self.state["prompt"])

    def attach(self, model, prompt):
        model.embedding.register_forward_hook(lambda _, __, embedded: embedded + prompt)


class Prompts(Unsaved):
    def task_tensors(self, model):
        return {"prompt": self.state["prompt"]}

    def use_task(self, model, tensors, task):
        self.attach(model, tensors[task]["prompt"])


class Wrapping(cicbench.Learner):
    def start_task(self, model, lesson):
        model.lstm.register_forward_hook(lambda _, __, out: (out[0] * 2, out[1]))


class HalfSaved(Prompts):
    def use_task(self, model, tensors, task):
        self.attach(model, tensors[task]["prompt"] / 2)


@pytest.mark.parametrize("learner", [Unsaved, Wrapping, HalfSaved])
def test_a_change_that_is_not_saved_stops_the_run(train, tmp_path, learner):
    with refused("After round", learner.__name__, "`task_tensors`", "`use_task`"):
        train(learner)
    assert not (tmp_path / "run").exists()


def test_a_learner_that_acts_at_test_time(train, evaluate):
    run = train(Prompts, epochs=3)
    assert weights(run)["prompt.round"].any()
    with refused("test_interfaces:Prompts", "--trust-code"):
        evaluate(run)
    result = evaluate(run, split="val", trust_code=True)
    assert diagonal(result) == validation_scores(run)
    assert result.declaration.parameters_per_task == TINY["embedding_size"]
    assert result.declaration.parameters == sum(
        tensor.numel() for name, tensor in weights(run).items() if not name.startswith("router")
    )


def test_outside_code_is_imported_only_when_trusted(train, world, tmp_path, monkeypatch):
    write(tmp_path / "untrusted.py", (ROOT / "baselines/transformer.py").read_text("utf-8"))
    monkeypatch.chdir(tmp_path)
    run = train(decoder="untrusted:Transformer", epochs=1, layers=1)
    del sys.modules["untrusted"]
    checkpoint, image = run / "after-round.safetensors", next(world.glob("data/val2014/*"))
    scoring = ["evaluate", world / "bench", run, "--force", "--out", "result"]
    commands = [
        ["caption", checkpoint, image],
        [*scoring, "--features", world / "features"],
        [*scoring[:3], "--features", world / "features", "--check"],
    ]
    for command in commands:
        assert "--trust-code" in cli(*command).stderr
    assert "untrusted" not in sys.modules
    assert [cli(*command, "--trust-code").exit_code for command in commands] == [0] * 3


@pytest.mark.parametrize("decoder", ["lstm", "attention", TRANSFORMER])
def test_adapters_leave_earlier_tasks_captions_word_for_word(train, evaluate, decoder):
    result = evaluate(train("adapters", decoder=decoder, epochs=3), trust_code=True)
    for task, later in [("round", "blocky"), ("round", "pointed"), ("blocky", "pointed")]:
        assert captions_of(result, task, task) == captions_of(result, later, task)
    assert min(diagonal(result)) > 0.1


@pytest.mark.parametrize("learner", ["ratt", "adapters"])
def test_with_no_task_identity_the_router_picks_the_task(train, evaluate, bench, world, learner):
    run = train(learner, epochs=4)
    routed, tensors = evaluate(run, task_identity=False), weights(run)
    features = cicbench.load_features(world / "features", bench)
    captioner = cicbench.load_captioner(run / "after-pointed.safetensors")
    for task, accuracy in zip(bench, routed.router_accuracy_by_task, strict=True):
        images = task.images("test")
        pooled = torch.from_numpy(features.pooled(images["image_id"])).double()
        chosen = (pooled @ tensors["router/weight"].T + tensors["router/bias"]).argmax(1).tolist()
        assert accuracy == chosen.count(task.index) / len(chosen) > 0.5
        paths = [world / "data" / name for name in images["file_name"]]
        expected = [
            captioner.caption([p], bench[t].name)[0] for p, t in zip(paths, chosen, strict=True)
        ]
        assert captions_of(routed, "pointed", task.name) == expected
    assert (routed.name, declared_track(routed).track) == (f"{learner}-no-task", "open")


def test_gates_of_the_first_release_have_no_router():
    stored = ROOT / "tests/stored/format-1"
    with refused("after-round.safetensors", "gates", "no router"):
        cicbench.evaluate(
            stored / "bench", stored / "run", features=stored / "features", task_identity=False
        )


class Peeking(cicbench.Learner):
    def start_task(self, model, lesson):
        lesson.validation_tasks = list(range(lesson.index + 1))


class Hoarding(cicbench.Learner):
    """It keeps three examples of each task, but not in the memory."""

    old_data = True
    held = ()

    def start_task(self, model, lesson):
        self.lesson, self.old = lesson, self.held
        self.held = (*self.held, *lesson.examples[:15:5])

    def loss(self, model, batch):
        return sum(model(each).loss for each in [batch, self.lesson.batch(self.old or self.held)])


class KeepingLessons(cicbench.Learner):
    def start_task(self, model, lesson):
        self.first = getattr(self, "first", lesson)

    def loss(self, model, batch):
        return model(self.first.batch(self.first.examples[:10])).loss + model(batch).loss


@pytest.mark.parametrize(
    ("learner", "settings", "memory"),
    [
        ("ft", {"score_all_tasks": True}, 0),
        ("replay", {"memory": 5}, 5),
        ("derpp", {"memory": 500}, 32),
        (Peeking, {}, 16),
        (Hoarding, {}, 3),
        (KeepingLessons, {}, 2),
    ],
)
def test_old_data_is_measured(train, learner, settings, memory):
    found = declared(train(learner, epochs=1, **settings))
    assert (found["old_data"], found["memory"]) == (memory > 0, memory)


def test_a_learner_hears_of_each_epoch_but_not_of_other_tasks_scores(train):
    heard, seen = [], set()

    class Listening(cicbench.Learner):
        def loss(self, model, batch):
            seen.update(batch.image_ids)
            return super().loss(model, batch)

        def end_epoch(self, model, epoch):
            heard.append((epoch.task, epoch.epoch, epoch.train_loss, epoch.val_bleu4_by_task))

    epochs = read_history(train(Listening, score_all_tasks=True)).epochs
    assert heard == [(e.task, e.epoch, e.train_loss, {e.task: e.val_bleu4}) for e in epochs]
    assert (len(seen), {len(epoch.val_bleu4_by_task) for epoch in epochs}) == (96, {3})


def test_a_memory_takes_only_the_current_tasks_training_images(train, bench):
    class Greedy(cicbench.Learner):
        def end_task(self, model, lesson):
            lesson.memory.keep(bench[lesson.index].images("test")["image_id"])

    with refused("only training images of the current task"):
        train(Greedy, epochs=1)


def test_costs_are_recorded_and_keep_no_seeds_apart(train, evaluate, board_of):
    runs = [train("ewc", f"run{seed}", seed) for seed in (0, 1)]
    costs = declared(runs[0])["costs"]
    assert (costs["device"], costs["precision"]) == ("cpu", "float32")
    assert costs["seconds"] > 0
    assert costs["learner_bytes"] == 2 * 4 * declared(runs[0])["parameters"]  # F and θ_old
    assert board_of(list(map(evaluate, runs))).loc["ewc", "seeds"] == 2


def test_the_memory_track_is_one_for_each_size(train, evaluate, board_of):
    sizes = [("replay", 3), ("derpp", 3), ("replay", 4)]
    results = [evaluate(train(n, f"{n}{m}", memory=m, epochs=16), name=f"{n}{m}") for n, m in sizes]
    board = board_of(results)
    three = "memory (fixed-filters, original, 3 images of each task)"
    assert board.loc[["replay3", "derpp3"], "track"].tolist() == [three, three]
    assert (board.loc["replay4", "track"], board.loc["replay4", "rank"]) == (
        three.replace("3", "4"),
        1,
    )


def test_decoder_is_the_same_as_the_setting(train, world, tmp_path):
    options = [f"--set={key}={value}" for key, value in TINY.items()]
    options += ["--features", world / "features", "--out", tmp_path / "flag"]
    cli("train", world / "bench", "--decoder", TRANSFORMER, "--set", "layers=1", *options)
    assert same_weights(tmp_path / "flag", train(decoder=TRANSFORMER, layers=1))
    with refused("no setting 'layers'"):
        train(out="plain", layers=1)


def test_a_batch_of_unknown_origin_leaves_old_data_undeclared(train, evaluate, capsys):
    class Dreaming(cicbench.Learner):
        def loss(self, model, batch):
            return model(replace(batch, examples=())).loss

    found = evaluate(train(Dreaming, epochs=1)).declaration
    assert (found.old_data, found.reasons_for_open_track()) == (None, ["old_data = false"])
    assert capsys.readouterr().err.count("cannot tell whether it is old data") == 1


class Interrupted(cicbench.Learner):
    """It keeps a tensor of its state in an attribute too, and draws from the global generators."""

    def start_task(self, model, lesson):
        self.total = self.state.setdefault("total", torch.zeros(()))

    def loss(self, model, batch):
        self.total += random.random() + np.random.rand()
        return model(batch).loss * (2 + self.total.sin())


@pytest.fixture
def stopped(train, monkeypatch):
    """Starts a run, and stops it just before the given epoch of its second task."""

    def run(learner, epoch, **settings):
        def stop(loop, number, *rest):
            if (loop.lesson.index, number) == (1, epoch):
                raise KeyboardInterrupt
            return train_epoch(loop, number, *rest)

        train_epoch = TaskLoop._train_epoch
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TaskLoop, "_train_epoch", stop)
            train(learner, **settings)

    return run


@pytest.mark.parametrize("epoch", [1, 2])
def test_aliases_and_global_generators_resume(train, stopped, epoch):
    state, whole = random.getstate(), train(Interrupted, "whole")
    assert random.getstate() == state
    stopped(Interrupted, epoch)
    assert same_weights(whole, train(Interrupted))


class Buffer(cicbench.Learner):
    kept = []  # noqa: RUF012

    def start_task(self, model, lesson):
        lesson.examples += self.kept

    def end_task(self, model, lesson):
        self.kept.extend(lesson.examples[:20])


class Counter(cicbench.Learner):
    kept = 0

    def loss(self, model, batch):
        self.kept += 1
        return model(batch).loss / self.kept


class Collecting(cicbench.Learner):
    def start_task(self, model, lesson):
        self.kept = [*getattr(self, "kept", []), model.image.bias.detach().clone()]


class Teaching(cicbench.Learner):
    def end_task(self, model, lesson):
        self.kept = model


@pytest.mark.parametrize("learner", [Buffer, Counter, Collecting, Teaching])
@pytest.mark.parametrize("epoch", [1, 2])
def test_a_run_does_not_resume_without_what_its_learner_held(train, stopped, learner, epoch):
    stopped(learner, epoch)
    Buffer.kept.clear()  # as a new process would find it
    for _ in range(2):
        with refused("cannot resume", "in kept", "`self.state`"):
            train(learner)


class Cosine(nn.Linear):
    def forward(self, hidden):
        return 10 * functional.normalize(hidden) @ functional.normalize(self.weight).T


class CosineLstm(DECODERS["lstm"]):
    def __init__(self, architecture, words):
        super().__init__(architecture, words)
        self.classifier = Cosine(architecture.settings.hidden_size, words, bias=False)


def test_a_classifier_of_your_own_is_called(context, train, evaluate):
    made = context(decoder=CosineLstm)
    model = made.new_model(0)
    prediction = model(made.data.batch(model, made.data.training_examples(0)[:2], None))
    expected = model.classifier(prediction.hidden)[:, model.architecture.task_words[0]]
    torch.testing.assert_close(prediction.logits[0], expected)
    run = train("lwf", decoder=CosineLstm)
    assert diagonal(evaluate(run, split="val", trust_code=True)) == validation_scores(run)


class TooFast(Prompts):
    only_changes_weights = True

    def attach(self, model, prompt):
        model.image.register_forward_hook(lambda _, __, out: out + prompt)
        model.lstm.register_forward_hook(lambda _, __, out: (-out[0], out[1]))


def test_a_hook_that_the_stepper_passes_by_stops_the_run(train):
    with refused("`stepper`", "`only_changes_weights`"):
        train(TooFast)


class Pool(Prompts):
    def start_task(self, model, lesson):
        super().start_task(model, lesson)
        self.state["scale"] = torch.ones((), requires_grad=True)

    def loss(self, model, batch):
        return model(batch).loss * self.state["scale"]

    def task_tensors(self, model):
        return {"shared.prompt": self.state["prompt"] * 1}

    def use_task(self, model, tensors, task):
        self.attach(model, tensors[-1]["shared.prompt"])


def test_a_shared_tensor_counts_once(train):
    plain, found = declared(train("ft", "ft", epochs=1)), declared(train(Pool, epochs=1))
    assert (found["parameters"], found["parameters_per_task"]) == (plain["parameters"] + 16, 0)


class Headed(cicbench.Learner):
    """It adds the loss of a head, which `hold` puts in some place."""

    def start_task(self, model, lesson):
        head = nn.Linear(TINY["hidden_size"], 1)
        self.score = lambda hidden: head(hidden).square().mean()
        self.hold(head)

    def loss(self, model, batch):
        prediction = model(batch)
        return prediction.loss + self.score(prediction.hidden)


@pytest.mark.parametrize(
    ("hold", "named"),
    [
        (lambda self, head: setattr(self, "head", head), "head receives"),
        (lambda self, head: setattr(self, "heads", {"a": [head]}), "heads receives"),
        (lambda self, head: None, "a module receives"),
        (lambda self, head: self.state.update(head.state_dict()), "a module receives"),
    ],
    ids=["attribute", "nested", "closure", "detached"],
)
def test_a_module_that_is_never_trained_stops_the_run(train, tmp_path, hold, named):
    for _ in range(2):  # a second try must not resume past the check
        with refused(named, "not in the optimizer", "self.state", "requires_grad_(False)"):
            train(type("Idle", (Headed,), {"hold": hold}), epochs=1)
    assert not (tmp_path / "run").exists()


def test_state_that_is_made_after_start_task_stops_the_run(train):
    class Late(cicbench.Learner):
        def loss(self, model, batch):
            scale = self.state.setdefault("scale", torch.ones((), requires_grad=True))
            return model(batch).loss * scale

    with refused("state['scale'] receives gradients", "`start_task`"):
        train(Late, epochs=1)


def test_modules_that_are_trained_or_frozen_and_inputs_with_gradients_pass(train):
    class InState(Headed):
        def hold(self, head):
            self.state.update(head.named_parameters())

    class Frozen(Headed):
        def hold(self, head):
            self.head = head.requires_grad_(False)

    class OwnOptimizer(Headed):
        def hold(self, head):
            self.optimizer = torch.optim.SGD(head.parameters(), 1e-3)

        def after_step(self, model):
            self.optimizer.step()

    class Probing(cicbench.Learner):
        def loss(self, model, batch):
            return model(replace(batch, features=batch.features.clone().requires_grad_())).loss

    for learner in (InState, Frozen, OwnOptimizer, Probing):
        assert len(validation_scores(train(learner, learner.__name__, epochs=1))) == 3


def test_a_tensor_that_is_applied_in_the_loss_alone_must_be_saved(train):
    class Shifting(cicbench.Learner):
        def start_task(self, model, lesson):
            self.state["shift"] = torch.zeros(model.architecture.feature_size, requires_grad=True)

        def loss(self, model, batch):
            return model(replace(batch, features=batch.features + self.state["shift"])).loss

    for _ in range(2):
        with refused("After round", "depends on shift", "`task_tensors`"):
            train(Shifting, epochs=1)


def test_mistakes_in_a_users_classes(train):
    class Counting(cicbench.Learner):
        def start_task(self, model, lesson):
            self.state["steps"] = 0

    class Undecorated(Awkward):
        class Settings(cicbench.DecoderSettings):
            dropout: float = 0.1

    with refused("state['steps']", "only tensors"):
        train(Counting)
    with refused("Undecorated.Settings", "@dataclass"):
        train(decoder=Undecorated)


def test_a_setting_of_none_and_an_edited_base_class_are_declared(context, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    base = "import cicbench, dataclasses\nclass Base(cicbench.Learner):\n"
    base += "  @dataclasses.dataclass\n  class Settings:\n    clip: float | None = 1.0\n"
    write(tmp_path / "its_base.py", base)
    write(tmp_path / "its_child.py", "from its_base import Base\nclass Child(Base): pass")
    plain, unclipped = context("its_child:Child").declaration, context("its_child:Child", clip=None)
    assert plain.differences(unclipped.declaration) == ["settings.Child.clip"]
    assert (
        context("its_child:Child", **unclipped.config.table()).config.learner.settings.clip is None
    )
    write(tmp_path / "its_base.py", f"{base}EDITED = True")
    edited = context("its_child:Child").declaration
    assert plain.differences(edited) == ["learner_digest (its_base)"]


def test_nan_in_the_grid_is_not_blamed_on_training(bench, world, tmp_path):
    features = shutil.copytree(world / "features", tmp_path / "f")
    grid, rows = np.load(features / "grid.npy"), cicbench.Features(features).rows
    grid[rows(bench[0].images("train")["image_id"][:1].tolist())] = np.nan
    np.save(features / "grid.npy", grid)
    with refused("grid.npy holds NaN"):
        cicbench.train(bench, features, tmp_path / "run", decoder="attention", settings=TINY)


def test_an_empty_batch_is_refused(train):
    class Eager(cicbench.Learner):
        def start_task(self, model, lesson):
            lesson.batch(lesson.memory.sample(4))

    with refused("at least one example"):
        train(Eager)


def test_a_factory_that_returns_nothing_is_refused(bench, world, tmp_path):
    for task in bench:
        write(tmp_path / f"after-{task.name}.pt", task.name)
    with refused("returned None", "caption("):
        cicbench.evaluate(bench, tmp_path, model=lambda path, device: None, images=world / "data")
