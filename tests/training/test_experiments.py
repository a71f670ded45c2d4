"""The settings and the ways to train that an experiment beyond the paper's needs."""

import copy
import hashlib
import shutil
import tomllib
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import cicbench
from cicbench.demo import shapes
from cicbench.storage.history import read_history
from helpers import (
    LEARNERS_FROM_SCRATCH,
    TINY,
    captions_of,
    cli,
    declared_track,
    refused,
    same_weights,
    weights,
    write,
)

EVERY_WORD = {"image_at": "every_word", "normalize_features": True, "dropout": 0.2}
UNTOLD = {"train_task_identity": False}


def declared(run):
    return tomllib.loads((run / "submission.toml").read_text())


def kept(run):
    return [epoch for epoch in read_history(run).epochs if epoch.kept]


def diagonal(result, metric="bleu4"):
    return [row[stage] for stage, row in enumerate(result.scores[metric])]


def forgets_nothing(result):
    pairs = [("round", "blocky"), ("round", "pointed"), ("blocky", "pointed")]
    return all(captions_of(result, t, t) == captions_of(result, later, t) for t, later in pairs)


def test_the_image_at_every_word_written_out(context):
    made = context(**EVERY_WORD)
    model, example = made.new_model(0).eval(), made.data.training_examples(0)[0]
    batch = made.data.batch(model, [example], None)
    features = batch.features[0]
    image = model.image((features - features.mean()) / (features.var(correction=0) + 1e-5).sqrt())
    states = model.lstm(model.embedding.weight[example.tokens[:-1]] + image)[0]
    expected = functional.cross_entropy(model.classifier(states), torch.tensor(example.tokens[1:]))
    torch.testing.assert_close(model(batch).loss, expected)

    images = torch.randn(20, len(features))
    stepped = [model.caption(images, 0, beam) for beam in (1, 3)]
    model.has_extra_parts = True
    assert [model.caption(images, 0, beam) for beam in (1, 3)] == stepped
    assert len(set(stepped[0])) > 1
    assert (model.train()(batch).hidden == 0).float().mean() == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize("learner", LEARNERS_FROM_SCRATCH)
def test_every_learner_with_the_image_at_every_word_and_no_task(train, evaluate, learner):
    run = train(learner, **EVERY_WORD, **UNTOLD, score_all_tasks=True)
    result = evaluate(run, split="val")
    assert [list(each.val_bleu4_by_task.values()) for each in kept(run)] == result.scores["bleu4"]
    assert result.scores["bleu1"][0][0] > 0.1


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
@pytest.mark.parametrize("adjusts", [False, True])
def test_an_optimizer_with_decay_and_clipping_is_a_plain_torch_loop(train, optimizer, adjusts):
    seen = {}

    class Recording(cicbench.Learner):
        def start_task(self, model, lesson):
            self.batches = seen[lesson.name] = [copy.deepcopy(model)]

        def loss(self, model, batch):
            self.batches.append(batch)
            return model(batch).loss

    if adjusts:  # this protects nothing, so the rows of unused words must still decay
        Recording.adjust_gradients = lambda self, model: None
    run = train(Recording, epochs=1, optimizer=optimizer, weight_decay=0.1, clip_norm=0.05)
    model, *batches = seen["blocky"]
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    plain = kind[optimizer](model.parameters(), TINY["learning_rate"], weight_decay=0.1)
    for batch in batches:
        plain.zero_grad()
        model(batch).loss.backward()
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.05) > 0.05
        plain.step()
    torch.testing.assert_close(weights(run, "blocky"), model.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
@pytest.mark.parametrize("learner", ["ratt", "adapters"])
def test_what_a_learner_protects_does_not_decay(train, evaluate, learner, optimizer):
    settings = {"optimizer": optimizer, "weight_decay": 0.01, "clip_norm": 5} | EVERY_WORD
    run = train(learner, **settings, learning_rate=1 if optimizer == "sgd" else 0.02)
    first, last = weights(run, "round")["classifier.bias"], weights(run)["classifier.bias"]
    assert torch.equal(first, last[: len(first)])
    assert forgets_nothing(evaluate(run))


def test_a_gradient_hook_protects_too(train):
    class Hooking(cicbench.Learner):
        def start_task(self, model, lesson):
            is_new = torch.arange(len(model.classifier.bias)) >= lesson.old_words
            model.classifier.bias.register_hook(lambda gradient: gradient * is_new)

    run = train(Hooking, epochs=1, optimizer="adamw", weight_decay=1)
    first, last = weights(run, "round")["classifier.bias"], weights(run)["classifier.bias"]
    assert torch.equal(first, last[: len(first)])


class Brevity(cicbench.Metric):
    key, higher_is_better = "words", False

    def statistics(self, hypotheses, references):
        return [len(tokens) for tokens in hypotheses.tokens]


@pytest.mark.parametrize(
    ("pick_by", "merit"),
    [
        ("loss", lambda epoch: -epoch.val_loss),
        ("last", lambda epoch: epoch.epoch),
        ("cider", lambda epoch: epoch.val_score),
        (f"{__name__}:Brevity", lambda epoch: -epoch.val_score),
    ],
)
def test_pick_by(train, evaluate, pick_by, merit):
    run = train(epochs=4, pick_by=pick_by)
    epochs = read_history(run).epochs
    assert kept(run) == [max(epochs[start : start + 4], key=merit) for start in (0, 4, 8)]
    result = evaluate(run, split="val")
    assert diagonal(result) == [epoch.val_bleu4 for epoch in kept(run)]
    if pick_by == "cider":
        assert diagonal(result, "cider") == pytest.approx([each.val_score for each in kept(run)])


def test_patience_ends_a_task_that_many_epochs_after_its_best(train):
    run = train(epochs=30, patience=2)
    counts = Counter(epoch.task for epoch in read_history(run).epochs)
    assert counts == {epoch.task: epoch.epoch + 2 for epoch in kept(run)}


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("derpp", {"optimizer": "sgd", "memory_total": 5, "learning_rate": 1} | UNTOLD),
        ("ratt", {"optimizer": "adamw", "pick_by": "loss"}),
    ],
)
def test_a_stopped_run_resumes_with_each_new_setting(train, monkeypatch, learner, settings):
    settings |= EVERY_WORD | {"epochs": 3, "patience": 1, "weight_decay": 1e-3, "clip_norm": 1}
    whole, stops = train(learner, "whole", **settings), []

    def stop(self, record):  # this comes just after an epoch is saved
        stops.append(record)
        raise KeyboardInterrupt

    monkeypatch.setattr("cicbench.training.loop.Logbook.epoch", stop)
    for _ in read_history(whole).epochs:
        with pytest.raises(KeyboardInterrupt):
            train(learner, **settings)
    resumed = train(learner, **settings)
    assert same_weights(whole, resumed)
    assert read_history(whole) == read_history(resumed)
    assert declared(whole) | {"costs": None} == declared(resumed) | {"costs": None}


@pytest.mark.parametrize("learner", ["replay", "derpp"])
@pytest.mark.parametrize(("total", "shares"), [(7, [[7], [4, 3], [3, 2, 2]]), (1, [[1]] * 3)])
def test_one_budget_for_all_tasks(train, evaluate, monkeypatch, learner, total, shares):
    held, keep = [], cicbench.Memory.keep_within

    def watched(memory, *arguments):
        keep(memory, *arguments)
        held.append([ids for task in range(3) if (ids := set(memory.image_ids(task)))])

    monkeypatch.setattr(cicbench.Memory, "keep_within", watched)
    result = evaluate(train(learner, epochs=1, memory_total=total))
    assert [list(map(len, stage)) for stage in held] == shares
    assert held[2][0] <= held[1][0] <= held[0][0]
    assert (result.declaration.memory_total, declared_track(result).track) == (total, "memory")


def test_entries_rank_together_only_with_the_same_budget(entered):
    budgets = {
        "each": {"memory": 20},
        "all": {"memory": 20, "memory_total": 20},
        "even": {"memory": 10, "memory_total": 20},
        "more": {"memory": 20, "memory_total": 40},
    }
    results = [entered(name, old_data=True, **budget) for name, budget in budgets.items()]
    table = cicbench.report_table(results, columns="memory_total").set_index("name")
    assert table["track"].str.rpartition(", ")[2].to_dict() == {
        "each": "20 images of each task)",
        "all": "20 images in all)",
        "even": "20 images in all)",
        "more": "40 images in all)",
    }
    assert table["memory_total"].dropna().to_dict() == {"all": 20, "even": 20, "more": 40}


def test_old_images_beyond_the_budget_are_declared(train):
    class Peeking(cicbench.Learner):
        def start_task(self, model, lesson):
            lesson.validation_tasks = list(range(lesson.index + 1))

        def end_task(self, model, lesson):
            lesson.memory.keep_within(4, lesson.seed)

    assert declared(train(Peeking, epochs=1))["memory_total"] == 4 + 2 * 16


class Own(cicbench.Learner):
    @dataclass
    class Settings:
        weight_decay: float = 7.0
        dropout: str = "mine"


def test_a_users_setting_keeps_its_bare_name(context, world, tmp_path):
    def chosen(**settings):
        config = context(Own, **settings).config
        built_in = config.settings.weight_decay, config.decoder_settings.dropout
        return config.learner.settings, built_in

    assert chosen(weight_decay=2, dropout="x") == (Own.Settings(2, "x"), (0, 0))
    prefixed = {"training.weight_decay": 2, "lstm.dropout": 0.5}
    assert chosen(**prefixed) == (Own.Settings(), (2, 0.5))
    assert chosen(**context(Own, **prefixed).config.table()) == (Own.Settings(), (2, 0.5))
    assert chosen(**context(weight_decay=2).config.table()) == (Own.Settings(), (2, 0))


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"decoder": "attention", "dropout": 0.1}, "no setting 'dropout'"),
        ({"pick_by": "los"}, "Did you mean 'loss'"),
        ({"pick_by": "clipscore"}, "needs the image files"),
        ({"optimizer": "lion"}, "'lion'"),
    ],
)
def test_mistakes_in_the_settings(context, settings, phrase):
    with refused(phrase):
        context("replay", **settings)


def test_shown_settings_repeat_the_run(train, world, tmp_path):
    settings = EVERY_WORD | {"optimizer": "adamw", "memory_total": 4, "epochs": 1}
    options = [world / "bench", "--learner", "replay"]
    changes = [f"--set={key}={value}" for key, value in (TINY | settings).items()]
    shown = cli("train", *options, *changes, "--no-task-identity", "--show-settings").stdout
    assert tomllib.loads(shown)["patience"] == 0
    options += ["--config", write(tmp_path / "shown.toml", shown), "--out", tmp_path / "again"]
    assert "Missing option '--features'" in cli("train", *options).stderr
    cli("train", *options, "--features", world / "features", "--device", "cpu")
    assert same_weights(tmp_path / "again", train("replay", **settings, **UNTOLD))
    assert (tmp_path / "again/settings.toml").read_text() == shown


def test_with_no_task_the_softmax_is_over_all_words_so_far(context):
    made = context(**UNTOLD)
    model, examples = made.new_model(1), [made.data.training_examples(t)[0] for t in (0, 1)]
    prediction = model(made.data.batch(model, examples, None))
    labels = torch.from_numpy(np.concatenate([example.tokens for example in examples]))
    expected = functional.cross_entropy(model.classifier(prediction.hidden), labels)
    torch.testing.assert_close(prediction.loss, expected)


def test_a_run_with_no_task_is_scored_with_none_and_pools_only_with_its_like(
    bench, world, run, evaluate, tmp_path
):
    options = {"settings": TINY, "task_identity": False, "seed": 1}
    untold = cicbench.train(bench, world / "features", tmp_path / "run", **options)
    plain, flagged = evaluate(untold), evaluate(untold, task_identity=False)
    assert plain.captions.equals(flagged.captions)
    assert plain.declaration == flagged.declaration
    assert (plain.name, "task_identity:no" in plain.signature) == ("ft-trained-no-task", True)
    other = evaluate(run, task_identity=False)
    assert [each.declaration.trained_with_task for each in (plain, other)] == [False, True]
    assert "settings.train_task_identity" in plain.declaration.differences(other.declaration)
    cicbench.report_table([plain, other, evaluate(run)], tmp_path / "table.md")
    assert "scored without it: ft-no-task." in (tmp_path / "table.md").read_text("utf-8")
    with refused("train_task_identity"):
        cicbench.report_table([plain, evaluate(run, task_identity=False, name=plain.name)])
    write(untold / "submission.toml", 'name = "mine"\ntask_identity = true')
    assert evaluate(untold).signature == plain.signature


def test_init_matches_words_by_their_text(world, run, tmp_path):
    head, *tasks = shapes.RECIPE.split("[[tasks]]")
    recipe = write(tmp_path / "r.toml", "[[tasks]]".join([head, *reversed(tasks)]))
    other, starts = cicbench.build_benchmark(recipe, world / "data"), []

    class Watching(cicbench.Learner):
        def start_task(self, model, lesson):
            starts.append((copy.deepcopy(model), lesson.old_words))

    path = run / "after-pointed.safetensors"
    options = {"learner": Watching, "settings": TINY | {"epochs": 1}, "init": path}
    warm = cicbench.train(other, world / "features", tmp_path / "warm", **options)
    theirs, words = weights(run), cicbench.load_captioner(path).trained.header.words
    assert torch.equal(starts[0][0].lstm.weight_hh_l0, theirs["lstm.weight_hh_l0"])
    for model, old_words in starts:
        ids = [words.index(word) for word in model.architecture.words[old_words:]]
        assert ids != list(range(old_words, old_words + len(ids)))
        for name in ("embedding.weight", "classifier.weight", "classifier.bias"):
            assert torch.equal(model.get_parameter(name)[old_words:], theirs[name][ids])
    found = cicbench.evaluate(other, warm, features=world / "features")
    assert (
        found.declaration.settings["init_digest"] == hashlib.sha256(path.read_bytes()).hexdigest()
    )
    assert (found.declaration.from_scratch, declared_track(found).track) == (False, "open")


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"hidden_size": 8}, "settings.toml"),
        ({"decoder": "attention"}, "same decoder"),
        ({"image_at": "every_word"}, "image_at=start"),
    ],
)
def test_init_of_another_model_is_refused(bench, world, run, tmp_path, settings, phrase):
    path = run / "after-round.safetensors"
    with refused(path, phrase):
        cicbench.train(
            bench, world / "features", tmp_path / "r", settings=TINY | settings, init=path
        )
    assert not list(tmp_path.iterdir())


def test_a_learner_declares_that_it_is_not_from_scratch(train, evaluate):
    class Loading(cicbench.Learner):
        from_scratch = False

    class Late(cicbench.Learner):
        def start_task(self, model, lesson):
            self.from_scratch = False

    assert declared_track(evaluate(train(Loading, epochs=1))).track == "open"
    with refused("`from_scratch = False` in its class"):
        train(Late, "late", epochs=1)


def test_a_declaration_may_claim_less_but_not_more(run, train, evaluate, tmp_path):
    modest = shutil.copytree(run, tmp_path / "modest")
    write(
        modest / "submission.toml", 'name = "x"\nfrom_scratch = false\nold_data = true\nmemory = 5'
    )
    found = evaluate(modest).declaration
    assert (found.from_scratch, found.old_data, found.memory) == (False, True, 5)
    for out, budget in enumerate([{"memory_total": 6}, {"memory": 3}]):  # of two earlier tasks
        replay = train("replay", str(out), epochs=1, **budget)
        write(replay / "submission.toml", 'name = "x"\nmemory_total = 7')
        assert evaluate(replay).declaration.memory_total == 7
        write(replay / "submission.toml", 'name = "x"\nmemory_total = 5')
        with refused("memory_total is 5 but should be 6"):
            evaluate(replay)


class Averaging(cicbench.Learner):
    """Merging: after each task, the weights are the mean of each task's own."""

    def start_task(self, model, lesson):
        self.before = {name: w.detach().clone() for name, w in model.named_parameters()}

    @torch.no_grad()
    def end_task(self, model, lesson):
        for name, w in model.named_parameters():
            w.lerp_(self.before[name], lesson.index / (lesson.index + 1))


def test_a_merged_model_is_validated_again(train, evaluate):
    run = train(Averaging)
    assert [epoch.after_end_task for epoch in kept(run)] == [False, True, True]
    assert diagonal(evaluate(run, split="val")) == [epoch.val_bleu4 for epoch in kept(run)]
    best = max(each.val_bleu4 for each in read_history(run).epochs[2:4])
    assert kept(run)[1].val_bleu4 != best


def test_a_change_that_is_merged_only_at_the_end_is_trained_for_every_epoch(train, evaluate):
    class Merging(cicbench.Learner):
        def start_task(self, model, lesson):
            self.state["change"] = torch.zeros_like(model.classifier.weight, requires_grad=True)
            model.requires_grad_(False)

        def loss(self, model, batch):
            changed = {"classifier.weight": model.classifier.weight + self.state["change"]}
            return torch.func.functional_call(model, changed, (batch,)).loss

        def end_task(self, model, lesson):
            model.classifier.weight += self.state["change"].detach()

    run = train(Merging)
    assert [(epoch.epoch, epoch.after_end_task) for epoch in kept(run)] == [(2, True)] * 3
    assert diagonal(evaluate(run, split="val")) == [epoch.val_bleu4 for epoch in kept(run)]


class PseudoRehearsal(cicbench.Learner):
    """It captions features that it draws around each earlier task's mean, and trains on those."""

    old_data = False

    def start_task(self, model, lesson):
        for task in range(lesson.index):
            mean, spread = self.state[f"mean/{task}"], self.state[f"spread/{task}"]
            features = mean + spread * torch.randn(80, len(mean))
            for text, row in zip(model.eval().caption(features, task), features, strict=True):
                lesson.examples.append(lesson.make_example(text, row, task))

    def end_task(self, model, lesson):
        real = lesson.batch([each for each in lesson.examples if each.task == lesson.index])
        self.state[f"mean/{lesson.index}"] = real.features.mean(0)
        self.state[f"spread/{lesson.index}"] = real.features.std(0)


def test_made_examples_are_trained_on_and_declared_but_are_no_old_data(train, evaluate):
    made, plain = evaluate(train(PseudoRehearsal, epochs=3)), evaluate(train(out="ft", epochs=3))
    assert made.scores["bleu4"][-1][0] > plain.scores["bleu4"][-1][0] + 0.1
    assert (made.declaration.made_examples, plain.declaration.made_examples) == (True, None)
    assert (made.declaration.old_data, declared_track(made).track) == (False, "reference")


@pytest.mark.parametrize(("kept_of", "memory"), [(0, 1), (-1, 0)])
def test_an_old_images_features_are_old_data_under_any_caption(train, kept_of, memory):
    class Relabelling(cicbench.Learner):
        old_data = False

        def start_task(self, model, lesson):
            self.state[lesson.name] = lesson.batch(lesson.examples[:1]).features[0].half()
            features = list(self.state.values())[kept_of]
            lesson.examples.append(lesson.make_example("a red circle", features, 0))

    found = declared(train(Relabelling, epochs=1))
    assert (found["old_data"], found["memory"]) == (memory > 0, memory)


@pytest.mark.parametrize(
    "change",
    [
        lambda lesson, example: example._replace(text="a circle"),
        lambda lesson, example: example._replace(tokens=np.array([1, 999, 2])),
        lambda lesson, example: lesson.make_example("a circle", torch.zeros(3), 0),
        lambda lesson, example: lesson.make_example(
            "a circle", lesson.batch([example]).features[0], 1
        ),
    ],
)
def test_a_bad_example_is_refused(train, change):
    class Changing(cicbench.Learner):
        def start_task(self, model, lesson):
            lesson.examples.append(change(lesson, lesson.examples[0]))

    with refused("make_example"):
        train(Changing, epochs=1)
