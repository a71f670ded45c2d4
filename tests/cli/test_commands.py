import ast
import inspect
import subprocess
import sys
from collections import Counter

import pytest

import cicbench
from helpers import ROOT, cli, first_references


def modules_after(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_imports_nothing_heavy():
    imported = modules_after("from cicbench.cli.main import main; main(['--help'])")
    assert "cicbench.cli.train" in imported
    assert not imported & {"torch", "spacy", "numpy", "pandas", "pyarrow", "matplotlib"}


def test_split_works_without_torch(world, tmp_path):
    arguments = [
        "split",
        world / "recipe.toml",
        "--source",
        world / "data",
        "--out",
        tmp_path / "b",
    ]
    imported = modules_after(
        f"from cicbench.cli.main import main; main({list(map(str, arguments))})"
    )
    assert "cicbench.splits.build" in imported
    assert not imported & {"torch", "spacy"}


def test_scoring_english_imports_nothing_heavy():
    imported = modules_after("import cicbench; cicbench.score([['A dog.']], ['A dog, wet.'])")
    assert "cicbench.text.standard" in imported
    assert not imported & {"torch", "spacy", "pandas", "pyarrow"}


@pytest.mark.slow
def test_caption_files_are_evaluated_without_torch(bench, world, tmp_path):
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", role="check")
    for task in bench:
        entry.add(task, first_references(bench))
    paths = [str(world / "bench"), str(entry.path)]
    imported = modules_after(f"import cicbench; cicbench.evaluate(*{paths})")
    assert "cicbench.scoring.score_submission" in imported
    assert "torch" not in imported


def test_no_two_classes_share_a_name():
    modules = (ast.parse(path.read_bytes()) for path in (ROOT / "benchmark").rglob("*.py"))
    names = Counter(
        node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_every_public_name_is_there_and_documented():
    def docstring(value):  # from the source, since a dataclass makes up a `__doc__` of its own
        return ast.get_docstring(ast.parse(inspect.getsource(value)).body[0])

    values = [getattr(cicbench, name) for name in cicbench.__all__]
    defined = [value for value in values if inspect.isclass(value) or inspect.isfunction(value)]
    assert [value.__name__ for value in defined if not docstring(value)] == []


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("split coco --source nowhere --out out", "nowhere does not exist"),
        ("split coco --source {w}/bench --out out", "looked for captions_train2014.json"),
        ("split {w}/recipe.toml --source {w}/data --order round --out out", "each task once"),
        ("split coco --out out", "--source or --download"),
        ("describe {w}/data", "`cicbench split` wrote"),
        ("features {w}/bench --images nowhere --out out", "not a folder"),
        ("features {w}/bench --images {w}/bench --encoder fixed-filters --out out", "lacks 192"),
        ("train {w}/bench --features {w}/bench --out out", "`cicbench features` wrote"),
        ("train {w}/bench --features {w}/features --set epochs --out out", "key=value"),
        ("train {w}/bench --features {w}/features --config nowhere --out out", "Cannot read"),
        ("evaluate {w}/bench nowhere --out out", "does not exist"),
        ("evaluate {w}/bench {w}/data --out out", "holds no stage"),
        ("evaluate {w}/bench --out out", "SUBMISSION or --floor"),
        ("score --references nowhere --hypothesis nowhere", "Cannot read nowhere"),
        ("leaderboard {w}/bench --out out", "`cicbench evaluate` wrote"),
        ("caption nowhere {w}/data/train2014/synthetic_000001.png", "not a file"),
        ("caption nowhere one.jpg two.jpg", "two.jpg cannot be read"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(world, tmp_path, monkeypatch, line, phrase):
    monkeypatch.chdir(tmp_path)
    done = cli(*(word.format(w=world) for word in line.split()))
    assert done.exit_code != 0
    assert phrase in done.stderr
    assert done.stdout == ""
    assert not list(tmp_path.iterdir())
