import contextlib
import json
import shutil
import subprocess
import sys
import tomllib
from collections import Counter

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cicbench
from cicbench.checkpoints import checkpoint
from cicbench.devices import switched
from cicbench.features.store import Features
from cicbench.storage.history import read_history
from cicbench.training import loop
from cicbench.training.context import prepare
from cicbench.training.run import _learn_task
from cicbench.training.step import TrainingStep
from helpers import (
    LEARNERS_FROM_SCRATCH,
    LITTLE_REPLAY,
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

SI = "baselines.synaptic_intelligence:SynapticIntelligence"


@pytest.fixture(autouse=True)
def in_the_clone(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [("ewc", {}), ("lwf", {"freeze_embeddings": False}), (SI, {}), ("si", {})],
)
def test_at_strength_zero_a_learner_is_fine_tuning(train, learner, settings):
    tuned = train(epochs=1)
    assert same_weights(tuned, train(learner, "zero", epochs=1, strength=0, **settings))
    assert not same_weights(tuned, train(learner, "some", epochs=1, **settings))


def test_the_seed_decides_the_weights_and_the_callers_generator_is_untouched(train):
    state = torch.get_rng_state()
    assert same_weights(train(out="a"), train(out="b", score_all_tasks=True, log_every=1))
    assert not same_weights(train(out="c"), train(out="d", seed=1))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("switch", [None, "gate_inputs", "protect_classifier"])
def test_ratt_forgets_nothing_unless_a_switch_is_off(train, evaluate, switch):
    result = evaluate(train("ratt", epochs=6, **({switch: False} if switch else {})))
    pairs = [("round", "blocky"), ("round", "pointed"), ("blocky", "pointed")]
    same = [
        captions_of(result, task, task) == captions_of(result, later, task) for task, later in pairs
    ]
    assert all(same) == (switch is None)
    assert result.summary.learning["bleu4"] > 0.3


def test_ratt_records_its_units(train):
    run = train("ratt")
    gates = weights(run)
    first, second = (gates[f"gates.{task}.hidden"].bool() for task in ("round", "blocky"))
    units = next(u for u in read_history(run).units if (u.task, u.layer) == ("blocky", "hidden"))
    assert (units.total, units.used, units.new) == (32, second.sum(), (second & ~first).sum())
    assert tomllib.loads((run / "submission.toml").read_text())["parameters_per_task"] == 16 + 32


@pytest.mark.parametrize("learner", LEARNERS_FROM_SCRATCH)
def test_what_a_learner_reads(train, bench, monkeypatch, learner):
    """Every caption comes through two methods of Task, and every feature through Features.array."""
    reads, current = set(), [None]
    places = {row.image_id: (row.task, row.split) for row in bench.images().itertuples()}
    array, start = Features.array, _learn_task

    def spying(read):
        def spy(task, split=None):
            reads.add((current[0], task.name, split))
            return read(task, split)

        return spy

    class SpyArray:
        def __init__(self, features, *arguments):
            self.ids, self.array = (
                np.array(features.manifest.image_ids),
                array(features, *arguments),
            )

        def __getattr__(self, name):
            return getattr(self.array, name)

        def __getitem__(self, at):
            reads.update((current[0], *places[key]) for key in np.atleast_1d(self.ids[at]))
            return self.array[at]

    def spy_start(context, saved, *rest):
        current[0] = bench[saved.progress.tasks_learned].name
        return start(context, saved, *rest)

    for name in ("captions", "reference_texts"):
        monkeypatch.setattr(cicbench.Task, name, spying(getattr(cicbench.Task, name)))
    monkeypatch.setattr(Features, "array", lambda *arguments: SpyArray(*arguments))
    for checksum in ("digest", "split_digests"):  # no learner sees these
        monkeypatch.setattr(Features, checksum, lambda *_: {})
    monkeypatch.setattr("cicbench.training.run._learn_task", spy_start)
    train(learner, epochs=1)

    names = bench.task_names
    of_earlier = {"joint": ["train", "val"], "replay": ["train"], "derpp": ["train"]}.get(
        learner, []
    )
    if learner == "gfr":  # the loop itself checks that no made example is an old image
        of_earlier = ["train"]
    expected = {(task, task, split) for task in names for split in ("train", "val")}
    expected |= {(t, old, s) for i, t in enumerate(names) for old in names[:i] for s in of_earlier}
    assert {read for read in reads if read[0]} == expected


def test_the_bounds_data_and_role(train, evaluate, monkeypatch):
    lessons, run = [], loop.TaskLoop.run
    monkeypatch.setattr(loop.TaskLoop, "run", lambda s: lessons.append(s.lesson) or run(s))
    joint, replay = train("joint", "joint"), train("replay", "replay", memory=3)
    assert Counter(example.task for example in lessons[2].examples) == {0: 160, 1: 160, 2: 160}
    assert Counter(example.task for example in lessons[5].examples) == {0: 15, 1: 15, 2: 160}
    memories = [{e.image_id for e in lesson.examples if e.task == 0} for lesson in lessons[4:]]
    assert memories[0] == memories[1]
    last = read_history(joint).epochs[-1]
    assert last.val_bleu4 == pytest.approx(sum(last.val_bleu4_by_task.values()) / 3)
    assert evaluate(joint).track_reason == "it is a bound"
    assert declared_track(evaluate(replay)).track == "memory"


@pytest.mark.parametrize("learner", ["ft", "ratt"])
def test_the_best_epoch_is_kept_and_was_scored_without_teacher_forcing(train, evaluate, learner):
    run = train(learner, epochs=7, score_all_tasks=True)
    scores, epochs = evaluate(run, split="val").scores["bleu4"], read_history(run).epochs
    kept = [epoch for epoch in epochs if epoch.kept]
    assert any(epoch.epoch < 7 for epoch in kept)
    for stage, epoch in enumerate(kept):
        assert epoch.val_bleu4 == max(
            other.val_bleu4 for other in epochs if other.task == epoch.task
        )
        assert list(epoch.val_bleu4_by_task.values()) == pytest.approx(scores[stage])


@pytest.mark.parametrize(
    ("learner", "decoder", "moments"),
    [
        *((each, "lstm", ["after"]) for each in [*LEARNERS_FROM_SCRATCH, SI]),
        ("derpp", TRANSFORMER, ["before", "after"]),
    ],
)
def test_a_run_stopped_again_and_again_ends_with_the_same_weights(
    train, monkeypatch, learner, decoder, moments
):
    """It is stopped just before or just after each file is written."""
    settings = {"decoder": decoder, "batch_size": 60}
    whole, stops = train(learner, "whole", **settings), set()
    write_whole = checkpoint.write_whole

    def stop_once(moment):
        if moment[-1] in moments and moment not in stops:
            stops.add(moment)
            raise KeyboardInterrupt

    def write_and_stop(path, content):
        moment = path, content.count(b"train_loss")  # the number of epochs so far
        stop_once((*moment, "before"))
        write_whole(path, content)
        stop_once((*moment, "after"))

    monkeypatch.setattr(checkpoint, "write_whole", write_and_stop)
    for _ in range(40):
        try:
            broken = train(learner, "broken", **settings)
            break
        except KeyboardInterrupt:
            continue
    assert len(stops) == len(moments) * (3 * (2 + 2) - 1)  # the last task leaves no snapshot
    assert same_weights(whole, broken)
    assert read_history(whole) == read_history(broken)
    assert sorted(p.name for p in broken.iterdir()) == sorted(p.name for p in whole.iterdir())


KILLER = """
import itertools, os, signal
from cicbench.learners.registry import LEARNERS

steps = itertools.count(1)

class Mortal(LEARNERS["ratt"]):
    def after_step(self, model):
        if str(next(steps)) == os.environ.get("DIE_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_run_killed_mid_epoch_resumes(train, world, tmp_path, monkeypatch, capsys):
    """The weights that are compared include the router's."""
    mortal = "mortal:Mortal"
    write(tmp_path / "mortal.py", KILLER)
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "cicbench", "train", world / "bench", "--out", "killed"]
    command += ["--features", world / "features", "--learner", mortal, "--device", "cpu"]
    command += [f"--set={key}={value}" for key, value in TINY.items()]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT", "35")  # an epoch has 10 steps
        assert subprocess.run(command, capture_output=True).returncode == -9
    with refused("other settings"):
        train(mortal, "killed", seed=1)
    resumed = train(mortal, "killed")
    assert "Resuming blocky after epoch 1" in capsys.readouterr().err
    assert same_weights(resumed, train("ratt", "whole"))


def test_nan_stops_the_run_and_earlier_checkpoints_stay(train, tmp_path):
    class Diverging(cicbench.Learner):
        def start_task(self, model, lesson):
            self.factor = torch.nan if lesson.index else 1

        def loss(self, model, batch):
            return super().loss(model, batch) * self.factor

    with refused("NaN", "blocky, epoch 1", "run.partial"):
        train(Diverging)
    assert [path.name for path in (tmp_path / "run.partial").glob("after-*")] == [
        "after-round.safetensors"
    ]


@pytest.mark.parametrize("learner", LEARNERS_FROM_SCRATCH)
def test_a_step_never_waits_for_the_device(train, monkeypatch, learner):
    step, calls = TrainingStep.__call__, []

    def watched(*arguments):
        with monkeypatch.context() as patch:
            for name in ("item", "cpu", "tolist", "numpy", "nonzero", "__bool__", "__float__"):
                patch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(name))
            calls.append(step(*arguments))
        return calls[-1]

    monkeypatch.setattr(TrainingStep, "__call__", watched)
    train(learner, epochs=1)
    assert len(calls) >= 30


@pytest.mark.parametrize("learner", LEARNERS_FROM_SCRATCH)
def test_bfloat16_trains(bench, world, tmp_path, train, learner):
    options = {"learner": learner, "device": "cpu", "precision": "bfloat16"}
    short = {"epochs": 1, "batch_size": 40}
    settings = TINY | short | {"gfr": LITTLE_REPLAY}
    run = cicbench.train(bench, world / "features", tmp_path / "half", settings=settings, **options)
    half, full = (read_history(each).epochs[0].val_loss for each in (run, train(learner, **short)))
    assert half != full
    assert half == pytest.approx(full, rel=0.05)


@pytest.mark.parametrize("is_newer", [False, True])
def test_tf32_is_off_while_training_and_only_then(is_newer, train, request):
    """A user's program may have turned it on, by torch's older switches or by its newer ones."""
    backends, seen, undo = torch.backends, set(), contextlib.ExitStack()
    request.addfinalizer(undo.close)
    if is_newer:
        if not hasattr(backends, "fp32_precision"):
            pytest.skip("needs torch 2.9")
        switches = [(each, "fp32_precision") for each in (backends.cuda.matmul, backends.cudnn.rnn)]
        undo.enter_context(switched(backends.cudnn.conv, "fp32_precision", "ieee"))
    else:
        switches = [(backends.cuda.matmul, "allow_tf32"), (backends.cudnn, "allow_tf32")]
    on, off = ("tf32", "ieee") if is_newer else (True, False)
    for switch in switches:
        undo.enter_context(switched(*switch, on))

    class Watching(cicbench.Learner):
        def after_step(self, model):
            seen.update(getattr(*switch) for switch in switches)

        def end_task(self, model, lesson):
            self.after_step(model)

    train(Watching, epochs=1)
    assert seen == {off}
    assert {getattr(*switch) for switch in switches} == {on}


def test_tensorboard(train):
    run = train(tensorboard=True, log_every=4)
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("blocky/batch_loss")] == [4, 8, 10, 14, 18, 20]
    expected = [epoch.val_bleu4 for epoch in read_history(run).epochs if epoch.task == "blocky"]
    assert [event.value for event in events.Scalars("blocky/val_bleu4")] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("learner", "decoder"),
    [
        # test_experiments.py has every learner with an LSTM.
        *((each, "lstm") for each in ("ft", "ratt", "adapters")),
        *((each, "attention") for each in LEARNERS_FROM_SCRATCH if each not in ("ratt", "nscl")),
        *((each, TRANSFORMER) for each in ("ewc", "lwf", "gfr", "adapters", "separate")),
    ],
)
def test_evaluate_gives_the_scores_of_the_epochs_that_training_kept(
    train, evaluate, learner, decoder
):
    run = train(learner, decoder=decoder, score_all_tasks=True)
    scores = evaluate(run, split="val", trust_code=decoder == TRANSFORMER).scores["bleu4"]
    kept = [epoch for epoch in read_history(run).epochs if epoch.kept]
    assert [list(epoch.val_bleu4_by_task.values()) for epoch in kept] == scores
    assert scores[0][0] > 0.1
    assert len({score for row in scores for score in row}) > 2


def test_ratt_refuses_attention(train, tmp_path):
    with refused("RATT is defined only for the plain LSTM"):
        train("ratt", decoder="attention")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("decoder", ["lstm", "attention"])
def test_overfitting(train, evaluate, decoder):
    run = train(overfit=4, decoder=decoder, epochs=120, batch_size=20)
    history = read_history(run)
    assert history.least_loss < history.epochs[-1].val_loss < history.least_loss + 0.05
    assert history.epochs[-1].val_bleu4 > 0.9
    assert evaluate(run).track == "unranked"


def test_views_are_drawn_in_training_only(bench, world, tmp_path):
    options = {"encoder": "fixed-filters", "views": 2, "precision": "float32"}
    stored = Features(cicbench.extract_features(bench, world / "data", tmp_path / "f", **options))
    made, draw = prepare(bench, stored.path, device="cpu"), np.random.default_rng(0)

    def drawn(example):
        batch = made.data.batch(made.new_model(0), [example] * 50, draw)
        return {tuple(row.tolist()) for row in batch.features}

    trained, held_out = made.data.training_examples(0)[0], made.data.examples(0, "val")[0]
    pooled, views = stored.array("pooled"), stored.array("pooled", views=True)
    assert drawn(trained) == {tuple(row) for row in [pooled[trained.row], *views[trained.view_row]]}
    assert drawn(held_out) == {tuple(pooled[held_out.row])}


def test_features_of_another_dataset_or_that_lack_images(bench, world, tmp_path):
    folder = shutil.copytree(world / "features", tmp_path / "f")
    manifest = json.loads((folder / "features.json").read_text())
    for change, phrases in [
        ({"dataset": "coco"}, ["features of coco", "synthetic-shapes"]),
        ({"image_ids": ["x", *manifest["image_ids"][1:]]}, ["lacks 1 image: 1."]),
        ({"size": 3}, ["pooled.npy has the shape"]),
    ]:
        write(folder / "features.json", manifest | change)
        with refused(*phrases):
            cicbench.train(bench, folder, tmp_path / "run")


def test_a_run_repeats_from_its_own_settings(train, world, tmp_path):
    run = train("ewc", strength=7)
    options = ["--learner", "ewc", "--config", run / "settings.toml", "--out", tmp_path / "again"]
    cli("train", world / "bench", "--features", world / "features", "--device", "cpu", *options)
    assert same_weights(run, tmp_path / "again")
    other = prepare(world / "bench", world / "features", "lwf", config=run / "settings.toml")
    assert other.config.learner.settings.strength != 7


def test_a_learners_trained_state_goes_on_training(train):
    seen = []

    class Drifting(cicbench.Learner):
        def start_task(self, model, lesson):
            self.state.setdefault("w", torch.zeros((), requires_grad=True))

        def loss(self, model, batch):
            return super().loss(model, batch) - 1000 * self.state["w"]

        def end_task(self, model, lesson):
            seen.append(self.state["w"].item())

    epochs = read_history(train(Drifting, epochs=1)).epochs
    assert seen == pytest.approx([0.2, 0.4, 0.6], abs=1e-3)  # 10 steps of Adam's 0.02
    assert all(0 < epoch.train_loss < 4 for epoch in epochs)  # the captions' loss alone


def test_a_run_does_not_resume_under_other_code(train, tmp_path, monkeypatch):
    code = "import cicbench\nclass Mine(cicbench.Learner):\n  def start_task(s, m, lesson): {}"
    write(tmp_path / "faulty.py", code.format("assert not lesson.index"))
    write(tmp_path / "mended.py", code.format("pass"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        train("faulty:Mine")
    with refused("other settings", "--force"):
        train("mended:Mine")


def test_soft_gates_are_stored_and_decoded_with(train, evaluate):
    run = train("ratt", soft_gates=True, s_max=2, epochs=4)
    gates = weights(run)["gates.round.hidden"]
    assert ((gates > 0.1) & (gates < 0.9)).any()
    kept = next(epoch for epoch in read_history(run).epochs if epoch.kept)
    assert evaluate(run, split="val").scores["bleu4"][0][0] == pytest.approx(kept.val_bleu4)
