"""Each learner against its formulas, written out on a tiny model."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cicbench import Lesson
from cicbench.learners import ewc
from cicbench.models.decoders.lstm import Gates


class Scene:
    """A learner at the start of the second task."""

    def __init__(self, setup, learner, **settings):
        self.setup, self.learner = setup(learner, **settings)
        first, second = self.setup.bench[0], self.setup.bench[1]
        self.old_words = len(self.setup.words_after(first))
        self.words = list(second.vocabulary.values())
        model = self.setup.new_model(self.old_words)
        self.first_lesson = self.lesson(first, 0)
        self.learner.start_task(model, self.first_lesson)
        self.learner.end_task(model, self.first_lesson)
        self.first_gates = self.learner.gates()
        self.first_state = {
            key: value.detach().clone() for key, value in self.learner.state.items()
        }

        self.model = model.grown(len(self.setup.words_after(second)))
        self.before = copy.deepcopy(self.model)
        self.second_lesson = self.lesson(second, self.old_words)
        self.learner.start_task(self.model, self.second_lesson)
        self.examples = self.second_lesson.examples
        self.batch = self.setup.batcher.batch(self.examples, None, progress=0.25)
        with torch.no_grad():
            for weights in self.model.parameters():
                weights += 0.1 * torch.randn_like(weights)

    def lesson(self, task, old_words):
        examples, batcher = self.setup.training_examples(task)[:6], self.setup.batcher

        def one_by_one():
            return (batcher.batch([example], None) for example in examples)

        words = batcher.words[task.index]
        return Lesson(task.name, task.index, 0, words, old_words, [], one_by_one, examples, [])

    def logits(self, model, example, embedding=None, gates=(1, 1)):
        """An LSTMCell stepped by hand, with explicit gates. One row for each target."""
        cell = nn.LSTMCell(16, 32)
        for name, weights in model.lstm.named_parameters():
            setattr(cell, name.removesuffix("_l0"), weights)
        features = torch.tensor(self.setup.features.array("pooled")[example.row])
        words = (embedding or model.embedding).weight[example.tokens[:-1]]
        hidden = memory = torch.zeros(32)
        rows = []
        for inputs in [model.image(features), *words]:
            hidden, memory = cell(inputs * gates[0], (hidden, memory))
            hidden = hidden * gates[1]
            rows.append(model.classifier(hidden))
        return torch.stack(rows)

    def cross_entropy(self, gates=(1, 1)):
        logits = torch.cat([self.logits(self.model, each, gates=gates) for each in self.examples])
        targets = np.concatenate([example.tokens for example in self.examples])
        return (logits[:, self.words].logsumexp(1) - logits[range(len(targets)), targets]).mean()

    def gradients(self, loss, *others):
        return torch.autograd.grad(loss, [*self.model.parameters(), *others])


def test_ewc_penalty(setup):
    scene = Scene(setup, "ewc", strength=70)
    penalty = 0
    for name, fisher in scene.first_state.items():
        drift = scene.model.get_parameter(name) - scene.before.get_parameter(name)
        penalty += (fisher * drift[: len(fisher)] ** 2).sum()  # new words' rows are free
    assert penalty > 1e-3
    expected = scene.cross_entropy() + 70 / 2 * penalty
    torch.testing.assert_close(scene.learner.loss(scene.model, scene.batch), expected)


def test_ewc_fisher_at_batch_size_one_is_summed_over_tasks(setup, monkeypatch):
    scene, drawn, draw_labels = Scene(setup, "ewc"), [], ewc.draw_labels
    monkeypatch.setattr(ewc, "draw_labels", lambda *a: drawn.append(draw_labels(*a)) or drawn[-1])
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
    labels = ewc.draw_labels(shares.log().expand(20_000, 4), torch.Generator().manual_seed(0))
    torch.testing.assert_close(labels.bincount() / 20_000, shares, atol=0.01, rtol=0)


@pytest.mark.parametrize("temperature", [1, 2])
def test_lwf_loss_and_its_gradient(setup, temperature):
    scene = Scene(setup, "lwf", strength=0.7, temperature=temperature)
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
def test_lwf_freezes_only_old_embeddings(setup, freeze):
    scene = Scene(setup, "lwf", freeze_embeddings=freeze)
    scene.learner.loss(scene.model, scene.batch).backward()
    scene.learner.adjust_gradients(scene.model)
    gradient = scene.model.embedding.weight.grad
    assert gradient[: scene.old_words].any() != freeze
    assert gradient[scene.old_words :].any()


@pytest.mark.parametrize(("progress", "s"), [(0, 1 / 4), (0.25, 1 / 4 + 3.75 / 4), (1, 4)])
@pytest.mark.parametrize("gate_inputs", [True, False])
def test_ratt_loss_against_an_explicitly_gated_loop(setup, progress, s, gate_inputs):
    """The schedule, the penalty and the folded gates, in outputs and in gradients."""
    scene = Scene(setup, "ratt", strength=3, s_max=4, gate_inputs=gate_inputs)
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


def test_ratt_has_no_penalty_when_no_unit_is_free(setup):
    scene = Scene(setup, "ratt", s_max=1)
    state = scene.learner.state
    state["p_x"][:] = state["p_h"][:] = 1
    expected = scene.cross_entropy((state["e_x"].sigmoid(), state["e_h"].sigmoid()))
    torch.testing.assert_close(scene.learner.loss(scene.model, scene.batch), expected)


@pytest.mark.parametrize("switch", [None, "gate_inputs", "protect_classifier"])
def test_ratt_gradient_factors_and_compensation(setup, switch):
    scene = Scene(setup, "ratt", s_max=3, soft_gates=True, **({switch: False} if switch else {}))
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


def test_ratt_gates_start_near_sixty_per_cent_and_accumulate(setup):
    made, learner = setup("ratt", hidden_size=1024, embedding_size=1024)
    learner.start_task(made.new_model(9), Lesson("t", 0, 0, None, 0, [], None, [], []))
    e = torch.cat([learner.state["e_x"], learner.state["e_h"]]).detach()
    assert (e.mean(), e.std()) == pytest.approx((math.log(0.6 / 0.4), 1), abs=0.06)

    scene = Scene(setup, "ratt")
    second = scene.learner.gates()
    scene.learner.end_task(scene.model, scene.second_lesson)
    assert torch.equal(second.hidden, (scene.learner.state["e_h"] > 0).float())
    either = Gates(*map(torch.maximum, scene.first_gates, second))
    assert torch.equal(scene.learner.state["p_x"], either.input)
    assert torch.equal(scene.learner.state["p_h"], either.hidden)
