"""A benchmark in the formats of other tools."""

import json
import math
from itertools import cycle, islice
from pathlib import Path

from cicbench.errors import CicbenchError
from cicbench.files import StrPath
from cicbench.splits.benchmark import Benchmark, Task
from cicbench.splits.membership import SPLITS
from cicbench.storage.outputs import output_folder

_MAX_REFERENCE_FILES = 420  # enough for any images with one to seven references


def export_benchmark(bench: Benchmark, form: str, out: StrPath, force: bool = False) -> None:
    """Write each split of each task, in the format "coco" or "nlg-eval"."""
    write = {"coco": _write_coco, "nlg-eval": _write_aligned}[form]
    with output_folder(out, "an export", force=force) as folder:
        for task in bench:
            for split in filter(task.image_ids, SPLITS):
                write(task, split, folder)


def _write_coco(task: Task, split: str, out: Path) -> None:
    # In ASCII, because pycocotools opens files in the locale's encoding.
    text = json.dumps(task.coco_json(split))
    (out / f"captions_{task.name}_{split}.json").write_text(text, encoding="ascii")


def _write_aligned(task: Task, split: str, out: Path) -> None:
    """Write <task>/<split>/ids.txt and ref1.txt, ref2.txt..., tokenized, as nlg-eval does not."""
    references, folder = task.references(split), out / task.name / split
    counts = {len(found) for found in references.values()}
    # CIDEr is a mean over an image's references, so all of them must be repeated equally often.
    files = math.lcm(*counts)
    if files > max(_MAX_REFERENCE_FILES, *counts):
        raise CicbenchError(
            f"The {split} images of {task.name} have from {min(counts)} to {max(counts)} "
            "references. nlg-eval needs the same number for each image, which would take "
            f"{files:,} files of repeats. Export with --format coco, which takes any number."
        )
    rows = [
        [image_id, *islice(cycle(map(" ".join, found)), files)]
        for image_id, found in references.items()
    ]
    folder.mkdir(parents=True)
    for number, lines in enumerate(zip(*rows, strict=True)):
        path = folder / (f"ref{number}.txt" if number else "ids.txt")
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
