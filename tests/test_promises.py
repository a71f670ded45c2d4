"""What users stored still opens, and what they programmed against is still there.

Nothing in stored/ may be rewritten: add a folder for a new format, and a line for a new name.
"""

import inspect
import shutil
import tomllib

import click
import pytest

import cicbench
from cicbench.cli.main import main
from cicbench.scoring.verification import Verifier
from helpers import ROOT

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
@pytest.mark.slow
def test_stored_files_open_and_score_the_same(folder, tmp_path):
    bench, stored = (
        cicbench.load_benchmark(folder / "bench"),
        cicbench.load_result(folder / "result"),
    )
    again = cicbench.evaluate(bench, folder / "run", features=folder / "features", device="cpu")
    assert again.captions.to_dict() == stored.captions.to_dict()
    for key in stored.metrics:
        assert again.summary.final[key] == pytest.approx(stored.summary.final[key])
    assert (again.declaration, again.history) == (stored.declaration, stored.history)
    with Verifier(bench) as verifier:
        verifier.verify(stored, "stored")
    assert cicbench.build_leaderboard([stored], tmp_path / "board")["rank"][0] == 1
    assert cicbench.load_features(folder / "features", bench).array("grid").shape == (96, 16, 16)
    run = shutil.copytree(folder / "run", tmp_path / "run")
    options = {"learner": "ratt", "config": folder / "run/settings.toml", "force": True}
    cicbench.train(bench, folder / "features", run, **options)
    then, now = (
        tomllib.loads((each / "submission.toml").read_text()) for each in (folder / "run", run)
    )
    keys = then.keys() - {"costs", "settings", "defaults"}
    assert {key: now[key] for key in keys} == {key: then[key] for key in keys}
    assert now["settings"].items() >= then["settings"].items()
    assert set(now["defaults"]) >= {*then.get("defaults", []), *now["settings"]} - {
        *then["settings"]
    }


def arguments(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            where = "keyword" if each.kind >= each.KEYWORD_ONLY else f"argument {place}"
            default = "" if each.default is each.empty else f" = {each.default!r}"
            yield f"{name} {where} {each.name}{default}"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cicbench")]
    for base in ours:
        for key in [*vars(base), *vars(base).get("__annotations__", ())]:
            if inspect.isfunction(value := vars(base).get(key)):
                if not key.startswith("_") or (key == "__init__" and name in BUILT_BY_USERS):
                    yield from arguments(f"{name}.{key}", value)
            elif not key.startswith("_"):
                yield f"{name}.{key}"


BUILT_BY_USERS = ("CaptionDataset", "Learner", "Scorer", "SubmissionWriter")


def flags(name, command):
    yield name
    for place, each in enumerate(command.params):
        words = [*each.opts, *each.secondary_opts]
        is_option = isinstance(each, click.Option)
        yield from (f"{name} {word}" for word in (words if is_option else [f"argument {place}"]))
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def public_names():
    names = set(flags("cicbench", main))
    for name in cicbench.__all__:
        value = getattr(cicbench, name)
        names |= {name, *(members if inspect.isclass(value) else arguments)(name, value)}
    return names


def test_no_public_name_argument_or_flag_goes_away():
    recorded = set((STORED / "public.txt").read_text().splitlines())
    now_optional = {name.partition(" = ")[0] for name in public_names()}
    assert sorted(recorded - public_names() - now_optional) == [], "users' programs need these"
    assert sorted(public_names() - recorded) == [], "add these to stored/public.txt"
