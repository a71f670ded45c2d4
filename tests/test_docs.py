"""The manual's examples, run as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cicbench
from helpers import ROOT, cli, write


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_demo_folder(world, tmp_path, monkeypatch):
    for name in ("bench", "data", "features"):
        shutil.copytree(world / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


def test_submit_your_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, code in zip(["mine.py", "my_model.py"], blocks("submit.md", "python"), strict=True):
        write(tmp_path / name, code)
    script = "python mine.py\n" + "".join(blocks("submit.md", "sh"))
    subprocess.run(["sh", "-e", "-c", script], check=True)
    assert "\nopen,1,Mine," in (tmp_path / "my-board/leaderboard.csv").read_text()
    assert cicbench.load_result("my-other-result").captions["text"][0] == "a round shape"


def test_reading_a_bench_with_pandas(capsys):
    exec(*blocks("formats.md", "python"), {})
    assert re.search(r"blocky +160", capsys.readouterr().out)


def test_a_torch_loop():
    names = {}
    exec(*blocks("python.md", "python"), names)
    assert names["batch"]["features"].shape == (32, 16)


def test_your_own_images(tmp_path):
    write(tmp_path / "pets.csv", *blocks("data.md", "csv"))
    write(tmp_path / "pets.toml", *blocks("data.md", "toml"))
    cli("split", "pets.toml", "--source", "pets.csv", "--out", "pets")
    assert cicbench.load_benchmark("pets")["cats"].captions("train")["text"][0].startswith("A cat")


def test_every_public_name_and_link_is_in_order():
    api = (ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in cicbench.__all__ if f"`{name}" not in api] == []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[bs]*/README.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page}: {link}"
