"""Which images a paper's figure of examples shows, and what each entry wrote for them."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

import pandas as pd
from matplotlib.figure import Figure

from cicbench.errors import CicbenchError, counted, nearest
from cicbench.features.image_folders import Folders, paths_of
from cicbench.io.files import StrPath
from cicbench.io.images import open_image
from cicbench.io.outputs import output_file
from cicbench.reporting.board import Results, opened
from cicbench.reporting.rows import Row
from cicbench.reporting.selection import Names, Selection, check_width, listed, selection_of
from cicbench.scoring.result import Result
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.splits.membership import seeded_order
from cicbench.ui import plots
from cicbench.ui.example_sheet import Example, example_sheet

_MOST_IMAGES = 30


def report_examples(
    results: Results,
    bench: Benchmark | StrPath,
    images: Folders,
    out: StrPath | None = None,
    *,
    image_ids: Names = (),
    most_forgotten: bool = False,
    seed: int | None = None,
    count: int | None = None,
    tasks: Names = (),
    entries: Names = (),
    labels: Mapping[str, str] | None = None,
    width: float = 6.75,
    force: bool = False,
) -> Figure:
    """Draw photographs with a human caption and each entry's, when just learned and at the end.

    Name the images in `image_ids`. Otherwise `count` images, 3 by default, are taken from `tasks`:
    the `most_forgotten`, or at random with `seed`. The figure says how they were chosen.
    """
    named, tasks, entries = listed(image_ids), listed(tasks), listed(entries)
    _check_choice(named, most_forgotten, seed, count, tasks)
    check_width(width)
    path = None if out is None else output_file(out, plots.FORMATS, force)
    bench, given = as_benchmark(bench), list(opened(results, entries))
    selection = selection_of(given, entries, labels)
    common, rows = selection.common, selection.rows
    bench.check_same(common.benchmark, common.fingerprint, given[0][0])
    selection.check_labels()
    selection.check_tasks(tasks)
    firsts = [dict(given)[row.seeds[0].origin] for row in rows]
    table = bench.images(common.split).set_index("image_id", drop=False)
    # The last task is just learned at the end, so it shows no change.
    tasks, count = tasks or common.tasks[:-1] or common.tasks, count or 3
    if named:
        chosen, how = _named(named, table, common.split), "The images were named by the authors."
    elif most_forgotten:
        chosen = _most_forgotten(firsts, tasks)[:count]
        how = (
            "These are the worst cases: the images whose CIDEr fell most, as a mean over the "
            "entries shown."
        )
    else:
        chosen = _drawn(table, tasks, count, seed or 0)
        how = f"The images were drawn at random, with seed {seed or 0}."
    files = paths_of(bench, chosen, images)
    captions = [each.captions.set_index(["stage", "image_id"])["text"].to_dict() for each in firsts]
    examples = [
        Example(
            open_image(file),
            f"{selection.text(task)}: {key}",
            bench[task].reference_texts(common.split)[key][0],
            {
                selection.label(row): (own.get((task, key)), own.get((common.tasks[-1], key)))
                for row, own in zip(rows, captions, strict=True)
            },
        )
        for key, task, file in zip(chosen, table["task"][chosen], files, strict=True)
    ]
    drawing = example_sheet(examples, how + _runs(selection), width)
    if path:
        plots.save(drawing, path, f"{common.benchmark}: examples. {how}")
    return drawing


def _check_choice(
    named: list[str], most_forgotten: bool, seed: int | None, count: int | None, tasks: list[str]
) -> None:
    if bool(named) + most_forgotten + (seed is not None) > 1:
        raise CicbenchError("Choose the images in one way: --image, --most-forgotten or --seed.")
    if named and (count is not None or tasks):
        raise CicbenchError("--image names the images, so leave out --count and --tasks.")
    if len(named) > _MOST_IMAGES or not (count is None or 1 <= count <= _MOST_IMAGES):
        raise CicbenchError(f"A figure shows from 1 to {counted(_MOST_IMAGES, 'image')}.")


def _named(names: list[str], table: pd.DataFrame, split: str) -> list[str]:
    ids = dict(zip(table["file_name"], table.index, strict=True)) | {k: k for k in table.index}
    for name in names:
        if name not in ids:
            raise CicbenchError(
                f"--image: no {split} image has the id or the file name '{name}'. "
                + nearest(name, table.index.tolist())
            )
    return [ids[name] for name in names]


def _drawn(table: pd.DataFrame, tasks: list[str], count: int, seed: int) -> list[str]:
    """Take one image of each task in turn, from tasks that are spread over the sequence."""
    if count < len(tasks):
        tasks = [tasks[math.floor(place * len(tasks) / count)] for place in range(count)]
    shuffled = [seeded_order(table.index[table["task"] == task], seed) for task in tasks]
    chosen = [key for key in chain.from_iterable(zip_longest(*shuffled)) if key is not None]
    return sorted(chosen[:count], key=lambda key: tasks.index(table["task"][key]))


def _most_forgotten(results: Sequence[Result], tasks: list[str]) -> list[str]:
    falls = []
    for result in results:
        rows = result.statistics
        rows = rows[(rows["system"] == "entry") & rows["task"].isin(tasks)].set_index("image_id")
        learned, final = rows["stage"] == rows["task"], rows["stage"] == result.tasks[-1]
        falls.append(rows["cider"][learned] - rows["cider"][final])
    mean = pd.concat(falls, axis=1).mean(axis=1).sort_index()
    if not (mean > 0).any():
        raise CicbenchError(
            "No image's CIDEr fell between just learned and the end. Leave out --most-forgotten."
        )
    return mean[mean > 0].sort_values(ascending=False, kind="stable").index.tolist()


def _runs(selection: Selection) -> str:
    """Say whose captions these are, where an entry has several seeds."""
    rows: list[Row] = [row for row in selection.rows if len(row.seeds) > 1]
    numbers = {row.seeds[0].number for row in rows}
    if len(numbers) == 1:
        return f" An entry with several runs is shown by that of seed {numbers.pop()}."
    return " An entry with several runs is shown by that of its lowest seed." * bool(numbers)
