import shutil
from pathlib import Path

import pytest

from cicbench.storage.outputs import output_folder
from cicbench.storage.run_spec import RunSpec
from helpers import ROOT, refused, write


def make(out, content="new", kind="a run", **options):
    with output_folder(out, kind, **options) as folder:
        write(folder / "part/file.txt", content)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_only_force_replaces(tmp_path):
    make(tmp_path / "out", "old")
    with refused("already exists", "--force"):
        make(tmp_path / "out")
    write(tmp_path / "out/.DS_Store", "")
    make(tmp_path / "out", force=True)
    assert (tmp_path / "out/part/file.txt").read_text() == "new"
    assert names(tmp_path) == ["out"]


@pytest.mark.parametrize("own", ["thesis.tex", "part/notes.txt", ".git/HEAD"])
def test_force_never_removes_a_users_file(tmp_path, own):
    make(tmp_path / "out")
    write(tmp_path / "out" / own, "mine")
    with refused("did not write", own):
        make(tmp_path / "out", force=True)
    write(tmp_path / "other.partial" / own, "mine")
    with refused("in the way"):
        make(tmp_path / "other", force=True)


def test_a_failure_leaves_the_earlier_output_and_nothing_else(tmp_path):
    make(tmp_path / "out", "old")
    with (
        pytest.raises(KeyboardInterrupt),
        output_folder(tmp_path / "out", "a run", force=True) as folder,
    ):
        write(folder / "part/file.txt", "half")
        raise KeyboardInterrupt
    assert (tmp_path / "out/part/file.txt").read_text() == "old"
    assert names(tmp_path) == ["out"]


def test_one_writer_at_a_time(tmp_path):
    with output_folder(tmp_path / "out", "a run") as folder:
        write(folder / "first.txt", "")
        for _ in range(2):
            with refused("Another cicbench"):
                make(tmp_path / "out")
    assert names(tmp_path / "out") == [".cicbench", "first.txt"]


def test_places_that_cannot_be_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "file", "mine")
    for out in (file, file / "below", "."):
        with refused("another folder"):
            make(out, force=True)
    assert names(tmp_path) == ["file"]
    write(tmp_path / "out.partial", "mine")
    with refused("in the way"):
        make("out", force=True)


def test_the_current_folder_is_filled_in_place(tmp_path, monkeypatch):
    here = tmp_path / "here"
    here.mkdir()
    monkeypatch.chdir(here)
    make(".", "old")
    with refused("already exists"):
        make(".")
    make(here, force=True)
    assert Path("part/file.txt").read_text() == "new"  # not found if the folder was renamed
    assert (names(here), names(tmp_path)) == ([".cicbench", "part"], ["here"])
    monkeypatch.chdir("part")
    with refused("holds the current folder"):
        make("..", force=True)


def test_force_replaces_an_output_that_jupyter_has_opened(tmp_path):
    make(tmp_path / "out", "old")
    write(tmp_path / "out/part/.ipynb_checkpoints/file-checkpoint.txt", "old")
    make(tmp_path / "out", force=True)
    assert (tmp_path / "out/part/file.txt").read_text() == "new"


@pytest.mark.parametrize("stored", ["result", "compact-result"])
def test_force_replaces_a_result_that_lost_its_hidden_files(tmp_path, stored):
    source, hidden = ROOT / "tests/stored/format-3" / stored, shutil.ignore_patterns(".*")
    out = shutil.copytree(source, tmp_path / "out", ignore=hidden)
    with refused("already exists"):
        make(out, kind="a result")
    with refused("holds a result, not a run"):
        make(out, force=True)
    notes = write(out / "notes.txt", "mine")
    with refused("did not write (notes.txt)"):
        make(out, kind="a result", force=True)
    notes.unlink()
    make(out, kind="a result", force=True)
    assert names(out) == [".cicbench", "part"]


def test_a_users_file_is_not_taken_for_a_result_by_its_name(tmp_path):
    write(tmp_path / "out/result.json", {"cider": 1})
    with refused("did not write (result.json)"):
        make(tmp_path / "out", kind="a result", force=True)


def test_force_never_replaces_another_kind_of_output(tmp_path):
    make(tmp_path / "out", "weights")
    with refused("holds a run, not a result"):
        make(tmp_path / "out", kind="a result", force=True)


def test_a_users_file_in_unfinished_work_is_neither_removed_nor_adopted(tmp_path):
    out, ours = tmp_path / "out", {"writes": ["part"], "force": True}
    one, two = (RunSpec(facts={"seed": seed}) for seed in (1, 2))
    with pytest.raises(KeyboardInterrupt), output_folder(out, "a run", job=one, **ours) as folder:
        write(folder / "part/file.txt", "half")
        raise KeyboardInterrupt
    notes = write(tmp_path / "out.partial/notes.txt", "mine")
    for job in (one, two, None):
        with refused("does not write", "notes.txt"):
            make(out, job=job, **ours)
    notes.unlink()
    make(out, job=two, **ours)
    (out / "link").symlink_to(tmp_path / "out/part")
    with refused("did not write", "link"):
        make(out, force=True)
