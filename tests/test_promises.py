"""What users stored still opens. Never rewrite stored/: a new format gets a new folder."""

import shutil
import tomllib

import pytest

import cicbench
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
    with Verifier([bench]) as verifier:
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


def test_a_stored_compact_result_opens_with_the_full_ones_scores():
    full, compact = (
        cicbench.load_result(STORED / "format-3" / name) for name in ("result", "compact-result")
    )
    assert (compact.scores, compact.whole) == (full.scores, full.whole)
    with Verifier([cicbench.load_benchmark(STORED / "format-3/bench")]) as verifier:
        verifier.verify(compact, "stored")
