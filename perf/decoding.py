"""Greedy decoding of flickr8k's test images, on one thread, against the plain captioner."""

import os
from functools import partial
from pathlib import Path

import torch

import cicbench
from cicbench.checkpoints.trained import open_checkpoint
from cicbench.features.store import Features
from measure import isolated, seconds
from plain_captioner import PlainCaptioner


def run(data: Path, scratch: Path) -> None:
    isolated(measure, data, scratch)


def measure(data: Path, scratch: Path) -> None:
    """Our time depends on the captions' length, so this takes a trained model.

    CICBENCH_RUN and CICBENCH_FEATURES name a fine-tuning RUN of flickr8k and its features.
    """
    if not {"CICBENCH_RUN", "CICBENCH_FEATURES"} <= os.environ.keys():
        print("decode: not measured. Set CICBENCH_RUN and CICBENCH_FEATURES (see docs/speed.md).")
        return
    torch.set_num_threads(1)
    bench = cicbench.build_benchmark("flickr8k", [data / "flickr8k", data / "flickr30k"])
    features = Features(os.environ["CICBENCH_FEATURES"])
    path = Path(os.environ["CICBENCH_RUN"], "after-vehicles.safetensors")
    trained = open_checkpoint(path, torch.device("cpu"))
    model = trained.bare
    assert isinstance(model, cicbench.Decoder)
    header, own, peers = trained.header, 0.0, 0.0
    lengths: list[int] = []
    for task in bench:
        rows = features.rows(task.images("test")["image_id"].tolist())
        batch = torch.from_numpy(features.array("pooled")[rows])
        plain = PlainCaptioner(len(header.words), torch.tensor(list(task.vocabulary.values())))
        plain.load_state_dict(model.state_dict())
        ours = partial(model.generate_ids, batch, task.index)
        peer = partial(plain.decode, batch, header.max_words + 2)
        rounds = [(seconds(ours), seconds(peer)) for _ in range(5)]
        own += min(each for each, _ in rounds)
        peers += min(each for _, each in rounds)
        lengths += map(len, ours())
    print(
        f"decode: {peers / own:.1f}x (ours {len(lengths) / own:.0f} images/s; peer "
        f"{len(lengths) / peers:.0f}; captions of {sum(lengths) / len(lengths):.1f} words)"
    )
