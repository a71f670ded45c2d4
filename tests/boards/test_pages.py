"""A board's outputs, read by the programs that people read them with."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import cicbench
from helpers import ODD_NAMES, write


@pytest.fixture
def board(entered, tmp_path):
    results = [entered(name, 1 - place / 8) for place, name in enumerate(ODD_NAMES)]
    cicbench.build_leaderboard(results, tmp_path / "out/board")
    return tmp_path / "out/board"


def column(page, heading):
    table = page.locator("table").first
    place = table.locator("th").all_inner_texts().index(heading)
    return table.locator(f"td:nth-child({place + 1})").all_inner_texts()


def test_names_stay_text_in_files_and_pages(board, page):
    with (board / "leaderboard.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows[:-1]] == ["'=SUM(A1)", "'-x--y", *ODD_NAMES[2:]]
    assert not any(cell.startswith("'") for row in rows for cell in list(row.values())[3:])
    for plot in ("stages", "matrices"):
        assert set(ODD_NAMES) <= set(ElementTree.parse(board / f"{plot}.svg").getroot().itertext())
    page.set_content(MarkdownIt().enable("table").render((board / "README.md").read_text("utf-8")))
    assert column(page, "name")[:-1] == ODD_NAMES
    page.goto((board / "index.html").as_uri())
    assert page.locator(".track .name b").all_inner_texts()[:-1] == ODD_NAMES
    assert page.locator("#picker label").all_inner_texts() == ODD_NAMES
    assert [path.name for path in board.parent.iterdir()] == ["board"]


@pytest.mark.usefixtures("board_of")  # it leaves out the plots
def test_the_latex_compiles_and_shows_the_names(board):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    write(board / "a.tex", r"\documentclass{article}\begin{document}\input{table}\end{document}")
    for command in ("pdflatex -halt-on-error a.tex", "pdftotext -layout a.pdf"):
        subprocess.run(command.split(), cwd=board, check=True, stdin=subprocess.DEVNULL)
    text = (board / "a.txt").read_text("utf-8").translate(str.maketrans("ˆ˜", "^~", " "))
    # TeX draws an underscore as a rule, which is no text to extract.
    assert [name for name in ODD_NAMES if re.sub("[_ ]", "", name) not in text] == []
    assert "=SUM(A1)1.0000" in text
    assert "Overfull" not in (board / "a.log").read_text()
