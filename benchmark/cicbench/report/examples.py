"""A paper's figure of photographs, each beside what every entry wrote for it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from cicbench.errors import CicbenchError, unknown
from cicbench.features.image_folders import Folders, paths_of
from cicbench.files import StrPath
from cicbench.images import open_image
from cicbench.scoring.result import Result
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.splits.membership import seeded_order
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.reading import read_scores
from cicbench.storage.outputs import output_file
from cicbench.ui import plots

_POINTS = 7
_LINE = 1.25 * _POINTS / 72  # this and the other lengths are in inches
_GAP = 0.07
_MOST_LINES = 6
_BOLD, _ITALIC, _FAINT = {"weight": "bold"}, {"style": "italic"}, {"color": "0.35"}

_Cell = tuple[str, tuple[float, float], dict[str, Any]]
"""A text, its left and right edges, and its style."""


class _Example(NamedTuple):
    photograph: Image.Image
    heading: str
    human: str
    captions: Mapping[str, Sequence[str | None]]
    """By entry, when just learned and at the end. None was not given."""


def report_examples(
    results: Results,
    bench: Benchmark | StrPath,
    images: Folders,
    out: StrPath | None = None,
    *,
    image_ids: Names = (),
    most_forgotten: bool = False,
    seed: int = 0,
    count: int = 3,
    tasks: Names = (),
    entries: Names = (),
    labels: Mapping[str, str] | None = None,
    width: float = 6.75,
    allow_changed_code: bool = False,
    force: bool = False,
) -> Figure:
    """Draw photographs with a human caption and each entry's, when just learned and at the end.

    Name the images in `image_ids`. Otherwise `count` images are taken from `tasks`: the
    `most_forgotten`, or at random with `seed`. The figure says how they were chosen.
    `allow_changed_code` accepts seeds that differ only in the user's code.
    """
    named, tasks = listed(image_ids), listed(tasks)
    bench, given = as_benchmark(bench), dict(open_results(results, entries))
    scores = read_scores(given.items(), labels, columns=(), allow_changed_code=allow_changed_code)
    if tuple(bench.task_names) in scores.orders:
        scores = scores.in_order(tuple(bench.task_names))
    common = scores.common
    bench.check_same(common.benchmark, common.fingerprint, next(iter(given)))
    scores.check_tasks(tasks)
    firsts = {scores.label(entry): given[entry.runs[0].origin] for entry in scores.entries}
    table = bench.images(common.split).set_index("image_id", drop=False)
    # The last task is just learned at the end, so it shows no change.
    tasks = tasks or common.tasks[:-1] or common.tasks
    if named:
        chosen, how = _named(named, table, common.split), "The images were named by the authors."
    elif most_forgotten:
        chosen = _most_forgotten(firsts.values(), tasks)[:count]
        how = "These are the worst cases: the images whose CIDEr fell most, over the entries shown."
    else:
        chosen = _sampled(table, tasks, count, seed)
        how = f"The images were drawn at random, with seed {seed}."
    if scores.split != "test":
        how += f" They are {scores.split} images."
    texts = {k: r.captions.set_index(["stage", "image_id"])["text"] for k, r in firsts.items()}
    examples, files = [], paths_of(bench, chosen, images)
    for key, task, file in zip(chosen, table["task"][chosen], files, strict=True):
        stages, human = (task, common.tasks[-1]), bench[task].reference_texts(common.split)[key][0]
        captions = {name: [own.get((at, key)) for at in stages] for name, own in texts.items()}
        heading = f"{scores.labels(task)}: {key}"
        examples.append(_Example(open_image(file), heading, human, captions))
    scores.labels.check_spelling()
    if any(entry.seeds > 1 for entry in scores.entries):
        how += " An entry with several runs is shown by that of its lowest seed."
    drawing = _draw(examples, how, width)
    with output_file(out, plots.FORMATS, force) as path:
        if path:
            plots.save(drawing, path, f"{common.benchmark}: examples. {how}")
    return drawing


def _named(names: list[str], table: pd.DataFrame, split: str) -> list[str]:
    ids = dict(zip(table["file_name"], table.index, strict=True)) | {k: k for k in table.index}
    for name in names:
        if name not in ids:
            raise unknown(f"{split} image", name, table.index.tolist(), "--image")
    return [ids[name] for name in names]


def _sampled(table: pd.DataFrame, tasks: list[str], count: int, seed: int) -> list[str]:
    """Take one image of each task in turn, from tasks that are spread over the sequence."""
    if count < len(tasks):
        tasks = [tasks[math.floor(place * len(tasks) / count)] for place in range(count)]
    shuffled = [seeded_order(table.index[table["task"] == task], seed) for task in tasks]
    chosen = [key for key in chain.from_iterable(zip_longest(*shuffled)) if key is not None]
    return sorted(chosen[:count], key=lambda key: tasks.index(table["task"][key]))


def _most_forgotten(results: Iterable[Result], tasks: list[str]) -> list[str]:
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


def _draw(examples: Sequence[_Example], note: str, width: float) -> Figure:
    """Fill one axes from the top down, in inches, since the height is known only at the end."""
    side, edge = min(1.1, 0.24 * width), width - _GAP / 2
    longest = max(plots.text_width(n, _POINTS, **_BOLD) for n in ["human", *examples[0].captions])
    names = side + _GAP, side + _GAP + min(longest, 0.17 * width) + 0.01
    start = names[1] + _GAP
    middle = (start + edge) / 2
    stages = learned, final = (start, middle - _GAP / 2), (middle + _GAP / 2, edge)
    with plots.styled(width, 1, for_paper=True) as drawing:
        drawing.set_layout_engine("none")
        axes = drawing.add_axes((0, 0, 1, 1))
        depth = _row(axes, _GAP / 2, ("just learned", learned, _BOLD), ("at the end", final, _BOLD))
        for photograph, heading, human, captions in examples:
            axes.axhline(depth, color="0.6", lw=0.4)
            across, down = (side * each / max(photograph.size) for each in photograph.size)
            top = depth + _GAP
            axes.imshow(photograph, extent=(0, across, top + down, top), aspect="auto")
            depth = _row(axes, top, (heading, (names[0], edge), _FAINT))
            depth = _row(axes, depth, ("human", names, _BOLD), (human, (start, edge), _ITALIC))
            for name, texts in captions.items():
                depth = _row(axes, depth, (name, names, _BOLD), *map(_caption, texts, stages))
            depth = max(depth, top + down + _GAP)
        axes.axhline(depth, color="0.6", lw=0.4)
        depth = _row(axes, depth + _GAP / 2, (note, (0, edge), _FAINT))
        axes.set(xlim=(0, width), ylim=(depth, 0))
        axes.set_axis_off()
        drawing.set_figheight(depth)
    return drawing


def _caption(text: str | None, edges: tuple[float, float]) -> _Cell:
    if text and text.strip():
        return text, edges, {}
    return "(not given)" if text is None else "(empty)", edges, _FAINT


def _row(axes: Axes, top: float, *cells: _Cell) -> float:
    """Write cells side by side, and return the depth at which the next row starts."""
    most = 0
    for text, (left, right), style in cells:
        for number, line in enumerate(_wrapped(text, right - left, style), start=1):
            axes.text(left, top + _LINE * (number - 0.2), line, size=_POINTS, **style)
            most = max(most, number)
    return top + _LINE * (most + 0.25)


def _wrapped(text: str, room: float, style: dict[str, Any]) -> list[str]:
    """Break between words where that is possible, and cut a caption that runs on and on."""
    font = {key: value for key, value in style.items() if key != "color"}
    rest, lines = " ".join(text.split()), list[str]()
    while rest and len(lines) < _MOST_LINES:
        end = min(len(rest), 200)
        while end > 1 and plots.text_width(rest[:end], _POINTS, **font) > room:
            space = rest.rfind(" ", 0, end)
            end = space if space > 0 else end - 1
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return [*lines[:-1], f"{lines[-1][:-2]}…"] if rest else lines
