"""A result's scores over one corpus, and its compact form."""

import json

import pandas as pd
import pytest

import cicbench
from helpers import ROOT, cli, coco_oracle, refused, write


def test_the_whole_corpus_scores_are_pycocoevalcaps_on_the_joined_files(entered, bench):
    result = entered("a")
    final = result.captions.query("stage == 'pointed'").set_index("image_id")["text"]
    references = {key: own for task in bench for key, own in task.references("test").items()}
    hypotheses = [bench.protocol.tokenize(final[key]) for key in references]
    expected = coco_oracle(list(references.values()), hypotheses)
    frame = cicbench.report_table(result, columns=[f"{key}_whole" for key in expected])
    assert {key: frame[f"{key}_whole"][0] for key in expected} == pytest.approx(expected)
    assert result.whole["distinct"] == pytest.approx(len(set(map(tuple, hypotheses))) / len(final))
    assert result.whole["cider"] != pytest.approx(result.summary.final["cider"])


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_an_older_result_has_todays_forgetting_and_a_dash_for_the_whole(stored, tmp_path):
    folder = ROOT / "tests/stored" / stored
    result = cicbench.load_result(folder / "result")
    r = result.scores["bleu1"]
    learned = sum(r[j][j] for j in range(len(r) - 1))
    expected = 100 * (1 - sum(r[-1][:-1]) / learned)
    assert result.summary.forgetting_by_metric["bleu1"] == pytest.approx(expected)
    cicbench.report_table(result, tmp_path / "t.md", columns="cider_whole")
    assert "| – |" in (tmp_path / "t.md").read_text("utf-8")


def test_a_compact_result_has_the_same_figures_and_verifies(entered, world, board_of, tmp_path):
    full, small = tmp_path / "full", tmp_path / "small"
    result = entered("a", before=0.25, out=full)
    assert cli("evaluate", world / "bench", full, "--compact", "--out", small).exit_code == 0
    compact = cicbench.load_result(small)
    assert (compact.scores, compact.whole) == (result.scores, result.whole)
    kept = result.statistics.merge(compact.statistics[["system", "stage", "task", "image_id"]])
    pd.testing.assert_frame_equal(compact.statistics, kept, check_like=True, rtol=0, atol=1e-9)
    sizes = [sum(path.stat().st_size for path in each.iterdir()) for each in (full, small)]
    assert sizes[1] < 0.7 * sizes[0]
    boards = [board_of(each, verify=world / "bench") for each in (full, small)]
    pd.testing.assert_frame_equal(*boards, rtol=1e-8, atol=1e-8)
    assert cicbench.evaluate(world / "bench", small, name="again").compact

    record = json.loads((small / "result.json").read_text())
    record["scores"]["cider"][1][0] += 1e-6  # this score's statistics are not stored
    write(small / "result.json", record)
    with refused("scores.cider[1][0]"):
        board_of(small, verify=world / "bench")
    pd.read_parquet(small / "captions.parquet")[:-1].to_parquet(small / "captions.parquet")
    with refused("is not of the captions beside it"):
        cicbench.load_result(small)
