"""Boards and tables of many tasks."""

import re
import shutil
import subprocess
from itertools import combinations, pairwise

import numpy as np
import pytest

import cicbench
from cicbench.report.result_tables import result_tables
from cicbench.ui import plots
from helpers import cli, first_references, write, write_rows


def forgetful_result(folder, tasks):
    """An entry that is right about the latest three tasks, and about no earlier one."""
    names = [f"category-{number}" for number in range(tasks)]
    rows = [
        [f"{name}-{n}", f"a {name} of kind {n}", name, "test" if n else "train"]
        for name in names
        for n in range(4)
    ]
    table = write_rows(folder / "t.csv", [["image", "caption", "label", "split"], *rows])
    listed = ", ".join(f'{{ name = "{name}" }}' for name in names)
    recipe = write(folder / "t.toml", f'dataset = "table"\ntasks = [{listed}]')
    bench = cicbench.build_benchmark(recipe, table)
    entry, right = cicbench.SubmissionWriter(bench, folder / "e", name="x"), first_references(bench)
    for task in bench:
        recent = names[max(0, task.index - 2) : task.index + 1]
        entry.add(task, {k: text * (k.rpartition("-")[0] in recent) for k, text in right.items()})
    return cicbench.evaluate(bench, entry.path)


@pytest.fixture
def drawings(monkeypatch):
    found, save = {}, plots.save

    def keep(drawing, path, title):
        save(drawing, path, title) if path.suffix == ".png" else path.touch()
        found[path.stem] = drawing

    monkeypatch.setattr(plots, "save", keep)
    return found


@pytest.mark.parametrize("tasks", [20, 21])
def test_plots_and_tables_of_many_tasks(tmp_path, drawings, tasks):
    result = forgetful_result(tmp_path, tasks)
    cicbench.build_leaderboard(result, tmp_path / "board")
    assert ("stages" in drawings) == (tasks <= 20)
    expected = [min(3, seen) / seen for seen in range(1, tasks + 1)]
    assert drawings["summary"].axes[0].lines[0].get_ydata() == pytest.approx(expected, abs=1e-6)
    for axes in (axes for drawing in drawings.values() for axes in drawing.axes):
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            upright = [each.get_window_extent() for each in labels if not each.get_rotation()]
            assert not any(one.overlaps(other) for one, other in combinations(upright, 2))

    table = result_tables(result)[0]
    assert table.header == [
        "task",
        "just learned",
        "at the end",
        "image-blind floor",
        "mean so far",
    ]
    learned, final, _, so_far = np.array([row[1:] for row in table.rows], float).T
    assert (set(learned), final.sum(), final[-1]) == ({1}, 3, 1)
    assert so_far == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("tasks", "panels"), [(10, 10), (21, 0)])
def test_the_page_of_many_tasks_fits_a_phone(tmp_path, page, board_of, tasks, panels):
    board_of(forgetful_result(tmp_path, tasks))
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto((tmp_path / "board/index.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#panels figure").count() == panels
    assert page.locator("#tasks tbody tr").count() == tasks
    *numbers, _ = (each.bounding_box() for each in page.locator("#mean [text-anchor=middle]").all())
    assert len(numbers) >= 5
    assert all(one["x"] + one["width"] < other["x"] for one, other in pairwise(numbers))
    stages = page.locator(".captions.entry dt").all_inner_texts()
    assert (len(stages), stages[-1]) == (4, f"after category-{tasks - 1}")


def test_the_latex_of_many_tasks_fits_its_pages(tmp_path, board_of):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    board_of(forgetful_result(tmp_path, 30))
    board = tmp_path / "board"
    write(board / "a.tex", r"\documentclass{article}\begin{document}\input{table}\end{document}")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=board, check=True, stdin=subprocess.DEVNULL
    )
    assert "Overfull" not in (board / "a.log").read_text()
    assert (board / "table.tex").read_text().count("category-") == 30


def test_a_narrow_terminal_breaks_no_number(world, result, tmp_path, monkeypatch):
    arguments = ["evaluate", world / "bench", world / "result", "--out", tmp_path / "a", "--force"]
    numbers = re.compile(r"-?\d\.\d{4}")
    piped = numbers.findall(cli(*arguments).stdout)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "60")
    narrow = cli(*arguments).stdout
    assert max(map(len, re.findall("─+", narrow))) <= 60
    assert sorted(numbers.findall(narrow)) == sorted(piped)
