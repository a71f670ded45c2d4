from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cicbench.text.vocabulary import END, PAD, START, UNK

both_decoders = pytest.mark.parametrize("decoder", ["lstm", "attention"])
both_ways = pytest.mark.parametrize("by_whole_passes", [False, True])
RNG = np.random.default_rng(0)


def model_and_examples(context, decoder, **settings):
    made = context(decoder=decoder, **settings)
    data = made.data
    return data, made.new_model(1), data.training_examples(0), data.training_examples(1)


def logits_after(model, features, read):
    """The logits for the word that follows `read`, from a whole teacher-forced pass."""
    hidden = model.hidden_states(features[None], model.embedding(torch.tensor([read])))
    return model.classifier(hidden[0, -1])


def features_of(made, model, count):
    return torch.tensor(made.features.array(model.reads)[:count]).float()


@both_decoders
def test_the_loss_written_out(context, decoder):
    """Each target follows its inputs, padding does not count, and each task has its own words."""
    made, model, first, second = model_and_examples(context, decoder)
    examples = [*second[:4], *first[:5]]
    assert len({len(example.tokens) for example in examples}) > 1
    losses = []
    for example in examples:
        features = torch.tensor(made.features.array(model.reads)[example.row]).float()
        words, tokens = list(made.bench[example.task].vocabulary.values()), example.tokens.tolist()
        assert (tokens[0], tokens[-1]) == (START, END)
        logits = [logits_after(model, features, tokens[:n]) for n in range(1, len(tokens))]
        if decoder == "lstm":  # <start> is a target too, of the image alone
            logits.insert(0, model.classifier(model.lstm(model.image(features)[None])[0][0]))
        for row, target in zip(logits, tokens[-len(logits) :], strict=True):
            losses.append(row[words].logsumexp(0) - row[target])
    loss = model(made.batch(model, examples, RNG)).loss
    torch.testing.assert_close(loss, torch.stack(losses).mean())


@both_decoders
@both_ways
@pytest.mark.parametrize("unknown", [False, True])
def test_greedy_decoding_written_out(context, decoder, unknown, by_whole_passes):
    """It reads only its own words, stops at <end>, and does not depend on its batch."""
    made, model, *_ = model_and_examples(context, decoder)
    model.has_extra_parts = by_whole_passes
    with torch.no_grad():
        model.classifier.weight *= 8
        model.classifier.bias[[PAD, START]] += 50
        model.classifier.bias[[END, UNK]] += 0.6
    word_ids = list(made.bench[1].vocabulary.values())
    allowed = [word for word in word_ids if word > UNK or word == END or (word == UNK and unknown)]
    features = features_of(made, model, 40) * torch.randn(40, *[1] * (1 + (decoder != "lstm"))) * 3
    expected = []
    for image in features:
        read = [START]
        while len(read) <= 9:
            word = allowed[logits_after(model, image, read)[allowed].argmax()]
            if word == END:
                break
            read.append(word)
        expected.append(read[1:])
    assert len(set(map(len, expected))) > 1
    protocol = SimpleNamespace(generates_unknown=unknown)
    model.architecture = replace(model.architecture, max_words=9, protocol=protocol)
    assert model.generate_ids(features, 1) == expected
    assert [model.generate_ids(image[None], 1)[0] for image in features] == expected


@both_decoders
@both_ways
def test_a_wide_beam_finds_the_likeliest_caption(context, decoder, by_whole_passes):
    made, model, *_ = model_and_examples(context, decoder)
    model.has_extra_parts = by_whole_passes
    with torch.no_grad():
        model.classifier.weight *= 10
        model.classifier.bias[END] -= 2
    allowed, features = [END, 4, 5, 6], features_of(made, model, 6) * 3

    def likelihood(image, caption):
        read = [START, *caption, END][:4]
        steps = (logits_after(model, image, read[:n])[allowed] for n in range(1, len(read)))
        pairs = zip(steps, read[1:], strict=True)
        return sum(logits.log_softmax(0)[allowed.index(word)] for logits, word in pairs)

    captions = [list(words) for size in range(4) for words in product(allowed[1:], repeat=size)]
    best = [max(captions, key=lambda caption: likelihood(image, caption)) for image in features]
    assert any(best)
    model.architecture = replace(model.architecture, max_words=3, task_words=[allowed])
    assert model.generate_ids(features, 0, beam=40) == best


def test_attention_is_the_additive_formula(context):
    made, model, *_ = model_and_examples(context, "attention")
    (image,), read = features_of(made, model, 1), [START, 5, 7]
    found = model.attention(image[None], model.embedding(torch.tensor([read])))[0]
    torch.testing.assert_close(found.sum(1), torch.ones(3))

    cells = [model.cells.weight @ cell + model.cells.bias for cell in image]
    mean = sum(cells) / len(cells)
    hidden, memory = model.first_hidden(mean), model.first_memory(mean)
    v, w_cell, w_hidden = model.energy.weight[0], model.key.weight, model.query.weight
    for word, weights in zip(read, found, strict=True):
        energies = [v @ torch.tanh(w_cell @ c + model.key.bias + w_hidden @ hidden) for c in cells]
        expected = torch.stack(energies).exp() / torch.stack(energies).exp().sum()
        torch.testing.assert_close(weights, expected)
        context = sum(weight * cell for weight, cell in zip(expected, cells, strict=True))
        inputs = torch.cat([context, model.embedding.weight[word]])
        hidden, memory = model.lstm(inputs, (hidden, memory))


@both_decoders
def test_growing_keeps_what_was_learned(context, decoder):
    made, model, examples, _ = model_and_examples(context, decoder)
    larger, batch = type(model)(model.architecture, 100), made.batch(model, examples[:8], RNG)
    larger.load_tensors(model.trained_tensors(), grow=True)
    assert len(larger.embedding.weight) == len(larger.classifier.bias) == 100
    assert larger(batch).loss == model(batch).loss


@pytest.mark.parametrize("grouped", [False, True])
def test_an_epoch_has_every_pair_once(context, grouped):
    made, model, examples, _ = model_and_examples(
        context, "lstm", batch_size=7, group_by_length=grouped
    )
    batches = list(made.batches(model, examples, RNG))
    seen = [
        (features.tolist(), inputs[(inputs != PAD) & (inputs != END)].tolist())
        for batch in batches
        for features, inputs in zip(batch.features, batch.inputs, strict=True)
    ]
    pooled = made.features.array("pooled")
    assert sorted(seen) == sorted(
        (pooled[e.row].tolist(), e.tokens[:-1].tolist()) for e in examples
    )
    assert [batch.progress for batch in batches] == pytest.approx(np.linspace(0, 1, len(batches)))
    assert next(made.batches(model, examples[:7], RNG)).progress == 1


def test_short_and_long_batches_alternate(context):
    made, model, examples, _ = model_and_examples(context, "lstm", batch_size=2)
    examples = [each._replace(tokens=np.full(2 + n, END)) for n, each in enumerate(examples)]
    lengths = np.array([len(batch.positions) for batch in made.batches(model, examples, RNG)])
    is_long = lengths > np.median(lengths)
    assert set(np.convolve(is_long, np.ones(4), "valid")) <= {1, 2, 3}


def test_the_lstm_is_out_of_autocast_on_cuda(context):
    run, seen = context(), []
    model = run.new_model(0)
    for module in (model.image, model.lstm):
        module.register_forward_hook(lambda *_: seen.append(torch.is_autocast_enabled("cuda")))
    torch.set_autocast_enabled("cuda", True)  # unlike torch.autocast, this needs no GPU
    try:
        model(run.data.batch(model, run.data.training_examples(0)[:2], None))
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [True, False]
