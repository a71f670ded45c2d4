"""Image use and distinct captions, and what a board does with an entry that does not look."""

import hashlib
import random
import runpy

import pandas as pd
import pytest

import cicbench
from cicbench.scoring.result import FLOOR_NAME
from helpers import REFERENCE_TRACK, ROOT, after_tasks, cli, coco_oracle, first_references

PUBLISHED = ROOT / "leaderboard/results/flickr8k"


@pytest.mark.parametrize("images", [2, 3, 6, 7, 30])
def test_it_is_the_rule_written_out_with_pycocoevalcaps_bleu(images):
    draw = random.Random(images)

    def caption():
        return draw.choices("ab", k=draw.randint(5, 12))

    references = {f"i{n}": [caption() for _ in range(draw.randint(2, 4))] for n in range(images)}
    captions = {key: options[0][1:] + caption()[:2] for key, options in references.items()}
    ids = sorted(captions, key=lambda key: hashlib.sha256(f"0:{key}".encode()).hexdigest())
    pairs = [
        (references[key], captions[ids[(place + k) % images]])
        for k in range(1, min(5, images - 1) + 1)
        for place, key in enumerate(ids)
    ]
    real = coco_oracle(references.values(), captions.values())["bleu4"]
    wrong = coco_oracle(*zip(*pairs, strict=True))["bleu4"]
    scores = cicbench.score(
        {key: list(map(" ".join, options)) for key, options in references.items()},
        {key: " ".join(tokens) for key, tokens in captions.items()},
        metrics=["image_use"],
    )
    assert scores["image_use"] == pytest.approx(real - wrong, abs=1e-9)


def test_a_constant_caption_has_none_and_one_image_has_no_other(bench):
    floor = cicbench.evaluate_floor(bench)
    assert floor.scores["image_use"] == [[0] * 3] * 3
    assert floor.summary.intervals["image_use"] == (0, 0)
    assert floor.summary.forgetting_by_metric["image_use"] is None
    assert cicbench.score([["a dog"]], ["a dog"], metrics="image_use")["image_use"] is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ratt-seed0", [0.060848, 0.135659, 0.056607]), ("ft-seed0", [0.050707, 0.085488, 0.078519])],
)
def test_the_published_captions(real, name, expected):
    result = cicbench.evaluate(real("flickr8k"), PUBLISHED / name)
    assert result.scores["image_use"][-1] == pytest.approx(expected, abs=1e-6)


def test_the_share_of_distinct_captions(bench, result):
    for (stage, task), texts in after_tasks(result).groupby(["stage", "task"])["text"]:
        share = result.scores["distinct"][bench[stage].index][bench[task].index]
        assert share == pytest.approx(texts.nunique() / len(texts))
    scores = cicbench.score([["a"]] * 4, ["A dog.", "a dog", "a cat", ""], metrics="distinct")
    assert scores["distinct"] == 3 / 4


def test_three_strings_score_well_and_are_not_ranked(real, tmp_path):
    bench = real("flickr8k")
    runpy.run_path(str(ROOT / "baselines/three_strings.py"))["main"](bench, tmp_path / "entry")
    result = cicbench.evaluate(bench, tmp_path / "entry")
    assert result.summary.final["bleu4"] == pytest.approx(0.150, abs=5e-4)
    assert (result.track, result.declaration.role) == ("unranked", "entry")
    assert result.captions.equals(cicbench.load_result(PUBLISHED / "three-strings").captions)


@pytest.fixture
def looking(bench, tmp_path):
    """Scores an entry that is right where `looks(stage, task)`, and has one caption elsewhere."""
    right = first_references(bench)

    def enter(name, looks, seed=0):
        folder = tmp_path / f"{name}-{seed}"
        entry = cicbench.SubmissionWriter(bench, folder, name=name, seed=seed, **REFERENCE_TRACK)
        for stage in bench:
            captions = {}
            for task in list(bench)[: stage.index + 1]:
                ids = task.images("test")["image_id"].tolist()
                is_looking = looks(stage.index, task.index)
                captions |= {key: right[key if is_looking else ids[0]] for key in ids}
            entry.add(stage, captions)
        return cicbench.evaluate(bench, folder, tmp_path / "results" / folder.name)

    return enter


@pytest.mark.slow
def test_a_blind_entry_is_not_ranked_and_one_that_goes_blind_is_marked(looking, world, tmp_path):
    blind = looking("blind", lambda stage, task: False)
    fades = looking("fades", lambda stage, task: stage < 2)
    sees = looking("sees", lambda stage, task: True)
    assert [each.track for each in (blind, fades, sees)] == ["unranked", "reference", "reference"]
    out = tmp_path / "board"
    results = sorted((tmp_path / "results").iterdir())
    printed = cli("leaderboard", *results, "--verify", world / "bench", "--out", out).stdout
    board = pd.read_csv(out / "leaderboard.csv").set_index("name").drop(FLOOR_NAME)
    assert board["rank"].fillna(0).to_dict() == {"sees": 1, "fades": 2, "blind": 0}
    assert board["little_image_use"].to_dict() == {"sees": False, "fades": True, "blind": False}
    for text in (
        printed,
        *((out / name).read_text("utf-8") for name in ("README.md", "index.html")),
    ):
        assert (
            text.count("2 †") == text.count("under a quarter") == text.count("under a tenth") == 1
        )
        assert "almost as well for the wrong images" in text
    assert r"fades {\textdagger}" in (out / "table.tex").read_text("utf-8")
    cicbench.build_leaderboard(fades, out, force=True)
    assert "fades, whose captions hardly depend on" in (out / "board.json").read_text("utf-8")


@pytest.mark.slow
def test_the_rule_holds_for_the_mean_over_the_seeds(looking, tmp_path):
    seeds = [looking("a", lambda stage, task: False), looking("a", lambda stage, task: True, 1)]
    assert [seed.track for seed in seeds] == ["unranked", "reference"]
    row = cicbench.build_leaderboard(seeds, tmp_path / "board").iloc[0]
    assert (row["rank"], row["seeds"], row["track_reason"]) == (1, 2, "")
