"""A small run's training and decoding, in this checkout and in the last release.

As a program, it is one side. It uses only public names, so that both can run it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import cicbench
from released import RELEASE, both_trees

_RECIPE = """
dataset = "rsicd"
preset = "rsicd"
caps = { train = 100 }
tasks = [{ name = "ports", categories = ["Port"] }, { name = "parks", categories = ["Park"] }]
"""


def run(data: Path, scratch: Path) -> None:
    (scratch / "small.toml").write_text(_RECIPE)
    bench = cicbench.build_benchmark(scratch / "small.toml", data / "rsicd", out=scratch / "bench")
    stored = data / "rsicd-features/resnet50.a1_in1k.npz"
    cicbench.import_features(bench, stored, scratch / "features", encoder=stored.stem)

    def side(tree: Path) -> dict[str, float]:
        command = [sys.executable, __file__, str(scratch)]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)})
        return dict(json.loads(printed))

    with both_trees() as trees:
        sides = list(zip(*([side(tree) for tree in trees] for _ in range(3)), strict=True))
    for work in ("train", "decode"):
        ours, theirs = (min(each[work] for each in turns) for turns in sides)
        print(f"{work}, against {RELEASE}: {theirs / ours:.2f}x ({ours:.2f} s and {theirs:.2f} s)")


def processor_seconds(folder: Path) -> dict[str, float]:
    """Time the whole of `train`, apart from the decoding that this adds after each task."""
    decoding = []

    class Decoding(cicbench.Learner):
        def end_task(self, model: cicbench.Model, lesson: cicbench.Lesson) -> None:
            features, start = lesson.batch(lesson.examples).features, time.process_time()
            for _ in range(3):
                model.caption(features, lesson.index)
            decoding.append(time.process_time() - start)

    torch.set_num_threads(1)
    train, start = cicbench.train, time.process_time()  # the name is imported as it is first used
    with tempfile.TemporaryDirectory() as out:
        train(folder / "bench", folder / "features", f"{out}/run", learner=Decoding, device="cpu")
    return {"train": time.process_time() - start - sum(decoding), "decode": sum(decoding)}


if __name__ == "__main__":
    print(json.dumps(processor_seconds(Path(sys.argv[1]))))
