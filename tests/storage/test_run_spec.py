"""What makes two runs the same, and the digests of a user's code."""

import importlib
import sys

import pytest

from cicbench.code_digests import code_digests, import_digests, reload_if_edited, source_digest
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


def test_records_are_compared_on_the_facts_that_both_have():
    old, new = RunSpec(facts={"seed": 0}), RunSpec(facts={"seed": 0, "features": "a"})
    assert old.differences(new) == new.differences(old) == []
    assert new.differences(RunSpec(facts={"seed": 1, "features": "b"})) == ["features", "seed"]
    assert new.without("seed").differences(RunSpec(facts={"seed": 1})) == []


def test_a_setting_that_one_record_lacks_differs_unless_it_is_at_its_default():
    settings = {"ewc": {"strength": 1}, "dropout": 0}
    new = RunSpec(settings=settings, defaults=["dropout"])
    assert new.differences(RunSpec()) == RunSpec().differences(new) == ["settings.ewc.strength"]
    assert new.without("settings.ewc").differences(RunSpec()) == []


def test_digests_stand_in_for_a_value_where_both_records_have_them():
    def spec(base, **digests):
        return RunSpec(settings={"base": base}, digests={"base": digests} if digests else {})

    assert spec("m@1", a="x").differences(spec("m@2", moved="x")) == []
    assert spec("m@1", a="x").digest == spec("m@2", moved="x").digest != spec("m@1", a="y").digest
    assert spec("m@1", a="x", b="y").differences(spec("m@1", a="x", b="z")) == ["base (b)"]
    assert spec("m@1", a="x").differences(spec("m@1")) == []
    assert spec("m@1", a="x").differences(spec("m@2")) == ["settings.base"]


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
        return code_digests(module.Mine), import_digests(["mine"], [folder])

    before, after = digests(*imported()), digests(*imported(edits))
    assert before[0] == before[1]
    assert list(map(changed, before, after)) == [[f"code ({named})"] if named else []] * 2


def test_the_digest_of_a_file_is_the_same_in_every_python(imported):
    assert code_digests(imported()[0].Mine)["mine"] == "a9021af189448ca6"


def test_an_edit_that_was_never_imported_changes_nothing(imported):
    module, folder = imported()
    before = code_digests(module.Mine), source_digest(module.Mine)
    (folder / "mine.py").write_text(MINE.replace("5", "66"))
    assert (code_digests(module.Mine), source_digest(module.Mine)) == before
    assert changed(code_digests(importlib.reload(module).Mine), before[0]) == ["code (mine)"]


@pytest.mark.parametrize("edit", [("5", "66"), ("+ extra", "* 2")])
def test_a_file_edited_after_its_import_does_not_speak_for_the_running_code(imported, edit):
    module, folder = imported()
    (folder / "mine.py").write_text(MINE.replace(*edit))
    running = code_digests(module.Mine), source_digest(module.Mine)
    fresh = importlib.reload(module).Mine
    assert changed(running[0], code_digests(fresh))
    assert running[1] != source_digest(fresh)


def test_a_class_from_before_a_reload_is_not_taken_for_its_successor(imported):
    module, folder = imported()
    earlier = module.Mine
    code_digests(earlier)
    (folder / "mine.py").write_text(MINE.replace("+ extra", "* 2"))
    reload_if_edited("mine:Mine")
    assert module.Mine is not earlier
    assert changed(code_digests(earlier), code_digests(module.Mine))
    assert source_digest(earlier) != source_digest(module.Mine)


CELL = """
import dataclasses
LIMIT, SEEN = 5, []
def cut(text):
    return text[:3]
class Mine:
    @dataclasses.dataclass
    class Settings:
        strength: float = 1.0
    @property
    def limit(self):
        return LIMIT
    def words(self, text, end="."):
        SEEN.append(text)
        return cut(text) + end if text else super().words()
"""


@pytest.mark.parametrize(
    ("edit", "is_same"),
    [
        (("def cut(text):", "# why\ndef cut(\ntext\n):\n    'Cut it.'"), True),
        (("class Mine:", "class Mine:\n    'Mine.'"), True),
        (("5", "6"), False),
        ((":3", ":4"), False),
        (("1.0", "2.0"), False),
        (('"."', '"!"'), False),
        (("+ end", "* 2"), False),
    ],
)
def test_a_class_with_no_file_is_digested_as_it_is(edit, is_same):
    def defined(text):
        namespace = {"__name__": "__main__"}
        exec(text, namespace)
        return namespace["Mine"]

    one, other = defined(CELL), defined(CELL.replace(*edit))
    before = code_digests(one)
    one().words("a log that grows")
    assert code_digests(one) == before
    assert (code_digests(other) == before) == is_same
