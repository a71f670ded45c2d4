"""Training steps on each task of flickr8k, on one thread, against the plain captioner."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import cicbench
from cicbench import Lesson, Task
from cicbench.devices import has_bfloat16
from cicbench.learners.registry import LEARNERS
from cicbench.training.context import Context, prepare
from cicbench.training.step import TrainingStep
from measure import isolated, seconds
from plain_captioner import PlainCaptioner, PlainRatt

SHARE_OF_AN_EPOCH = 0.15
Steps = Iterator[object]


def run(data: Path, scratch: Path) -> None:
    isolated(measure, data, scratch)


def measure(data: Path, scratch: Path) -> None:
    context = context_with_random_features(data, scratch)
    sizes = context.config.decoder_settings
    assert (sizes.embedding_size, sizes.hidden_size) == (256, 512)  # the peer's
    peak = matrix_rate()
    print(f"matrix multiply, float32, one thread: {peak / 1e9:.0f} GFLOP/s")
    for precision in ("float32", "bfloat16"):
        if precision == "bfloat16" and not has_bfloat16(context.device):
            print("bfloat16: not measured, because this processor lacks it")
            continue
        for learner in ("ft", "ratt"):
            totals = sum(
                time_task(context, task, learner, precision) for task in context.data.bench
            )
            captions, operations, own, peers = np.asarray(totals)
            print(
                f"train {learner}, {precision}: {peers / own:.2f}x (ours {captions / own:.0f} "
                f"captions/s, {operations / own / peak:.0%} of the float32 matrix-multiply rate; "
                f"float32 peer {captions / peers:.0f} captions/s)"
            )
    compare_settings(context, scratch)


def compare_settings(paper: Context, scratch: Path) -> None:
    """Our own steps with the image at every word, against those of the paper's model."""
    settings = {"image_at": "every_word", "normalize_features": True, "dropout": 0.3}
    other = prepare(paper.data.bench, scratch / "features", settings=settings, device="cpu")
    for learner in ("ft", "ratt"):
        sides = [our_steps(each, each.data.bench[0], learner, "float32") for each in (other, paper)]
        times = np.array([[seconds(side.__next__) for side in sides] for _ in range(42)])[2:]
        own, papers = times.sum(axis=0)
        print(f"train {learner}, the image at every word: {papers / own:.2f}x the paper's model")


def matrix_rate() -> float:
    """Operations a second with the faster of MKL and oneDNN. On AMD processors MKL is slow."""
    square = torch.rand(1024, 1024)
    operands = [square, square.to_mkldnn()] if torch.backends.mkldnn.is_available() else [square]
    times = [seconds(partial(functional.linear, x, x)) for x in operands for _ in range(30)]
    return 2 * 1024**3 / min(times)


def context_with_random_features(data: Path, scratch: Path) -> Context:
    """Real captions and the preset's sizes. What the features hold has no effect on speed."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as `train` does; here for the peer as well
    bench = cicbench.build_benchmark("flickr8k", [data / "flickr8k", data / "flickr30k"])
    image_ids = bench.images()["image_id"].to_numpy(str)
    features = np.random.default_rng(0).random((len(image_ids), 2048), np.float32) * 0.12
    np.savez(scratch / "random.npz", image_ids=image_ids, features=features)
    cicbench.import_features(bench, scratch / "random.npz", scratch / "features", encoder="random")
    return prepare(bench, scratch / "features", device="cpu")


def time_task(context: Context, task: Task, learner: str, precision: str) -> np.ndarray:
    """Captions, useful operations and each side's seconds. The sides take turns at each step."""
    examples, size = context.data.training_examples(task.index), context.config.settings.batch_size
    steps = round(SHARE_OF_AN_EPOCH * len(examples) / size)
    sides = our_steps(context, task, learner, precision), plain_steps(context, task, learner)
    times = np.array([[seconds(side.__next__) for side in sides] for _ in range(2 + steps)])[2:]
    # A multiply and an add, once forward and twice backward, for real tokens and the task's words.
    tokens = np.mean([len(example.tokens) for example in examples])
    weights = tokens * (4 * 512 * (256 + 512) + 512 * len(task.vocabulary)) + 2048 * 256 * 2 / 3
    return np.array([steps * size, steps * size * 6 * weights, *times.sum(axis=0)])


def our_steps(context: Context, task: Task, name: str, precision: str) -> Steps:
    model = context.new_model(task.index)
    learner = LEARNERS[name](LEARNERS[name].Settings())
    examples, draw = context.data.training_examples(task.index), np.random.default_rng(0)
    batches = context.data.batches(model, examples, draw)
    words = torch.tensor([*task.vocabulary.values()])
    learner.start_task(model, Lesson(task.name, 0, 0, words, 0, lambda: batches, examples, []))
    return map(TrainingStep(model, learner, context.config.settings, precision), batches)


def plain_steps(context: Context, task: Task, name: str) -> Steps:
    kind = PlainRatt if name == "ratt" else PlainCaptioner
    model = kind(
        len({word for each in context.data.bench for word in each.vocabulary}),
        torch.tensor([*task.vocabulary.values()]),
    )
    optimizer = torch.optim.Adam(model.parameters(), context.config.settings.learning_rate)
    examples, size = context.data.training_examples(task.index), context.config.settings.batch_size
    order = np.random.default_rng(0).permutation(len(examples))
    for start in range(0, len(order), size):
        batch = [examples[i] for i in order[start : start + size]]
        features = torch.from_numpy(
            context.data.features.array("pooled")[[each.row for each in batch]]
        )
        tokens = pad_sequence([torch.from_numpy(each.tokens) for each in batch], batch_first=True)
        optimizer.zero_grad()
        loss = model.loss(features, tokens, start / len(order))
        loss.backward()
        model.adjust_gradients()
        optimizer.step()
        yield loss.item()
