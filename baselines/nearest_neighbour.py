"""An outside model: it gives an image the caption of the training image that looks most like it.

    python baselines/nearest_neighbour.py BENCH IMAGES OUT

enters by both routes:

    cicbench evaluate BENCH OUT --out RESULT
    cicbench evaluate BENCH OUT --out RESULT --images IMAGES \\
        --model baselines.nearest_neighbour:load
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

import cicbench


def colours(paths: Sequence[Path]) -> NDArray[np.float64]:
    """A histogram of 64 colours for each image."""
    histograms = []
    for path in paths:
        with Image.open(path) as image:
            levels = np.asarray(image.convert("RGB").resize((32, 32))) // 64
        histograms.append(np.bincount((levels @ [16, 4, 1]).ravel(), minlength=64))
    return np.sqrt(histograms)


@dataclass
class NearestNeighbour:
    """Remembers the latest task alone, so it forgets all that it can."""

    looks: NDArray[np.float64]
    texts: NDArray[np.str_]

    def caption(self, image_paths: Sequence[Path], task: str | None) -> list[str]:
        return [str(self.texts[(self.looks @ look).argmax()]) for look in colours(image_paths)]


def load(path: Path, device: str) -> NearestNeighbour:
    """The factory for --model."""
    with np.load(path) as arrays:
        return NearestNeighbour(arrays["looks"], arrays["texts"])


def main(bench_folder: Path, image_folder: Path, out: Path) -> None:
    bench = cicbench.load_benchmark(bench_folder)
    entry = cicbench.SubmissionWriter(
        bench, out, name="nearest-neighbour", decoding="retrieval", old_data=False
    )

    def paths(images: pd.DataFrame) -> list[Path]:
        return cicbench.find_images(
            images["file_name"], image_folder, among=bench.images()["file_name"]
        )

    def predict(model: NearestNeighbour, images: pd.DataFrame) -> dict[str, str]:
        return dict(zip(images["image_id"], model.caption(paths(images), None), strict=True))

    for task in bench:
        train = task.captions("train").drop_duplicates("image_id")
        model = NearestNeighbour(colours(paths(train)), np.array(train["text"], dtype=str))
        print(task.name, cicbench.score_task(task, predict(model, task.images("val")), split="val"))
        entry.add(task, predict(model, bench.images("test")))
        np.savez(entry.checkpoint_path(task), looks=model.looks, texts=model.texts)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
