"""A benchmark in the formats of other tools."""

import json
from itertools import cycle, islice
from pathlib import Path

from cicbench.errors import some
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_folder
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark, Task
from cicbench.splits.membership import SPLITS


def export_coco(bench: Benchmark, out: StrPath, force: bool = False) -> None:
    """Write captions_<task>_<split>.json."""
    with output_folder(out, "an export", force=force) as folder:
        for task, split in _parts(bench):
            # In ASCII, because pycocotools opens files in the locale's encoding.
            text = json.dumps(task.coco_json(split))
            (folder / f"captions_{task.name}_{split}.json").write_text(text, encoding="ascii")


def export_nlg_eval(bench: Benchmark, out: StrPath, force: bool = False) -> None:
    """Write <task>/<split>/ids.txt and ref1.txt, ref2.txt..., tokenized, as nlg-eval does not."""
    with output_folder(out, "an export", force=force) as folder:
        padded = [
            f"{task.name}/{split}"
            for task, split in _parts(bench)
            if _write_aligned(task, split, folder / task.name / split)
        ]
    if padded:
        notice(
            f"Images differ in their number of references in {some(padded)}, so some references "
            "are repeated. That changes CIDEr a little, and no other metric."
        )


def _parts(bench: Benchmark) -> list[tuple[Task, str]]:
    return [(task, split) for task in bench for split in SPLITS if not task.images(split).empty]


def _write_aligned(task: Task, split: str, folder: Path) -> bool:
    """Returns whether any reference had to be repeated."""
    references = task.references(split)
    counts = {len(found) for found in references.values()}
    rows = [
        [image_id, *islice(cycle(map(" ".join, found)), max(counts))]
        for image_id, found in references.items()
    ]
    folder.mkdir(parents=True)
    for number, lines in enumerate(zip(*rows, strict=True)):
        path = folder / (f"ref{number}.txt" if number else "ids.txt")
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
    return len(counts) > 1
