import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

import cicbench
from cicbench.metrics import meteor
from helpers import refused, write

REFERENCES = [["a dog runs in the café"]] * 3000  # more than a pipe holds


def score():
    return cicbench.score(REFERENCES, [texts[0] for texts in REFERENCES], metrics="meteor")


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(code):
        script = f"import sys, time\n{code}\n"
        write(tmp_path / "java", f"#!{sys.executable}\n{script}").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


def test_no_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with refused("needs Java"):
        score()


def test_no_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with refused('pip install "cicbench[meteor]"'):
        score()


def test_it_dies(fake_java):
    fake_java("sys.exit('Could not reserve enough space')")
    with refused("Meteor stopped", "Could not reserve enough space"):
        score()


def test_it_stalls(fake_java, monkeypatch):
    fake_java("time.sleep(600)")
    monkeypatch.setattr(meteor, "DEADLINE_SECONDS", 0.5)
    with refused("no answer in 0.5 s"):
        score()


def test_it_answers_nonsense(fake_java):
    fake_java("print('Error: specify SCORE or EVAL', flush=True); time.sleep(600)")
    with refused("Error: specify SCORE"):
        score()


def test_a_german_locale_and_a_path_with_spaces_and_accents(java, tmp_path, monkeypatch):
    installed = importlib.util.find_spec("pycocoevalcap").submodule_search_locations
    copy = tmp_path / "für alle" / "pycocoevalcap"
    shutil.copytree(f"{next(iter(installed))}/meteor", copy / "meteor")
    write(copy / "__init__.py", "")
    monkeypatch.delitem(sys.modules, "pycocoevalcap", raising=False)
    monkeypatch.syspath_prepend(copy.parent)
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    assert Path(importlib.util.find_spec("pycocoevalcap").origin).parent == copy
    assert score()["meteor"] == pytest.approx(1)
