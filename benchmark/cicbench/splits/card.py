"""A benchmark's card: a Markdown page with plots."""

from pathlib import Path

import numpy as np

from cicbench.files import StrPath
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.describe import TextDescription, funnel, sizes
from cicbench.splits.membership import SPLITS
from cicbench.storage.outputs import output_folder
from cicbench.ui import plots
from cicbench.ui.tables import Table
from cicbench.ui.templating import write_page

_MAX_ANNOTATED_TASKS = 10


def describe(bench: Benchmark, text: TextDescription | None) -> list[Table]:
    return [sizes(bench, text is not None), funnel(bench), *(text.tables() if text else [])]


def write_card(
    bench: Benchmark, text: TextDescription | None, out: StrPath, force: bool = False
) -> None:
    """With no `text`, the card leaves out all that depends on the captions."""
    with output_folder(out, "a card", force=force) as folder:
        _plot_funnel(bench, folder / "funnel.png")
        if text:
            _plot_lengths(bench, text, folder / "lengths.png")
        if text and len(bench) > 1:
            title = f"{bench.name}: share of a row's words that are also in the column"
            is_small = len(bench) <= _MAX_ANNOTATED_TASKS
            side = 3.2 + 0.5 * min(len(bench), _MAX_ANNOTATED_TASKS)
            with plots.figure(folder / "overlap.png", title, side + 1.5, side) as figure:
                axes, form = figure.subplots(), ".0%" if is_small else None
                image = plots.heat_map(axes, text.overlap, bench.task_names, form=form)
                if not is_small:
                    figure.colorbar(image, shrink=0.7)
        write_page(
            folder / "README.md",
            "card.md",
            bench=bench,
            description=bench.recipe.description.rstrip("."),
            with_text=text is not None,
            tables=describe(bench, text),
            plots=sorted(path.stem for path in folder.glob("*.png")),
        )


def _plot_funnel(bench: Benchmark, path: Path) -> None:
    steps = bench.funnel.values()
    kept = {split: [len(task.images(split)) for task in bench] for split in SPLITS}
    dropped = {
        "over a cap": ([sum(step.dropped_by_cap.values()) for step in steps], "0.55"),
        "dropped by the rule": ([step.dropped_by_rule for step in steps], "0.85"),
        "in no split": ([step.in_no_split for step in steps], "0.3"),
    }
    parts = {split: (kept[split], plots.colour(i)) for i, split in enumerate(SPLITS)} | dropped
    title = f"{bench.name}: the images that have each task's categories"
    with plots.figure(path, title, 7.5, 1.8 + 0.4 * len(bench)) as figure:
        axes, left = figure.subplots(), np.zeros(len(bench))
        for label, (counts, colour) in parts.items():
            if any(counts):
                axes.barh(bench.task_names, counts, left=left, color=colour, label=label)
                left += counts
        axes.invert_yaxis()
        axes.set_xlabel("images")
        figure.legend(loc="outside lower center", ncols=len(parts))


def _plot_lengths(bench: Benchmark, text: TextDescription, path: Path) -> None:
    longest = int(max(np.quantile(task.lengths["train"], 0.999) for task in text.tasks))
    bins = np.arange(longest + 2) - 0.5
    width, height = 2 + 2.2 * min(len(bench), 5), 1 + 2 * -(-len(bench) // 5)
    with plots.figure(path, f"{bench.name}: caption lengths", width, height) as figure:
        panels = plots.panels(figure, len(bench), 5, sharey=True)
        for axes, task in zip(panels, text.tasks, strict=True):
            for index, (split, lengths) in enumerate(task.lengths.items()):
                shares = np.histogram(lengths, bins)[0] / len(lengths)
                axes.stairs(
                    shares,
                    bins,
                    color=plots.colour(index),
                    label=split,
                    linewidth=1.5,
                    linestyle="-" if index == 0 else "--",
                )
            axes.set(title=task.name, xlabel="tokens")
        panels[0].set_ylabel("share of captions")
        panels[-1].legend()
