"""The manual's examples, run as a reader would."""

import inspect
import json
import os
import pydoc
import re
import shlex
import shutil
import subprocess
import sys
from glob import glob
from pathlib import Path

import click
import pandas as pd
import pytest

import cicbench
from cicbench.cli.main import main
from cicbench.storage.formats import toml_bytes
from helpers import ROOT, TINY, cli, write

SHORT = TINY | {"epochs": 1, "max_words": 20}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[bls]*/**/README.md")]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_demo_folder(world, tmp_path, monkeypatch):
    for name in ("bench", "data", "features"):
        shutil.copytree(world / name, tmp_path / name)
    shutil.copy(world / "recipe.toml", tmp_path)
    monkeypatch.chdir(tmp_path)


def commands(text):
    """The arguments of each cicbench command in some shell code."""
    lines = re.findall(r"^ *cicbench (.*)", text, re.MULTILINE)
    words = [shlex.split(line, comments=True) for line in lines]
    return [[path for word in each for path in sorted(glob(word)) or [word]] for each in words]  # noqa: PTH207


def run_block(page, number):
    for arguments in commands(blocks(page, "sh")[number]):
        assert cli(*arguments).exit_code == 0


def test_every_command_in_the_manual_is_one_that_cicbench_takes():
    code = (re.findall("```(.*?)```", page.read_text("utf-8"), re.DOTALL) for page in PAGES)
    found = [arguments for each in code for arguments in commands("\n".join(each))]
    assert len(found) > 20
    for name, *arguments in found:
        command = main.commands[name]
        if isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        command.make_context(name, [{"SEED": "0"}.get(word, word) for word in arguments])


def test_boards_no_task_identity_and_a_study(bench, run, train, tmp_path):
    for name, trained in (("ft", shutil.copytree(run, "runs/ft")), ("ratt", train("ratt"))):
        cicbench.evaluate(bench, trained, f"results/{name}", features="features")
    run_block("learners.md", 0)
    run_block("boards.md", 0)
    assert "ft-no-task" in (tmp_path / "board/README.md").read_text("utf-8")
    assert "ft-no-task" in (tmp_path / "index.html").read_text("utf-8")
    run_block("study.md", 0)
    key = json.loads((tmp_path / "study/key.json").read_text())
    picks = [item["first"] for item in key["items"] if item["first"] is not None]
    write(
        tmp_path / "picks-a.json",
        {"format": 1, "study": key["study"], "rater": "a", "picks": picks},
    )
    run_block("study.md", 1)
    assert "(all),ratt,1.0" in (tmp_path / "tally/tally.csv").read_text()


def test_from_results_to_a_paper(entered, tmp_path):
    if not all(map(shutil.which, ["pdflatex", "bibtex", "pdftotext"])):
        pytest.skip("needs pdflatex, bibtex and pdftotext")
    for name, share in (("ft", 0.3), ("ewc", 0.5), ("ratt", 1)):
        for seed in range(2):
            entered(name, share, seed, out=tmp_path / f"results/{name}-{seed}")
    run_block("paper.md", 0)
    exec(*blocks("paper.md", "python"), {})
    (document,) = blocks("tutorial.md", "latex")
    ending = r"\noindent\includegraphics[width=\textwidth]{examples} \end{document}"
    write(tmp_path / "paper/main.tex", document.replace(r"\end{document}", ending))
    latex = "pdflatex -halt-on-error main"
    for command in (latex, "bibtex main", latex, latex, "pdftotext -layout main.pdf"):
        subprocess.run(command.split(), cwd="paper", check=True, stdin=subprocess.DEVNULL)
    assert not re.search("Overfull|undefined", (tmp_path / "paper/main.log").read_text())
    text = " ".join((tmp_path / "paper/main.txt").read_text("utf-8").split())
    for phrase in (
        "count as one run",
        "1.000",
        "after learning task",
        "with seed 0",
        "Riccardo Del Chiaro",
    ):
        assert phrase in text


@pytest.mark.usefixtures("jobs_in_this_process")
def test_the_tutorial(entered, tmp_path, monkeypatch):
    """The shapes stand in for Flickr8k and its published rows, with shorter runs."""
    for name in ("ft", "ewc"):
        for seed in range(2):
            entered(name, seed=seed, out=tmp_path / f"published/flickr8k-topics/{name}-{seed}")
    monkeypatch.setattr("cicbench.scoring.published._IN_A_WHEEL", tmp_path / "published")
    preset = write(tmp_path / "short.toml", toml_bytes(SHORT))
    for module in ("training.config", "sweep.plan"):
        monkeypatch.setattr(f"cicbench.{module}.preset_file", lambda _: preset)
    write(tmp_path / "plan.toml", *blocks("tutorial.md", "toml"))
    write(tmp_path / "anchor.py", *blocks("tutorial.md", "python"))
    for number in range(1, len(blocks("tutorial.md", "sh"))):
        run_block("tutorial.md", number)
    tried = pd.read_csv("sweep/tuning.csv")
    assert (len(tried), tried["picked"].sum()) == (3, 1)
    tests = cicbench.compare(["published:flickr8k-topics", "sweep"], baseline="ft")
    assert tests["p"].notna().all()
    assert "Ours" in (tmp_path / "paper/table.tex").read_text("utf-8")


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_sweep(tmp_path):
    write(tmp_path / "plan.toml", *blocks("sweeps.md", "toml"))
    run_block("sweeps.md", 0)
    assert pd.read_csv("sweep/tuning.csv")["name"].tolist() == ["ft"] * 3 + ["ewc"] * 3
    assert "ewc-no-penalty" in (tmp_path / "table.tex").read_text("utf-8")


def test_a_learner_and_a_decoder_of_your_own(tmp_path):
    code = blocks("extending.md", "python")[:-1]
    for name, text in zip(["rehearsal", "dreams", "prompts", "gru"], code, strict=True):
        write(tmp_path / f"{name}.py", text)
    for number in range(3):
        run_block("extending.md", number)
    assert "\nmemory = 10\n" in (tmp_path / "runs/rehearsal/submission.toml").read_text()
    result = cicbench.load_result("results/gru")
    assert (result.name, result.declaration.parameters_per_task) == ("Prompts-Gru", 256)


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_metric_of_your_own(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(run, "runs/ft")
    code = blocks("extending.md", "python")[-1]
    assert len(code.splitlines()) < 20
    write(tmp_path / "my_metric.py", code)
    run_block("extending.md", -1)
    keys = {"bench": "bench", "features": "features", "settings": TINY | {"epochs": 2}}
    keys |= {"metrics": ["my_metric:Unsupported"], "tune_on": "unsupported"}
    plan = keys | {"entries": [{"tune": {"learning_rate": [0.0001, 0.02]}}]}
    cicbench.run_sweep(write(tmp_path / "plan.toml", toml_bytes(plan)), "tuned")
    bench, result = cicbench.load_benchmark("bench"), cicbench.load_result("mine")
    known = bench.captions("test").groupby("image_id")["tokens"].sum()
    rows = result.captions.query("stage == 'pointed' and task == 'round'")
    wrong = [
        word not in known[row.image_id] for row in rows.itertuples() for word in row.text.split()
    ]
    assert result.scores["unsupported"][2][0] == pytest.approx(sum(wrong) / len(wrong))
    tried = pd.read_csv("tuned/tuning.csv")
    assert tried["picked"].idxmax() == tried["val_unsupported"].idxmin()
    page = (tmp_path / "my-board/README.md").read_text("utf-8")
    assert "ranked by unsupported words" in page
    assert "not verified" not in page
    assert pd.read_csv("my-board/leaderboard.csv")["unsupported_low"].notna().all()


def test_submit_your_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, code in zip(["mine.py", "my_model.py"], blocks("submit.md", "python"), strict=True):
        write(tmp_path / name, code)
    script = "python mine.py\n" + "".join(blocks("submit.md", "sh"))
    subprocess.run(["sh", "-e", "-c", script], check=True)
    assert "\nunranked,,Mine," in (tmp_path / "my-board/leaderboard.csv").read_text()
    assert cicbench.load_result("my-other-result").captions["text"][0] == "a round shape"


def test_reading_a_bench_with_pandas(capsys):
    exec(*blocks("formats.md", "python"), {})
    assert re.search(r"blocky +160", capsys.readouterr().out)


def test_a_torch_loop():
    names = {}
    exec(*blocks("python.md", "python"), names)
    assert names["batch"]["features"].shape == (32, 16)
    task, batch = names["task"], names["batch"]
    assert max(task.vocabulary.values()) >= len(task.vocabulary)
    tokens = dict(task.captions("train")[["text", "tokens"]].to_numpy())
    for text, token_ids in zip(batch["text"], batch["token_ids"], strict=True):
        assert names["to_text"](token_ids).split() == list(tokens[text])


def test_help_explains_the_attributes_of_every_public_class():
    """help() shows a class's docstring, but none that follows an attribute."""
    public = [getattr(cicbench, name) for name in cicbench.__all__]
    attributes = [
        (kind, name)
        for kind in filter(inspect.isclass, public)
        for name in inspect.get_annotations(kind)
        if not name.startswith("_")
    ]
    assert (cicbench.Batch, "positions") in attributes
    attributes.append((cicbench.Learner, "state"))
    for kind, name in attributes:
        assert re.search(rf"^ *{name}: ", pydoc.getdoc(kind), re.M), (kind, name)


def test_your_own_images(tmp_path):
    write(tmp_path / "pets.csv", *blocks("data.md", "csv"))
    write(tmp_path / "pets.toml", blocks("data.md", "toml")[-1])
    cli("split", "pets.toml", "--source", "pets.csv", "--out", "pets")
    assert cicbench.load_benchmark("pets")["cats"].captions("train")["text"][0].startswith("A cat")


def test_every_public_name_and_link_is_in_order():
    api = (ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in cicbench.__all__ if f"`{name}" not in api] == []
    for page in PAGES:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / link if link else page
            assert target.exists(), f"{page}: {link}"
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page}: {link}#{anchor}"
