"""A paper's figure of photographs, each beside what every entry wrote for it."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from cicbench.errors import CicbenchError, nearest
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
_BOLD: dict[str, Any] = {"weight": "bold"}
_FAINT: dict[str, Any] = {"color": "0.35"}


class _Example(NamedTuple):
    photograph: Image.Image
    heading: str
    human: str
    captions: Mapping[str, tuple[str | None, str | None]]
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
    named, tasks, entries = listed(image_ids), listed(tasks), listed(entries)
    bench, given = as_benchmark(bench), dict(open_results(results, entries))
    scores = read_scores(
        given.items(), entries, labels, columns=(), allow_changed_code=allow_changed_code
    )
    if tuple(bench.task_names) in scores.orders:
        scores = scores.in_order(tuple(bench.task_names))
    common = scores.common
    bench.check_same(common.benchmark, common.fingerprint, next(iter(given)))
    scores.check_tasks(tasks)
    firsts = [given[entry.runs[0].origin] for entry in scores.entries]
    table = bench.images(common.split).set_index("image_id", drop=False)
    # The last task is just learned at the end, so it shows no change.
    tasks = tasks or common.tasks[:-1] or common.tasks
    if named:
        chosen, how = _named(named, table, common.split), "The images were named by the authors."
    elif most_forgotten:
        chosen = _most_forgotten(firsts, tasks)[:count]
        how = (
            "These are the worst cases: the images whose CIDEr fell most, as a mean over the "
            "entries shown."
        )
    else:
        chosen = _sampled(table, tasks, count, seed)
        how = f"The images were drawn at random, with seed {seed}."
    if scores.split != "test":
        how += f" They are {scores.split} images."
    files = paths_of(bench, chosen, images)
    captions = [each.captions.set_index(["stage", "image_id"])["text"].to_dict() for each in firsts]
    examples = [
        _Example(
            open_image(file),
            f"{scores.labels(task)}: {key}",
            bench[task].reference_texts(common.split)[key][0],
            {
                scores.label(entry): (own.get((task, key)), own.get((common.tasks[-1], key)))
                for entry, own in zip(scores.entries, captions, strict=True)
            },
        )
        for key, task, file in zip(chosen, table["task"][chosen], files, strict=True)
    ]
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
            raise CicbenchError(
                f"--image: no {split} image has the id or the file name '{name}'. "
                + nearest(name, table.index.tolist())
            )
    return [ids[name] for name in names]


def _sampled(table: pd.DataFrame, tasks: list[str], count: int, seed: int) -> list[str]:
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


class _Text(NamedTuple):
    text: str
    left: float
    right: float
    style: dict[str, Any] = {}  # noqa: RUF012


class _Sheet:
    """Lays out from the top down, since the figure's height is known only at the end."""

    def __init__(self) -> None:
        self.depth = _GAP / 2
        self.lines: list[tuple[float, float, str, dict[str, Any]]] = []

    def add_row(self, *cells: _Text) -> None:
        wrapped = [_wrapped(cell) for cell in cells]
        for cell, lines in zip(cells, wrapped, strict=True):
            for number, line in enumerate(lines):
                depth = self.depth + _LINE * (number + 0.8)
                self.lines.append((cell.left, depth, line, cell.style))
        self.depth += _LINE * (max(map(len, wrapped)) + 0.25)


def _draw(examples: Sequence[_Example], note: str, width: float) -> Figure:
    side, edge = min(1.1, 0.24 * width), width - _GAP / 2
    longest = max(
        plots.text_width(name, _POINTS, **_BOLD) for name in ["human", *examples[0].captions]
    )
    names = side + _GAP, side + _GAP + min(longest, 0.17 * width) + 0.01
    start = names[1] + _GAP
    middle = (start + edge) / 2
    stages = (start, middle - _GAP / 2), (middle + _GAP / 2, edge)

    sheet, rules, tops = _Sheet(), [], []
    sheet.add_row(_Text("just learned", *stages[0], _BOLD), _Text("at the end", *stages[1], _BOLD))
    for example in examples:
        rules.append(sheet.depth)
        sheet.depth = top = sheet.depth + _GAP
        sheet.add_row(_Text(example.heading, names[0], edge, _FAINT))
        italic = {"style": "italic"}
        sheet.add_row(_Text("human", *names, _BOLD), _Text(example.human, start, edge, italic))
        for name, captions in example.captions.items():
            cells = (_caption(text, *place) for text, place in zip(captions, stages, strict=True))
            sheet.add_row(_Text(name, *names, _BOLD), *cells)
        photograph = example.photograph
        tall = side * min(1, photograph.height / photograph.width)
        sheet.depth = max(sheet.depth, top + tall + _GAP)
        tops.append((top, tall))
    rules.append(sheet.depth)
    sheet.depth += _GAP / 2
    sheet.add_row(_Text(note, 0, edge, _FAINT))

    height = sheet.depth
    with plots.styled(width, height) as drawing:
        drawing.set_layout_engine("none")
        for left, depth, text, style in sheet.lines:
            drawing.text(left / width, 1 - depth / height, text, size=_POINTS, **style)
        for depth in rules:
            drawing.add_artist(Line2D([0, 1], [1 - depth / height] * 2, color="0.6", lw=0.4))
        for example, (top, tall) in zip(examples, tops, strict=True):
            axes = drawing.add_axes((0, 1 - (top + tall) / height, side / width, tall / height))
            axes.imshow(example.photograph)
            axes.set_axis_off()
    return drawing


def _caption(text: str | None, left: float, right: float) -> _Text:
    if text and text.strip():
        return _Text(text, left, right)
    return _Text("(not given)" if text is None else "(empty)", left, right, _FAINT)


def _wrapped(cell: _Text) -> list[str]:
    """Break between words where that is possible, and cut a caption that runs on and on."""
    font = {key: value for key, value in cell.style.items() if key != "color"}
    rest, lines = " ".join(cell.text.split()), list[str]()
    while rest and len(lines) < _MOST_LINES:
        end = min(len(rest), 200)
        while end > 1 and plots.text_width(rest[:end], _POINTS, **font) > cell.right - cell.left:
            space = rest.rfind(" ", 0, end)
            end = space if space > 0 else end - 1
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return [*lines[:-1], f"{lines[-1][:-2]}…"] if rest else lines
