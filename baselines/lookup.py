"""Two checks that need no training: a lookup table, and the neighbours' consensus.

    python baselines/lookup.py BENCH FEATURES OUT --captions 12
    python baselines/lookup.py BENCH FEATURES OUT --neighbours
    cicbench evaluate BENCH OUT --out RESULT

The lookup table clusters a task's training images, and keeps one caption for each cluster. The
neighbours' consensus (after Devlin et al., 2015) keeps every training image, and takes a caption
from the ten that are nearest. A learner that these beat has not learned to describe images.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from math import fsum, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq

import cicbench

NEIGHBOURS = 10

Vectors = NDArray[np.float32]
Caption = tuple[str, set[tuple[str, ...]]]
"""A caption's text, and its n-grams."""


def unit(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def ngrams(tokens: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(tokens[i : i + n]) for n in range(1, 5) for i in range(len(tokens) - n + 1)}


def consensus(captions: Sequence[Caption]) -> str:
    """Give the caption whose n-grams have the highest total cosine with those of all of them."""
    total: dict[tuple[str, ...], float] = defaultdict(float)
    for _, grams in captions:
        for gram in grams:
            total[gram] += 1 / sqrt(len(grams))
    agreement = [
        fsum(total[gram] for gram in grams) / sqrt(len(grams) or 1) for _, grams in captions
    ]
    return captions[int(np.argmax(agreement))][0]


class Retriever:
    """Captions as one task, from a table of `size` captions or, with no size, from neighbours."""

    def __init__(self, task: cicbench.Task, features: cicbench.Features, size: int | None):
        self._features = features
        by_image: dict[str, list[Caption]] = defaultdict(list)
        for key, text, tokens in task.captions("train")[["image_id", "text", "tokens"]].to_numpy():
            by_image[key].append((text, ngrams(tokens)))
        self._captions = list(by_image.values())
        self._mean = self._roots(list(by_image)).mean(axis=0)
        self._vectors = self._centred(list(by_image))
        self._table: list[str] = []
        if size:
            self._centres, _ = kmeans(self._vectors, min(size, len(by_image)), seed=0)
            clusters, _ = vq(self._vectors, self._centres)
            members = (np.flatnonzero(clusters == each) for each in range(len(self._centres)))
            self._table = list(map(self._consensus, members))

    def caption(self, image_ids: list[str]) -> dict[str, str]:
        vectors = self._centred(image_ids)
        if self._table:
            texts = [self._table[cluster] for cluster in vq(vectors, self._centres)[0]]
        else:
            nearest = np.argsort(-vectors @ self._vectors.T, kind="stable")[:, :NEIGHBOURS]
            texts = list(map(self._consensus, nearest))
        return dict(zip(image_ids, texts, strict=True))

    def _roots(self, image_ids: list[str]) -> Vectors:
        return unit(np.sqrt(np.abs(self._features.pooled(image_ids))))

    def _centred(self, image_ids: list[str]) -> Vectors:
        return unit(self._roots(image_ids) - self._mean)

    def _consensus(self, images: NDArray[np.intp]) -> str:
        return consensus([caption for image in images for caption in self._captions[image]])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Write the captions of a check with no training.")
    for name in ("bench", "features", "out"):
        parser.add_argument(name)
    method = parser.add_mutually_exclusive_group(required=True)
    method.add_argument("--captions", type=int, help="the size of each task's lookup table")
    method.add_argument("--neighbours", action="store_true", help="take the neighbours' consensus")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    options = parser.parse_args(arguments)
    if not options.neighbours and options.captions < 1:
        parser.error("--captions should be at least 1")

    bench = cicbench.load_benchmark(options.bench)
    features = cicbench.load_features(options.features, bench)
    entry = cicbench.SubmissionWriter(
        bench,
        options.out,
        split=options.split,
        name="neighbours" if options.neighbours else f"lookup-{options.captions}",
        role="check",
        code="baselines/lookup.py",
        notes=(
            f"The training caption that agrees best with those of the {NEIGHBOURS} nearest images."
            if options.neighbours
            else f"A table of {options.captions} training captions for each task, with no training."
        ),
        encoder=features.encoder,
        images=features.images,
        decoding="retrieval",
        task_identity=True,
        old_data=True,
    )
    captions: dict[str, str] = {}
    for task in bench:
        # The later tasks are captioned as the latest learned one, until their turn comes.
        image_ids = [
            key
            for each in list(bench)[task.index :]
            for key in each.images(options.split)["image_id"]
        ]
        captions |= Retriever(task, features, options.captions).caption(image_ids)
        entry.add(task, captions)


if __name__ == "__main__":
    main()
