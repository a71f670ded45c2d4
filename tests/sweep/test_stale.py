"""Earlier work stands in for new work only when nothing that decides it has changed."""

import importlib.util
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cicbench
from cicbench.storage.formats import toml_bytes
from cicbench.sweep import jobs
from cicbench.sweep.program import Program
from helpers import PETS, PETS_RECIPE, TINY, cli, refused, write, write_rows

pytestmark = pytest.mark.usefixtures("jobs_in_this_process")

PROGRAM = """
import json, pathlib, random, sys, tomllib
import helper

bench, out, seed, config, settings, split = sys.argv[1:]
given = [
    json.loads(pathlib.Path(bench, "benchmark.json").read_text())["fingerprint"],
    *(tomllib.loads(pathlib.Path(path).read_text()) for path in (config[9:], settings)),
    pathlib.Path("unnamed.txt").read_text(),
]
draw = random.Random(f"{given} {seed} {helper.VERSION} version 0")
words = "a cat dog sits runs on the a blue beach plays with ball".split()
images = {"val": "26", "test": "3478"}[split]
for task in ("cats", "dogs"):
    captions = {f"{image}.jpg": " ".join(draw.choices(words, k=9)) for image in images}
    pathlib.Path(out, f"after-{task}.json").write_text(json.dumps(captions))
with open("calls.log", "a") as log:
    print(seed, file=log)
"""
LEARNER = """
import cicbench, stale_helper

class Own(cicbench.Learner):
    def start_task(self, model, lesson):
        for weights in model.parameters():
            weights.data *= 1 + stale_helper.VERSION
"""
COMMAND = "python -S mine.py {bench} {out} {seed} --config=config.toml {settings} {split}"


class Project:
    """A plan of one outside program, and every file that decides its results."""

    def __init__(self, folder, **keys):
        self.folder, self.out = folder, folder / "out"
        self.entry = {"command": COMMAND, "files": ["unnamed.txt"]}
        self.others = []
        self.keys = {"recipe": "recipe.toml", "sources": ["pets.csv"], "seeds": [0]} | keys
        write(folder / "recipe.toml", PETS_RECIPE)
        write_rows(folder / "pets.csv", PETS)
        write(folder / "mine.py", PROGRAM)
        write(folder / "helper.py", "VERSION = 0\n")
        write(folder / "config.toml", "version = 0\n")
        write(folder / "unnamed.txt", "version 0\n")

    @property
    def plan(self):
        entries = [self.entry, *self.others]
        return write(self.folder / "plan.toml", toml_bytes(self.keys | {"entries": entries}))

    @property
    def calls(self):
        return len((self.folder / "calls.log").read_text().split())

    def edit(self, name, old, new):
        text = (self.folder / name).read_text("utf-8")
        assert old in text
        write(self.folder / name, text.replace(old, new, 1))
        # Python keeps its bytecode after an edit that leaves a file's size and its second.
        Path(importlib.util.cache_from_source(self.folder / name)).unlink(missing_ok=True)

    def add_learner(self):
        write(self.folder / "stale_learner.py", LEARNER)
        write(self.folder / "stale_helper.py", "VERSION = 0\n")
        self.others = [{"learner": "stale_learner:Own", "seeds": [0]}]
        self.keys |= {"features": "features", "settings": TINY | {"epochs": 1}}
        self.import_features(0)

    def import_features(self, seed):
        bench = cicbench.build_benchmark(self.folder / "recipe.toml", self.folder / "pets.csv")
        numbers, file = np.random.default_rng(seed).random((8, 4)), self.folder / "f.npz"
        np.savez(file, image_ids=bench.image_ids(), features=numbers)
        cicbench.import_features(bench, file, self.folder / "features", encoder="x", force=True)

    def sweep(self, **options):
        return cicbench.run_sweep(self.plan, self.out, **options)

    def assert_is_like_a_fresh_sweep(self):
        fresh = self.folder / "fresh"
        cicbench.run_sweep(self.plan, fresh)
        assert captions_in(self.out) == captions_in(fresh)
        assert losses_in(self.out) == losses_in(fresh)
        for table in fresh.glob("*.csv"):
            assert (self.out / table.name).read_text() == table.read_text()
        shutil.rmtree(fresh)


def captions_in(sweep):
    results = sweep.glob("order-1/results/[!.]*")
    return {path.name: cicbench.load_result(path).captions["text"].tolist() for path in results}


def losses_in(sweep):
    """A model this small may write the same captions with other weights."""
    histories = sorted(sweep.glob("order-1/results/*/history.json"))
    return [re.findall(r'loss": *([\d.]+)', path.read_text()) for path in histories]


def files_in(folder):
    kept = [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "jobs"]
    return {path.relative_to(folder): path.read_bytes() for path in kept}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They would take most of the time, and other tests look at a sweep's board."""
    monkeypatch.setattr("cicbench.boards.board.write_board", lambda *_: None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (("pets.csv", "blue chair", "red chair"), "sources (captions)"),
        (("recipe.toml", "min_count = 1", "min_count = 2"), "recipe"),
        (("config.toml", "0", "1"), "files (config.toml)"),
        (("helper.py", "0", "1"), "files (helper)"),
        (("mine.py", "version 0", "version 1"), "files (mine.py)"),
        (("unnamed.txt", "0", "1"), "unnamed.txt"),
    ],
)
def test_an_edit_stops_the_sweep_until_the_stale_work_is_set_aside(project, edit, named):
    project.sweep()
    before, captions = files_in(project.out), captions_in(project.out)
    project.edit(*edit)
    with refused("mine-seed0 differs", named, "--redo-stale"):
        project.sweep()
    listing = ["sweep", project.plan, "--out", project.out, "--dry-run"]
    assert named in cli(*listing).stderr
    listed = cli(*listing, "--redo-stale")
    assert named in listed.stderr
    assert "stale" in listed.stdout
    assert (files_in(project.out), project.calls) == (before, 1)

    project.sweep(redo_stale=True)
    assert captions_in(project.out) != captions
    aside = files_in(project.out / "set-aside/1")
    assert before.items() <= (files_in(project.out) | aside).items()
    assert any("bench" in path.parts for path in aside) == (edit[0] in ("pets.csv", "recipe.toml"))
    project.assert_is_like_a_fresh_sweep()


def test_comments_formatting_and_paths_redo_nothing(project, tmp_path):
    project.entry["command"] = COMMAND.replace("mine.py", str(project.folder / "mine.py"))
    project.sweep()
    project.edit("mine.py", "import helper", '"""Mine."""\nimport  helper  # ours')
    project.edit("helper.py", "0", "(0)  # the first")
    project.edit("config.toml", " = 0", "=0 # the first")
    write_rows(project.folder / "pets.csv", PETS, delimiter=";")
    project.folder = project.folder.rename(tmp_path / "moved")
    project.out, project.keys["seeds"] = project.folder / "out", [0, 1]
    project.entry["command"] = COMMAND
    assert project.sweep()["seeds"].tolist() == [2]
    assert project.calls == 2


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("python mine.py --config-dir=conf", {"conf/model/a.yaml": "a: 1"}),
        ("python mine.py --config=c{seed}.json", {"c0.json": "1"}),
        ("python mine.py @arguments.txt", {"arguments.txt": "1"}),
        ("python app", {"app/__main__.py": "x = 1"}),
        ("./start", {"start": "echo 1"}),
        ("python mine.py --captions saved", {"saved/after-cats.json": "1"}),
        ("python -m mine", {"mine.py": "import own", "own.py": "x = 1"}),
        ("sh -c 'python mine.py > log'", {"mine.py": "x = 1"}),
    ],
)
def test_a_path_that_a_command_names_is_an_input(tmp_path, command, files):
    for name, text in files.items():
        write(tmp_path / name, text)
    program = Program(command, {}, str(tmp_path), [])
    before = program.spec()
    write(tmp_path / name, text.replace("1", "2"))
    assert program.spec().differences(before)


def test_a_path_that_a_programs_setting_names_is_an_input(project):
    write(project.folder / "words/list.txt", "one")
    project.entry["settings"] = {"words": "words", "here": "."}
    project.sweep()
    write(project.folder / "words/more.txt", "two")
    with refused("mine-seed0 differs", "words/more.txt"):
        project.sweep()


def test_a_harmless_edit_to_a_tuned_program_is_declared_once(project):
    project.keys["tune_on"], project.entry["tune"] = "rouge_l", {"size": [0, 1]}
    project.sweep()
    calls, before = project.calls, files_in(project.out)
    project.edit("helper.py", "VERSION", "OTHER = 1\nVERSION")
    options = [project.plan, "--out", project.out, "--allow-changed-code"]
    assert "to do" not in cli("sweep", *options, "--dry-run").stdout
    assert files_in(project.out) == before
    assert cli("sweep", *options).exit_code == 0
    project.sweep()
    assert project.calls == calls


def test_an_entry_with_another_file_is_no_edit_of_the_first(project):
    project.sweep()
    write(project.folder / "other.toml", "version = 1\n")
    project.others = [project.entry | {"name": "other"}]
    project.others[0]["command"] = COMMAND.replace("config.toml", "other.toml")
    project.edit("helper.py", "VERSION", "OTHER = 1\nVERSION")
    project.sweep(allow_changed_code=True)
    assert project.calls == 2
    project.assert_is_like_a_fresh_sweep()


def test_a_table_of_the_folder_has_the_plans_seeds(project):
    for seeds in ([0, 1], [0], [0, 1]):
        project.keys["seeds"] = seeds
        summary, table = project.sweep(), cicbench.report_table(project.out)
        assert summary["seeds"].tolist() == table["seeds"].tolist() == [len(seeds)]
        shutil.rmtree(project.out / "order-1/runs", ignore_errors=True)
    assert project.calls == 2


def test_old_captions_are_not_scored_against_a_rebuilt_benchmark(project):
    def split():
        recipe, table = project.folder / "recipe.toml", project.folder / "pets.csv"
        cicbench.build_benchmark(recipe, table, out=project.folder / "bench", force=True)

    project.keys = {"bench": "bench"}
    split()
    project.sweep()
    project.edit("pets.csv", "blue chair", "red chair")
    split()
    with refused("mine-seed0 differs", "benchmark"):
        project.sweep()
    shutil.rmtree(project.out / "order-1/results")
    project.sweep()
    project.assert_is_like_a_fresh_sweep()


def test_changed_images_are_noticed_with_or_without_their_features(project):
    def draw(number, colour):
        Image.new("RGB", (16, 16), colour).save(project.folder / f"{number}.jpg")

    for number in range(1, 9):
        draw(number, (30 * number, 0, 0))
    project.keys |= {"images": ".", "encoder": "fixed-filters", "features_precision": "float32"}
    project.entry["command"] = COMMAND.replace("python", "env FEATURES={features} python")
    project.sweep()
    draw(3, "blue")
    with refused("features-", "1 image file (3.jpg)", "mine-seed0 differs"):
        project.sweep()
    project.sweep(redo_stale=True)
    assert (project.calls, len(list(project.out.glob("set-aside/1/features-*")))) == (2, 1)

    shutil.rmtree(next(project.out.glob("features-*")))
    project.sweep()
    project.keys["images_are"] = "resized"
    with refused("mine-seed0 differs", "images_are"):
        project.sweep()
    del project.keys["images_are"]
    draw(3, "green")
    with refused("mine-seed0 differs", "test_images"):
        project.sweep()


def test_an_edit_between_two_seeds_is_not_pooled(project, monkeypatch):
    def editing(files, **_):
        for file in files:
            jobs.work(file)
            write(project.folder / "helper.py", "VERSION = 11\n")
            yield file, file

    project.keys["seeds"] = [0, 1]
    monkeypatch.setattr("cicbench.sweep.run.run_locally", editing)
    with refused("mine-seed0 differs", "helper"):
        project.sweep()
    assert not (project.out / "summary.csv").exists()
    project.sweep(redo_stale=True)
    assert project.calls == 3  # the second seed ran the new code, and recorded that
    project.assert_is_like_a_fresh_sweep()


def test_an_edit_while_a_program_runs_fails_its_job(project):
    project.edit("mine.py", "draw =", "open('config.toml', 'w').write('version = 1')\ndraw =")
    with pytest.raises(SystemExit, match=r"changed while it ran.*config\.toml"):
        project.sweep()


def test_a_new_pick_makes_only_the_test_result_stale(project):
    project.keys["tune_on"] = "rouge_l"
    project.entry["tune"] = {"size": list(range(6))}
    project.sweep()
    lines = (project.out / "tuning.csv").read_text().splitlines()
    (picked,) = [size for size, line in enumerate(lines[1:]) if line.endswith("rue")]
    project.entry["tune"]["size"].remove(picked)
    with refused("mine-seed0 differs", "size"):
        project.sweep()
    project.sweep(redo_stale=True)
    assert project.calls == 6 + 1 + 1
    project.assert_is_like_a_fresh_sweep()


def test_the_jobs_of_a_killed_sweep_are_not_started_twice(project):
    waiting = "import time\nopen('started', 'a').write('x')\n"
    waiting += "while not pathlib.Path('go').exists(): time.sleep(0.05)\n"
    project.edit("mine.py", "draw =", f"{waiting}draw =")
    command = [sys.executable, "-m", "cicbench", "sweep", project.plan, "--out", project.out]
    with subprocess.Popen(command) as sweep:
        try:
            while not (project.folder / "started").exists():
                assert sweep.poll() is None
                time.sleep(0.1)
            os.kill(sweep.pid, signal.SIGKILL)
            sweep.wait()
            with refused("Another cicbench", "jobs", "Wait"):
                project.sweep()
        finally:
            write(project.folder / "go", "")
    while list(project.out.glob("jobs/.*lock")):
        time.sleep(0.1)
    assert len(project.sweep()) == 1
    assert (project.folder / "started").read_text() == "x"


@pytest.mark.parametrize("seed", range(2))
def test_any_edits_stops_and_repeats_end_as_a_fresh_sweep_does(project, monkeypatch, seed):
    draw, rename = random.Random(seed), Path.rename
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    for module in ("stale_learner", "stale_helper"):
        sys.modules.pop(module, None)
    project.add_learner()
    project.keys |= {"seeds": [0, 1], "tune_on": "rouge_l"}
    project.entry["tune"] = {"size": [0, 1]}
    versions = {
        "pets.csv": ["blue chair", "red chair"],
        "recipe.toml": ["min_count = 1", "min_count = 2"],
        "mine.py": ["version 0", "version 1"],
        "helper.py": ["= 0", "= 1"],
        "stale_helper.py": ["= 0", "= 1"],
        "config.toml": ["= 0", "= 1"],
        "unnamed.txt": ["version 0", "version 1"],
    }

    def edit():
        name = draw.choice(list(versions))
        project.edit(name, *versions[name])
        versions[name].reverse()

    def remove():
        if folders := sorted(project.out.glob("order-1/[brv][eua]*")):
            shutil.rmtree(draw.choice(folders))

    def stop():
        raise KeyboardInterrupt

    def sweep_with(event):
        """Every output and every move of stale work ends in a rename. Before one, this happens."""
        countdown = iter(range(draw.randrange(14), -1000, -1))

        def renaming(path, target):
            if next(countdown) == 0:
                event()
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", renaming)
            try:
                project.sweep(redo_stale=True)
            except (KeyboardInterrupt, cicbench.CicbenchError) as error:
                assert event is stop or "changed while the sweep ran" in str(error)

    def retune():
        project.entry["tune"] = {"size": draw.sample(range(3), 2)}

    def replace_features():
        project.import_features(draw.randrange(2))

    project.sweep()
    for _ in range(6):
        draw.choice([edit, edit, edit, remove, retune, replace_features])()
        sweep_with(draw.choice([stop, stop, edit, lambda: None]))
    project.sweep(redo_stale=True)
    calls = project.calls
    project.sweep()
    assert project.calls == calls
    project.assert_is_like_a_fresh_sweep()
