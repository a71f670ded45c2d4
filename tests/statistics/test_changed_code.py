"""--allow-changed-code: seeds that differ only in the user's code."""

import msgspec
import numpy as np
import pytest

import cicbench
from helpers import cli, refused

FLAG = "--allow-changed-code"


def edited(entered, seed, **declared):
    digests = {"learner_digest": {"mine": str(seed)}}
    return entered("mine", 0.25 + seed / 2, seed, digests=digests, **declared)


def test_the_seeds_are_aggregated_only_on_request(entered):
    seeds = [edited(entered, seed) for seed in range(2)]
    with refused("learner_digest (mine)", FLAG):
        cicbench.results_frame(seeds)
    assert set(cicbench.results_frame(seeds, allow_changed_code=True)["seed"]) == {0, 1}
    (line,) = cicbench.report_table(seeds, allow_changed_code=True).itertuples()
    mean = np.mean([each.summary.final["bleu4"] for each in seeds])
    assert (line.seeds, line.bleu4) == (2, pytest.approx(mean))


def test_no_other_difference_is_allowed(entered):
    seeds = [edited(entered, seed, settings={"rate": seed}) for seed in range(2)]
    with refused("settings.rate") as error:
        cicbench.report_table(seeds, allow_changed_code=True)
    assert FLAG not in str(error.value)


@pytest.mark.parametrize(
    ("command", "says_so"),
    [
        ("compare --baseline base", [""]),
        ("leaderboard --out out", ["", "out/README.md", "out/index.html", "out/table.tex"]),
        ("report table --out t.md", ["t.md"]),
        ("report plot summary --out p.svg", [""]),
        ("report cite", []),
        ("report examples --bench WORLD/bench --images WORLD/data --out e.svg", []),
    ],
)
@pytest.mark.usefixtures("without_plots")
def test_each_command_takes_the_flag(entered, world, tmp_path, monkeypatch, command, says_so):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        edited(entered, seed, out=f"results/mine{seed}")
    entered("base", out="results/base")
    arguments = [*(word.replace("WORLD", str(world)) for word in command.split()), "results"]
    assert FLAG in cli(*arguments).stderr
    done = cli(*arguments, FLAG)
    assert done.exit_code == 0
    for name in says_so:
        text = (tmp_path / name).read_text("utf-8") if name else done.output
        assert "mine differ in their code" in text


class Length(cicbench.Metric):
    key = "words"

    def statistics(self, hypotheses, references):
        return list(map(len, hypotheses.tokens))


def test_a_users_metric_may_differ_in_its_code_but_not_in_its_version(entered, bench, tmp_path):
    for seed in range(2):
        entered("a", 0.25 + seed / 2, seed, out=tmp_path / str(seed))
    one, other = (cicbench.evaluate(bench, tmp_path / seed, metrics=Length) for seed in "01")

    def changed(**fields):
        metric = msgspec.structs.replace(other.metrics["words"], **fields)
        return [one, msgspec.structs.replace(other, metrics=other.metrics | {"words": metric})]

    results = changed(digest="0", digests={"mine": "0"})
    with refused("the metric words", FLAG):
        cicbench.report_table(results)
    out = tmp_path / "t.md"
    table = cicbench.report_table(results, out, columns="words", allow_changed_code=True)
    assert table["words"].item() == pytest.approx(
        np.mean([r.summary.final["words"] for r in results])
    )
    assert "words differs in its code" in out.read_text("utf-8")
    with refused("the metric words"):
        cicbench.report_table(changed(version="2"), allow_changed_code=True)
