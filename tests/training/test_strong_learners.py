"""The learners that keep no old data, each against its formula, and the hooks that they need."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn import functional

import cicbench
from cicbench.learners.registry import LEARNERS
from cicbench.scoring.declaration import read_declaration
from cicbench.storage.history import read_history
from helpers import ROOT, TINY, captions_of, cli, refused, same_weights, weights

TASKS = ("round", "blocky", "pointed")
EVERY_WORD = {"image_at": "every_word", "normalize_features": True}


def lstm_by_hand(model, features, tokens, offset=0):
    """The inputs and the states of the LSTM with the image at every word, for one caption."""
    inputs = model.embedding.weight[tokens[:-1]] + offset
    inputs = inputs + model.image(functional.layer_norm(features, features.shape))
    return inputs, model.lstm(inputs[None])[0][0]


def test_si_has_the_weights_of_the_outside_example(train, monkeypatch):
    monkeypatch.chdir(ROOT)
    outside = train("baselines.synaptic_intelligence:SynapticIntelligence", "theirs", strength=2)
    assert same_weights(train("si", strength=2), outside)


def test_magmax_merges_the_weights_that_fine_tuning_gives(train):
    tuned = train("ft", "ft")
    merged = weights(train("magmax", scale=0.7))
    for name, found in merged.items():
        stages = [weights(tuned, task)[name].numpy() for task in TASKS]
        for row in range(0, len(found), 3):
            base, *later = (stage[row] for stage in stages if row < len(stage))
            vectors = np.array([base * 0, *(each - base for each in later)])
            largest = np.take_along_axis(vectors, abs(vectors).argmax(0)[None], 0)[0]
            np.testing.assert_allclose(found[row], base + 0.7 * largest, atol=1e-6)


def test_nscl_moves_weights_only_in_the_null_space_of_earlier_inputs(train):
    rows, seen = {"lstm.weight_ih_l0": [], "lstm.weight_hh_l0": [], "classifier.weight": []}, {}

    class Watched(LEARNERS["nscl"]):
        @torch.no_grad()
        def end_task(self, model, lesson):
            super().end_task(model, lesson)
            for example in lesson.examples if lesson.index == 0 else ():
                (features,) = lesson.batch([example]).features
                inputs, states = lstm_by_hand(model, features, example.tokens)
                previous = torch.cat([torch.zeros(1, 32), states[:-1]])
                for found, each in zip(rows.values(), (inputs, previous, states), strict=True):
                    found.append(each)
            seen.setdefault("covariances", copy.deepcopy(self.state))

    run = train(Watched, null_share=0.1, **EVERY_WORD)
    first, second = weights(run, "round"), weights(run, "blocky")
    for name, found in rows.items():
        inputs = torch.cat(found).double()
        covariance = inputs.T @ inputs
        torch.testing.assert_close(
            seen["covariances"][name].double(), covariance, atol=1e-2, rtol=1e-4
        )
        values, vectors = np.linalg.eigh(covariance.numpy())
        is_null = values.cumsum() <= 0.1 * values.sum()
        change = (second[name][: len(first[name])] - first[name]).numpy()
        assert abs(change @ vectors[:, ~is_null]).max() < 1e-3
        assert abs(change @ vectors[:, is_null]).max() > 1e-2
    for name in ("embedding.weight", "classifier.bias", "lstm.bias_ih_l0"):
        assert torch.equal(second[name][: len(first[name])], first[name])


def test_gfr_against_its_formulas(train, world, bench):
    checked, generated = Counter(), []

    class Watched(LEARNERS["gfr"]):
        def start_task(self, model, lesson):
            self.old = copy.deepcopy(model), {k: v.detach().clone() for k, v in self.state.items()}
            super().start_task(model, lesson)
            make_batch, self.lesson = lesson.batch, lesson
            lesson.batch = lambda chosen: generated.append(chosen) or make_batch(chosen)

        def log_softmax(self, model, state, example, features):
            task, words = example.task, list(bench[example.task].vocabulary.values())
            _, states = lstm_by_hand(model, features, example.tokens, state[f"input.{task}"])
            return (model.classifier(states)[:, words] + state[f"bias.{task}"][words]).log_softmax(
                1
            )

        def loss(self, model, batch):
            loss = super().loss(model, batch)
            if self.lesson.index == 2 and batch.progress == 1:
                own, distilled = [], []
                words = list(bench[2].vocabulary.values())
                for example, features in zip(batch.examples, batch.features, strict=True):
                    log_p = self.log_softmax(model, self.state, example, features)
                    own += [
                        -row[words.index(w)]
                        for row, w in zip(log_p, example.tokens[1:], strict=True)
                    ]
                for example in generated[-1]:
                    features = torch.from_numpy(example.features)
                    teacher = self.log_softmax(*self.old, example, features).detach().exp()
                    student = self.log_softmax(model, self.state, example, features)
                    distilled += -(teacher * student).sum(1)
                    checked[example.task] += 1
                expected = torch.stack(own).mean() + 0.5 * torch.stack(distilled).mean()
                torch.testing.assert_close(loss, expected)
                offset = self.state["input.0"]  # distillation goes on training it
                gradients = [
                    torch.autograd.grad(x, offset, retain_graph=True) for x in (loss, expected)
                ]
                torch.testing.assert_close(*gradients)
            return loss

        def end_task(self, model, lesson):
            super().end_task(model, lesson)
            ids = bench[lesson.index].image_ids("train")
            real = cicbench.load_features(world / "features", bench).pooled(ids)
            values, vectors = np.linalg.eigh(np.cov(real.T, bias=True))
            axes = self.state[f"axes.{lesson.index}"].numpy()
            top = vectors[:, -3:] * values[-3:] @ vectors[:, -3:].T
            np.testing.assert_allclose(axes.T @ axes, top, atol=1e-3)
            variance = self.state[f"residual.{lesson.index}"] ** 2
            np.testing.assert_allclose(variance, real.var(0) - top.diagonal(), atol=1e-3)
            np.testing.assert_allclose(self.state[f"mean.{lesson.index}"], real.mean(0), atol=1e-5)

    train(Watched, strength=0.5, rank=3, per_task=30, replay_batch_size=20, **EVERY_WORD)
    assert (checked.total(), checked.keys()) == (2 * 20, {0, 1})


def test_gfr_drops_units_for_real_examples_and_not_for_generated_ones(train):
    modes = set()

    class Watched(LEARNERS["gfr"]):
        def loss(self, model, batch):
            def note(module, given):
                modes.add((given[0] is batch, module.training))

            with model.register_forward_pre_hook(note):
                return super().loss(model, batch)

    train(Watched, dropout=0.3, per_task=8)
    assert modes == {(True, True), (False, False)}


def test_gfr_keeps_no_old_data_and_forgets_less_than_fine_tuning(train, evaluate, result):
    replayed = evaluate(train("gfr", epochs=16, per_task=40, replay_batch_size=8))
    assert (replayed.declaration.old_data, replayed.declaration.made_examples) == (False, True)
    assert replayed.summary.forgetting < result.summary.forgetting / 2


def test_separate_has_one_model_for_each_task_and_forgets_nothing(train, evaluate):
    run, tuned = train("separate", epochs=4), train("ft", "ft", epochs=1)
    sizes = [sum(map(torch.numel, weights(tuned, task).values())) for task in TASKS]
    assert read_declaration(run).parameters == sum(sizes)
    result = evaluate(run)
    assert result.track_reason == "it is a bound"
    assert captions_of(result, "round", "round") == captions_of(result, "pointed", "round")
    first, second = (weights(run, task)["lstm.weight_hh_l0"].flatten() for task in TASKS[:2])
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_a_decoder_that_lacks_what_a_learner_needs_is_refused(train):
    with refused("nscl", "layer_inputs", "AttentionDecoder"):
        train("nscl", decoder="attention")


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_sampling_follows_the_softmax(context, bench, temperature):
    made = context(**EVERY_WORD)
    model, example = made.new_model(0).eval(), made.data.training_examples(0)[0]
    model.classifier.bias.data.normal_(std=1.5)
    batch = made.data.batch(model, [example], None)
    words = [model.architecture.words[number] for number in batch.targets[0].words]
    logits = dict(zip(words, model(batch).logits[0][0].tolist(), strict=True))
    logits[""] = logits["<end>"]
    logits = {word: value for word, value in logits.items() if not word.startswith("<")}
    texts = model.sample(batch.features.expand(4000, -1), 0, temperature)
    counts = Counter(text.partition(" ")[0] for text in texts)
    expected = (torch.tensor(list(logits.values())) / temperature).softmax(0)
    assert [counts[word] / 4000 for word in logits] == pytest.approx(expected.tolist(), abs=0.025)


class Counting(cicbench.Learner):
    """Sets the classifier's biases from word counts, with no gradient step after the first task."""

    old_data = False

    def start_task(self, model, lesson):
        model.requires_grad_(lesson.index == 0)

    def end_task(self, model, lesson):
        assert (lesson.kept_epoch is None) == (lesson.index > 0)
        if lesson.index:
            model.classifier.bias.data[lesson.words] += 1


def test_a_learner_with_no_gradient_step_goes_straight_to_the_end(train, evaluate):
    run = train(Counting)
    kept = [each for each in read_history(run).epochs if each.kept]
    assert [(each.epoch, each.train_loss) for each in kept[1:]] == [(0, None)] * 2
    scores = evaluate(run, split="val").scores["bleu4"]
    assert [each.val_bleu4 for each in kept] == [scores[task][task] for task in range(3)]


def test_no_epochs_after_the_first_task(world, tmp_path):
    settings = TINY | {"epochs": 0, "first_task_epochs": 1}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    run, result, features = (
        tmp_path / "run",
        tmp_path / "result",
        ["--features", world / "features"],
    )
    assert cli("train", world / "bench", *features, *options, "--out", run).exit_code == 0
    assert torch.equal(*(weights(run, task)["lstm.weight_hh_l0"] for task in ("round", "pointed")))
    assert cli("evaluate", world / "bench", run, *features, "--out", result).exit_code == 0
    assert cli("report", "plot", "epochs", result, "--out", tmp_path / "a.png").exit_code == 0


def test_a_loss_with_no_gradient_is_refused(train):
    class Detached(cicbench.Learner):
        def loss(self, model, batch):
            return model(batch).loss.detach()

    with refused("Detached", "no gradient", "epochs=0"):
        train(Detached)


def test_end_task_is_told_the_epoch_that_was_kept(train):
    told = []

    class Merging(cicbench.Learner):
        def end_task(self, model, lesson):
            told.append(lesson.kept_epoch)

    assert [each for each in read_history(train(Merging, epochs=5)).epochs if each.kept] == told
