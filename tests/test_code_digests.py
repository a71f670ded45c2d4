"""The digests of a user's code."""

import importlib
import linecache
import sys

import pytest

from cicbench.code_digests import code_digests, module_digests, reload_if_edited, source_digest
from cicbench.storage.run_spec import RunSpec

MINE = """
import json
from parts import helper

LIMIT = 5

class Mine:
    def words(self, text):
        from parts.late import extra
        return f"{helper.cut(text):>{LIMIT}}" + extra
"""
FILES = {
    "mine.py": MINE,
    "parts/__init__.py": "",
    "parts/helper.py": "from . import deep\ndef cut(text):\n    return text[:3]\n",
    "parts/deep.py": "SIZE = 1\n",
    "parts/late.py": "extra = 'a'\n",
    "unused.py": "SIZE = 1\n",
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Write the files with some edits into a new folder, and import them from there."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "parts")]:
            del sys.modules[name]

    def load(edits=None):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        (folder / "parts").mkdir(parents=True)
        for name, text in (FILES | (edits or {})).items():
            (folder / name).write_text(text)
        forget()
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("mine"), folder

    yield load
    forget()


def changed(one, other):
    return RunSpec(digests={"code": one}).differences(RunSpec(digests={"code": other}))


@pytest.mark.parametrize(
    ("edits", "named"),
    [
        ({}, None),
        ({"mine.py": '"""Mine."""\n# why\n' + MINE.replace("= 5", "=  (5)  # five")}, None),
        ({"mine.py": MINE.replace("self, text):", "self, text,\n):\n        'Cut it.'")}, None),
        ({"unused.py": "SIZE = 2"}, None),
        ({"mine.py": MINE.replace("5", "6")}, "mine"),
        ({"parts/deep.py": "SIZE = 2"}, "parts.deep"),
        ({"parts/late.py": "extra = 'b'"}, "parts.late"),
        ({"parts/__init__.py": "print()"}, "parts"),
    ],
)
def test_only_what_code_does_changes_its_digests(imported, edits, named):
    def digests(module, folder):
        return code_digests(module.Mine), module_digests("mine", [folder])

    before, after = digests(*imported()), digests(*imported(edits))
    assert before[0] == before[1]
    assert list(map(changed, before, after)) == [[f"code ({named})"] if named else []] * 2


def test_the_digest_of_a_file_is_the_same_in_every_python(imported):
    assert code_digests(imported()[0].Mine)["mine"] == "a9021af189448ca6"


LEARNER = "import cicbench\nclass Mine(cicbench.Learner):\n    limit = 5\n"


def test_a_class_is_hashed_as_it_was_when_it_was_defined(imported):
    unedited = code_digests(imported({"mine.py": LEARNER})[0].Mine)
    module, folder = imported({"mine.py": LEARNER})
    earlier = module.Mine
    (folder / "mine.py").write_text(LEARNER.replace("5", "6"))
    assert code_digests(earlier) == unedited
    reload_if_edited("mine:Mine")
    assert module.Mine.limit == 6
    assert changed(code_digests(earlier), code_digests(module.Mine)) == ["code (mine)"]
    assert source_digest(earlier) != source_digest(module.Mine)


def defined(text, filename="<string>"):
    namespace = {"__name__": "__main__"}
    exec(compile(text, filename, "exec"), namespace)
    return namespace["Mine"]


def test_a_notebooks_class_is_hashed_from_its_cell(monkeypatch):
    cells = [LEARNER, f"# again\n{LEARNER}", LEARNER.replace("5", "6")]
    for number, cell in enumerate(cells):  # IPython keeps each cell's text in this way
        entry = len(cell), None, cell.splitlines(keepends=True), f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, f"<cell {number}>", entry)
    first, same, other = (code_digests(defined(c, f"<cell {n}>")) for n, c in enumerate(cells))
    assert first == same != other


def test_a_class_with_no_source_of_its_own_equals_only_itself(imported):
    maker = "import cicbench\ndef make(n):\n    class Mine(cicbench.Learner):\n        limit = n\n"
    make = imported({"mine.py": f"{maker}    return Mine"})[0].make
    for one, other in [(defined(LEARNER), defined(LEARNER)), (make(1), make(2))]:
        assert changed(code_digests(one), code_digests(other))
        assert not changed(code_digests(one), code_digests(one))
