"""Each learner against its formulas, written out on a tiny model."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cicbench import Lesson, Memory
from cicbench.learners import ewc, router
from cicbench.learners.ratt import Gates


class Scene:
    """A learner at the start of the second task."""

    def __init__(self, context, learner, **settings):
        self.context = context(learner, **settings)
        self.data, self.learner = self.context.data, self.context.config.learner
        first, second = self.data.bench[0], self.data.bench[1]
        self.words = list(second.vocabulary.values())
        model = self.context.new_model(0)
        self.old_words = len(model.architecture.words)
        self.first_lesson = self.lesson(model, first, 0)
        self.learner.start_task(model, self.first_lesson)
        self.learner.end_task(model, self.first_lesson)
        self.first_gates = self.learner.gates() if learner == "ratt" else None
        self.first_state = {
            key: value.detach().clone() for key, value in self.learner.state.items()
        }

        self.model = self.context.new_model(1)
        self.model.load_tensors(model.trained_tensors(), grow=True)
        self.before = copy.deepcopy(self.model)
        self.second_lesson = self.lesson(self.model, second, self.old_words)
        self.second_lesson.memory.load_state_dict(self.first_lesson.memory.state_dict())
        self.learner.start_task(self.model, self.second_lesson)
        self.examples = self.second_lesson.examples
        self.batch = replace(self.second_lesson.batch(self.examples), progress=0.25)
        with torch.no_grad():
            for weights in self.model.parameters():
                weights += 0.1 * torch.randn_like(weights)

    def lesson(self, model, task, old_words):
        examples = self.data.training_examples(task.index)[:6]

        def batch(chosen):
            return self.data.batch(model, chosen, None)

        def one_by_one():
            return (batch([example]) for example in examples)

        words, memory = torch.tensor(self.words), Memory(task.index, self.data.training_examples)
        return Lesson(
            task.name, task.index, 0, words, old_words, one_by_one, examples, [], batch, memory
        )

    def logits(self, model, example, embedding=None, gates=(1, 1)):
        """An LSTMCell stepped by hand, with explicit gates. One row for each target."""
        cell = nn.LSTMCell(16, 32)
        for name, weights in model.lstm.named_parameters():
            setattr(cell, name.removesuffix("_l0"), weights)
        features = torch.tensor(self.data.features.array("pooled")[example.row])
        words = (embedding or model.embedding).weight[example.tokens[:-1]]
        hidden = memory = torch.zeros(32)
        rows = []
        for inputs in [model.image(features), *words]:
            hidden, memory = cell(inputs * gates[0], (hidden, memory))
            hidden = hidden * gates[1]
            rows.append(model.classifier(hidden))
        return torch.stack(rows)

    def cross_entropy(self, gates=(1, 1), model=None, examples=None):
        examples = examples or self.examples
        logits = torch.cat([self.logits(model or self.model, e, gates=gates) for e in examples])
        targets = np.concatenate([example.tokens for example in examples])
        words = list(self.data.bench[examples[0].task].vocabulary.values())
        return (logits[:, words].logsumexp(1) - logits[range(len(targets)), targets]).mean()

    def gradients(self, loss, *others):
        return torch.autograd.grad(loss, [*self.model.parameters(), *others])


def test_ewc_penalty(context):
    scene = Scene(context, "ewc", strength=70)
    penalty = 0
    for name, fisher in scene.first_state.items():
        drift = scene.model.get_parameter(name) - scene.before.get_parameter(name)
        penalty += (fisher * drift[: len(fisher)] ** 2).sum()  # new words' rows are free
    assert penalty > 1e-3
    expected = scene.cross_entropy() + 70 / 2 * penalty
    torch.testing.assert_close(scene.learner.loss(scene.model, scene.batch), expected)


def test_ewc_fisher_at_batch_size_one_is_summed_over_tasks(context, monkeypatch):
    scene, drawn, sample_labels = Scene(context, "ewc"), [], ewc.sample_labels
    monkeypatch.setattr(
        ewc, "sample_labels", lambda *a: drawn.append(sample_labels(*a)) or drawn[-1]
    )
    generator = torch.get_rng_state()
    scene.learner.end_task(scene.model, scene.second_lesson)
    assert torch.equal(generator, torch.get_rng_state())

    squares = []
    for example, labels in zip(scene.examples, drawn, strict=True):
        log_p = scene.logits(scene.model, example)[:, scene.words].log_softmax(1)
        squares.append([g**2 for g in scene.gradients(log_p[range(len(labels)), labels].sum())])
    tokens = sum(len(example.tokens) for example in scene.examples)
    for index, (name, _) in enumerate(scene.model.named_parameters()):
        expected = sum(each[index] for each in squares) / tokens
        expected[: len(scene.first_state[name])] += scene.first_state[name]
        torch.testing.assert_close(scene.learner.state[name], expected, atol=1e-7, rtol=1e-4)


def test_ewc_draws_labels_from_the_softmax():
    shares = torch.tensor([0.1, 0.0, 0.6, 0.3])
    labels = ewc.sample_labels(shares.log().expand(20_000, 4), torch.Generator().manual_seed(0))
    torch.testing.assert_close(labels.bincount() / 20_000, shares, atol=0.01, rtol=0)


@pytest.mark.parametrize("temperature", [1, 2])
def test_lwf_loss_and_its_gradient(context, temperature):
    scene = Scene(context, "lwf", strength=0.7, temperature=temperature)
    terms = []
    for example in scene.examples:
        teacher = scene.logits(scene.before, example, scene.model.embedding).detach()
        student = scene.logits(scene.model, example)
        p, q = ((z[:, : scene.old_words] / temperature).softmax(1) for z in (teacher, student))
        terms.append(-(p * q.log()).sum(1))
    expected = scene.cross_entropy() + 0.7 * torch.cat(terms).mean()
    loss = scene.learner.loss(scene.model, scene.batch)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(scene.gradients(loss), scene.gradients(expected))


@pytest.mark.parametrize("freeze", [True, False])
def test_lwf_freezes_only_old_embeddings(context, freeze):
    scene = Scene(context, "lwf", freeze_embeddings=freeze)
    scene.learner.loss(scene.model, scene.batch).backward()
    scene.learner.adjust_gradients(scene.model)
    gradient = scene.model.embedding.weight.grad
    assert gradient[: scene.old_words].any() != freeze
    assert gradient[scene.old_words :].any()


@pytest.mark.parametrize(("progress", "s"), [(0, 1 / 4), (0.25, 1 / 4 + 3.75 / 4), (1, 4)])
@pytest.mark.parametrize("gate_inputs", [True, False])
def test_ratt_loss_against_an_explicitly_gated_loop(context, progress, s, gate_inputs):
    """The schedule, the penalty and the folded gates, in outputs and in gradients."""
    scene = Scene(context, "ratt", strength=3, s_max=4, gate_inputs=gate_inputs)
    e_x, e_h = scene.learner.state["e_x"], scene.learner.state["e_h"]
    a_x, a_h = torch.sigmoid(s * e_x) if gate_inputs else 1, torch.sigmoid(s * e_h)
    free_x, free_h = (1 - (scene.first_state[e] > 0).float() for e in ("e_x", "e_h"))
    free_x = free_x * gate_inputs
    penalty = ((a_x * free_x).sum() + (a_h * free_h).sum()) / (free_x.sum() + free_h.sum())
    expected = scene.cross_entropy((a_x, a_h)) + 3 * penalty
    loss = scene.learner.loss(scene.model, replace(scene.batch, progress=progress))
    torch.testing.assert_close(loss, expected)
    learned = [e_x, e_h] if gate_inputs else [e_h]
    torch.testing.assert_close(scene.gradients(loss, *learned), scene.gradients(expected, *learned))


def test_ratt_has_no_penalty_when_no_unit_is_free(context):
    scene = Scene(context, "ratt", s_max=1)
    state = scene.learner.state
    state["p_x"][:] = state["p_h"][:] = 1
    expected = scene.cross_entropy((state["e_x"].sigmoid(), state["e_h"].sigmoid()))
    torch.testing.assert_close(scene.learner.loss(scene.model, scene.batch), expected)


@pytest.mark.parametrize("switch", [None, "gate_inputs", "protect_classifier"])
def test_ratt_gradient_factors_and_compensation(context, switch):
    scene = Scene(context, "ratt", s_max=3, soft_gates=True, **({switch: False} if switch else {}))
    p_x, p_h = (torch.sigmoid(3 * scene.first_state[e]).tolist() for e in ("e_x", "e_h"))
    p_s = [float(word < scene.old_words) for word in range(len(scene.model.embedding.weight))]
    factors = {
        "lstm.weight_ih_l0": ("gate_inputs", lambda i, j: 1 - min(p_h[i % 32], p_x[j])),
        "lstm.weight_hh_l0": ("always", lambda i, j: 1 - min(p_h[i % 32], p_h[j])),
        "lstm.bias_ih_l0": ("gate_inputs", lambda i: 1 - p_h[i % 32]),
        "lstm.bias_hh_l0": ("always", lambda i: 1 - p_h[i % 32]),
        "image.weight": ("gate_inputs", lambda i, j: 1 - p_x[i]),
        "image.bias": ("gate_inputs", lambda i: 1 - p_x[i]),
        "embedding.weight": ("gate_inputs", lambda word, j: 1 - min(p_s[word], p_x[j])),
        "classifier.weight": ("protect_classifier", lambda word, j: 1 - min(p_s[word], p_h[j])),
        "classifier.bias": ("protect_classifier", lambda word: 1 - p_s[word]),
    }
    e = scene.learner.state["e_h"]
    e.data[0] = 60  # past the clamp
    scene.learner.loss(scene.model, scene.batch)
    for tensor in (*scene.model.parameters(), e):
        tensor.grad = torch.ones_like(tensor)
    scene.learner.adjust_gradients(scene.model)

    for name, weights in scene.model.named_parameters():
        owner, factor = factors[name]
        expected = [1.0 if owner == switch else factor(*at) for at in np.ndindex(weights.shape)]
        assert weights.grad.flatten().tolist() == pytest.approx(expected, abs=1e-6), name
    s = 1 / 3 + (3 - 1 / 3) * 0.25
    expected = [3 / s * (math.cosh(min(s * x, 50)) + 1) / (math.cosh(x) + 1) for x in e.tolist()]
    assert e.grad.tolist() == pytest.approx(expected, rel=1e-4)


def test_ratt_gates_start_near_sixty_per_cent_and_accumulate(context):
    made = context("ratt", hidden_size=1024, embedding_size=1024)
    learner = made.config.learner
    learner.start_task(made.new_model(0), Lesson("t", 0, 0, None, 0, None, [], []))
    e = torch.cat([learner.state["e_x"], learner.state["e_h"]]).detach()
    assert (e.mean(), e.std()) == pytest.approx((math.log(0.6 / 0.4), 1), abs=0.06)

    scene = Scene(context, "ratt")
    second = scene.learner.gates()
    scene.learner.end_task(scene.model, scene.second_lesson)
    assert torch.equal(second.hidden, (scene.learner.state["e_h"] > 0).float())
    either = Gates(*map(torch.maximum, scene.first_gates, second))
    assert torch.equal(scene.learner.state["p_x"], either.input)
    assert torch.equal(scene.learner.state["p_h"], either.hidden)


def test_an_adapter_starts_as_no_change(context):
    scene = Scene(context, "adapters", rank=64, hidden_size=256)
    assert scene.first_state == {}
    a, b = (scene.learner.state[f"{factor}.lstm.weight_hh_l0"].detach() for factor in "AB")
    assert (a.shape, b.shape, b.any()) == ((64, 256), (1024, 64), False)
    assert a.mean() == pytest.approx(0, abs=0.002)
    assert a.var() == pytest.approx(1 / 256, rel=0.05)


def test_adapters_loss_and_what_it_trains(context):
    scene = Scene(context, "adapters", rank=3, scale=0.5)
    state, adapted = scene.learner.state, copy.deepcopy(scene.model)
    with torch.no_grad():
        for tensor in state.values():
            tensor += 0.1 * torch.randn_like(tensor)
        for name, w in adapted.named_parameters():
            w += (
                0.5 * state[f"B.{name}"] @ state[f"A.{name}"]
                if w.ndim == 2
                else state[f"offset.{name}"]
            )
    loss = scene.learner.loss(scene.model, scene.batch)
    torch.testing.assert_close(loss, scene.cross_entropy(model=adapted))

    loss.backward()
    scene.learner.adjust_gradients(scene.model)
    assert all(tensor.grad.any() for tensor in state.values())
    moved = {n: w.grad for n, w in scene.model.named_parameters() if w.grad is not None}
    assert moved.keys() == {"embedding.weight", "classifier.weight", "classifier.bias"}
    assert all(
        g[scene.old_words :].any() and not g[: scene.old_words].any() for g in moved.values()
    )

    with torch.no_grad():
        scene.learner.use_task(scene.model, [{}, scene.learner.task_tensors(scene.model)], 1)
    torch.testing.assert_close(scene.model.state_dict(), adapted.state_dict())


def test_derpp_loss_and_its_gradient(context, monkeypatch):
    scene = Scene(context, "derpp", memory=3, alpha=0.7, beta=0.2)
    kept = scene.second_lesson.memory.examples()
    assert (len({each.image_id for each in kept}), len(kept)) == (3, 15)
    draws = [kept[9:], kept[1:7]]
    upcoming = iter(draws)
    monkeypatch.setattr(Memory, "sample", lambda _, count: next(upcoming)[:count])
    old_words = list(scene.data.bench[0].vocabulary.values())
    then, now = (
        torch.cat([scene.logits(model, example)[:, old_words] for example in draws[0]])
        for model in (scene.before, scene.model)
    )
    drift = ((now - then.detach().half()) ** 2).mean()
    expected = scene.cross_entropy() + 0.7 * drift + 0.2 * scene.cross_entropy(examples=draws[1])
    loss = scene.learner.loss(scene.model, scene.batch)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(scene.gradients(loss), scene.gradients(expected))


def test_the_router_is_linear_discriminant_analysis_with_equal_priors():
    draw = np.random.default_rng(0)
    mixing = draw.normal(size=(6, 6)) * 30
    tasks = [(draw.normal(size=(n, 6)) + draw.normal(size=6)) @ mixing for n in (200, 15, 60)]
    statistics = {}
    for pooled in tasks:
        statistics = router.with_task(statistics, torch.from_numpy(pooled))
    assert {name: each.shape for name, each in statistics.items()} == {
        "means": (3, 6),
        "scatter": (6, 6),
    }
    sigma = np.cov(np.concatenate([pooled - pooled.mean(0) for pooled in tasks]).T)
    covariance = 0.5 * sigma + 0.5 * np.diag(sigma).mean() * np.eye(6)
    images = draw.normal(size=(2000, 6)) @ mixing
    offsets = [images - pooled.mean(0) for pooled in tasks]
    expected = np.argmin([(d @ np.linalg.inv(covariance) * d).sum(1) for d in offsets], 0)
    assert len(set(expected)) == 3
    assert router.route(router.fit(statistics), torch.from_numpy(images)).tolist() == list(expected)
