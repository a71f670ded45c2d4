import itertools
import json
import re
import shutil

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cicbench
from cicbench.boards import paper
from cicbench.scoring.declaration import Costs
from cicbench.scoring.result import FLOOR_NAME
from cicbench.splits.recipe import load_recipe
from helpers import REFERENCE_TRACK, cli, first_references, of_learned_tasks, pets, refused, write


def test_the_files_hold_the_results_numbers(world, result, tmp_path):
    assert "ft" in cli("leaderboard", world / "result", "--out", tmp_path / "board").stdout
    board = pd.read_csv(tmp_path / "board/leaderboard.csv").set_index("name")
    assert board.loc["ft", "bleu4"] == pytest.approx(sum(result.scores["bleu4"][2]) / 3)
    assert board.loc["ft", "forgetting"] == pytest.approx(result.summary.forgetting)
    for key, interval in result.summary.intervals.items():  # one seed varies only by image
        assert tuple(board.loc["ft", [f"{key}_low", f"{key}_high"]]) == pytest.approx(interval)
    assert board.loc[FLOOR_NAME, "cider"] == pytest.approx(result.floor.mean["cider"])
    assert board["meteor"].isna().all()
    cells = pd.read_csv(tmp_path / "board/per_task.csv").query("name == 'ft' and stage != 'before'")
    assert cells["cider"].to_numpy().reshape(3, 3) == pytest.approx(
        np.array(result.scores["cider"])
    )
    assert cells["forgetting"].dropna().tolist() == pytest.approx(result.summary.forgetting_by_task)
    for plot in ("stages", "epochs", "matrices", "forgetting", "storage"):
        assert (tmp_path / f"board/{plot}.png").read_bytes().startswith(b"\x89PNG")
        assert ">Fine-tuning<" in (tmp_path / f"board/{plot}.svg").read_text()


def test_ranks_are_within_tracks_and_seeds_are_pooled(entered, bench, board_of, tmp_path):
    seeds = [entered("a", 0.25), entered("a", 0.5, seed=1, notes="again")]
    results = [
        *seeds,
        *(entered(name, 1) for name in ("b", "tied")),
        entered("other encoder", 0.1, encoder="vit"),
        entered("pretrained", from_scratch=False),
        entered("joint", 1, role="bound"),
        cicbench.evaluate_floor(bench),
    ]
    board = board_of(results)
    ranks = {"b": 1, "tied": 1, "a": 3, "other encoder": 1, "pretrained": 1, "joint": 0}
    assert list(board["rank"].fillna(0).items()) == [*ranks.items(), (FLOOR_NAME, 0)]
    low, high = (each.summary.final["bleu4"] for each in seeds)
    assert board.loc["a", ["seeds", "bleu4", "bleu4_sd"]].tolist() == pytest.approx(
        [2, (low + high) / 2, (high - low) / 2**0.5]
    )
    page = (tmp_path / "board/README.md").read_text("utf-8")
    titles = ["Reference track", "Reference track", "Open track", "Not ranked"]
    assert (re.findall("## (.*)", page)[:4], page.count(f"| {FLOOR_NAME} |")) == (titles, 4)
    assert "it is a bound" in page


def test_an_interval_follows_from_the_seeds_and_the_images(entered, board_of, tmp_path):
    """These two seeds do not vary by image, which leaves Student's t."""
    board = board_of([entered("a", 0), entered("a", 1, seed=1), entered("single")])
    expected = stats.ttest_1samp([0, 1], 0).confidence_interval()
    assert board.loc["a", ["bleu4_low", "bleu4_high"]].tolist() == pytest.approx(expected, abs=1e-4)
    assert board["covers"].dropna().to_dict() == {"single": "images only", "a": "images and seeds"}
    page = (tmp_path / "board/README.md").read_text("utf-8")
    assert f"| 0.5000 ({expected.low:.3f} to {expected.high:.3f}) |" in page


def test_only_a_clear_lead_goes_unmarked(entered, board_of):
    shares = {"sure": 0.95, "half": 0.5, "half too": 0.5}
    results = [entered(name, share, seed) for name, share in shares.items() for seed in range(3)]
    assert board_of(results)["like_above"].tolist() == [None, False, True, None]
    varied = [entered("varied", share, seed) for seed, share in enumerate([1, 0.9, 0])]
    assert board_of([*varied, *results[3:6]])["like_above"].tolist() == [None, True, None]


def test_each_entry_is_tested_against_the_leader(entered, board_of, tmp_path):
    """The last is close to the one above it, and yet clearly behind the leader."""
    shares = {"top": [0.95] * 3, "varied": [1, 0.9, 0], "half": [0.5] * 3}
    results = [entered(k, share, n) for k, own in shares.items() for n, share in enumerate(own)]
    board = board_of(results).loc[[*shares]]
    assert board["like_above"].tolist() == [None, True, True]
    assert board["like_leader"].tolist() == [None, True, False]
    tests = cicbench.compare(results, "top")
    assert (tests["p_uncorrected"] > 0.05).tolist() == [True, False]
    page = (tmp_path / "board/README.md").read_text("utf-8")
    assert all(row in page for row in ("| 1 | top |", "| 2 ≈ | varied |", "| 3 | half |"))


def test_methods_have_their_usual_names_on_pages_and_their_own_in_csvs(entered, board_of, tmp_path):
    learners = {"derpp": "derpp", "ewc-no-task": "ewc", "mine": "ewc", "si-like": "my:Learner"}
    board = board_of([entered(k, settings={"learner": each}) for k, each in learners.items()])
    assert set(board.index) == {*learners, FLOOR_NAME}
    page = (tmp_path / "board/README.md").read_text("utf-8")
    for name in ("DER++", "EWC (no task ID at test)", "mine", "si-like"):
        assert f"| {name} |" in page


def test_a_crowded_boards_curves_keep_each_track_and_fine_tuning(entered, tmp_path):
    results = [entered(f"entry {n}", 1 - n / 16) for n in range(9)]
    results += [entered("ft", 0.25), entered("bound", 1, role="bound")]
    cicbench.build_leaderboard(results, tmp_path / "board")
    summary, points = ((tmp_path / f"board/{k}.svg").read_text() for k in ("summary", "forgetting"))
    names = [f"entry {n}" for n in range(6)]
    assert re.findall(r">(entry \d|Fine-tuning|bound)<", summary) == [
        *names,
        "Fine-tuning",
        "bound",
    ]
    assert len(re.findall(r">(entry \d|Fine-tuning|bound)<", points)) == 11
    assert len(set(re.findall(r"stroke: (#\w+)", points))) >= 11


def test_one_run_gets_no_mark_and_no_claim(entered, board_of, tmp_path):
    board = board_of([entered("a", 0.75), entered("b"), entered("b", seed=1)])
    assert board["like_above"].isna().all()
    page = (tmp_path / "board/README.md").read_text("utf-8")
    assert "a second seed is needed to test its lead" in page
    assert "| 2 ? |" in page
    assert "≈ |" not in page


def test_memory_trials_and_the_weaker_claim(entered, board_of, tmp_path):
    def run(seed, held, **declared):
        result = entered("a", seed=seed, made_examples=True, **declared)
        declaration = msgspec.structs.replace(result.declaration, costs=Costs(learner_bytes=held))
        return msgspec.structs.replace(result, declaration=declaration)

    seeds = [run(0, None, trials=4), run(1, 4000, old_data=None), run(2, 3000, trials=16)]
    board_of([*seeds, entered("b", old_data=None)])
    board = pd.read_csv(tmp_path / "board/leaderboard.csv").set_index("name")
    assert board.loc["a", ["memory_mb", "trials", "track"]].tolist() == [0.004, 16, "open"]
    assert board.loc["b", ["memory_mb", "trials"]].isna().all()
    page = (tmp_path / "board/README.md").read_text("utf-8")
    assert "| memory kept (MB) | tuning trials |" in page
    assert "| 0.0040 | 16 |" in page
    assert "Old data: not declared." in page
    assert "not old data" not in page
    unranked = [
        entered("c", seed=n, role="bound", old_data=old) for n, old in enumerate([False, None])
    ]
    assert board_of(unranked).loc["c", "old_data"] is None


def test_the_comparison_is_paired(entered, board_of):
    """A small lead on the same images is sure, though the two intervals overlap."""
    behind = entered("behind", 0.5)
    repeat = msgspec.structs.replace(behind.declaration, seed=1)
    statistics = behind.statistics.assign(cider=behind.statistics["cider"] + 0.01)
    scores = behind.scores | {"cider": np.add(behind.scores["cider"], 0.01).tolist()}
    ahead = msgspec.structs.replace(behind, name="ahead", statistics=statistics, scores=scores)
    results = [ahead, behind]
    results += [msgspec.structs.replace(each, declaration=repeat) for each in results]
    board = board_of(results, rank_by="cider")
    assert board.loc["ahead", "cider_low"] < board.loc["behind", "cider_high"]
    assert board.loc["behind", "like_above"] is False
    (tested,) = cicbench.compare(results, "behind", "cider").itertuples()
    assert (tested.low, tested.high) == pytest.approx((0.01, 0.01))


def test_a_board_tells_entries_apart_as_compare_does(entered, board_of):
    """Resampling these three seeds would call the lead sure."""
    results = [entered("a", share, seed) for seed, share in enumerate([0.6, 0.8, 1])]
    results += [entered("b", 0.5, seed) for seed in range(3)]
    (tested,) = cicbench.compare(results, "b").itertuples()
    assert (tested.p > 0.05, board_of(results).loc["b", "like_above"]) == (True, True)


def test_the_order_of_the_results_changes_nothing(entered, tmp_path):
    results = [entered(name, 0.5, seed) for name, seed in itertools.product("ab", range(2))]
    for out, given in (("one", results), ("other", results[::-1])):
        cicbench.build_leaderboard(given, tmp_path / out)
    for path in (tmp_path / "one").iterdir():
        assert path.read_bytes() == (tmp_path / "other" / path.name).read_bytes(), path.name


def test_what_cannot_share_a_board(entered, bench, tmp_path):
    result = entered("a")
    for other, phrases in [
        (entered("a", 0.25), ["both 'a' with seed 0", "counts once"]),
        (entered("a", seed=None), ["one declares no seed"]),
        (entered("a", seed=1, decoding="beam"), ["both called 'a'", "differ in decoding"]),
        (entered(FLOOR_NAME), ["the floor's name"]),
        (cicbench.evaluate_floor(bench, split="val"), ["test split", "val split"]),
        (cicbench.evaluate_floor(pets(tmp_path)), ["synthetic-shapes (1:", "pets (1:"]),
    ]:
        with refused(*phrases):
            cicbench.build_leaderboard([result, other], tmp_path / "board")
    with refused("Did you mean 'cider'"):
        cicbench.build_leaderboard([result], tmp_path / "board", rank_by="CIDEr-D")
    with refused("--metric meteor"):
        cicbench.build_leaderboard([result], tmp_path / "board", rank_by="meteor")
    assert not (tmp_path / "board").exists()


def test_boards_with_little_on_them(bench, world, run, tmp_path):
    floor = cicbench.build_leaderboard([cicbench.evaluate_floor(bench)], tmp_path / "floor")
    assert floor["bleu4_low"][0] < floor["bleu4"][0] < floor["bleu4_high"][0]
    first = cicbench.evaluate(bench, run / "after-round.safetensors", features=world / "features")
    board = cicbench.build_leaderboard([first], tmp_path / "partial")
    assert board[["rank", "forgetting"]].isna().all(axis=None)


def edit_record(folder, change):
    record = json.loads((folder / "result.json").read_text())
    change(record)
    write(folder / "result.json", record)


def edit_table(path, column, value):
    frame = pd.read_parquet(path)
    frame.loc[(frame["stage"] != "before").idxmax(), column] = value
    frame.to_parquet(path)


@pytest.mark.parametrize(
    ("edit", "phrase"),
    [
        (
            lambda f: edit_record(f, lambda r: r["summary"]["final"].update(bleu4=0.9)),
            "summary.final.bleu4 is 0.9",
        ),
        (
            lambda f: edit_record(f, lambda r: r["scores"]["cider"][2].reverse()),
            "scores.cider[2][0]",
        ),
        (
            lambda f: edit_record(f, lambda r: r["floor"]["mean"].update(bleu4=0)),
            "floor.mean.bleu4",
        ),
        (lambda f: edit_record(f, lambda r: r["declaration"].update(old_data=True)), "track is"),
        (lambda f: edit_table(f / "captions.parquet", "text", "a cat"), "scores.bleu1[0][0]"),
        (lambda f: edit_table(f / "captions.parquet", "image_id", "nobody"), '"nobody"'),
        (lambda f: edit_table(f / "statistics.parquet", "cider", 9), "another cider at"),
    ],
)
def test_verifying_names_what_was_edited(world, result, tmp_path, edit, phrase):
    folder = shutil.copytree(world / "result", tmp_path / "edited")
    edit(folder)
    with refused(folder, phrase):
        cicbench.build_leaderboard([folder], tmp_path / "board", verify=world / "bench")
    assert not (tmp_path / "board").exists()


def test_verifying_passes_honest_results_of_that_benchmark_only(
    result, entered, bench, board_of, tmp_path
):
    results = [result, entered("a", before=0, task_identity=False), cicbench.evaluate_floor(bench)]
    board_of(results, verify=bench)
    assert "scored again" in (tmp_path / "board/README.md").read_text("utf-8")
    with refused("belongs to synthetic-shapes", "not to pets"):
        cicbench.build_leaderboard(results, tmp_path / "other", verify=pets(tmp_path))


def test_differences_from_the_paper(real, tmp_path):
    bench = real("flickr30k-paper")
    declared = REFERENCE_TRACK | {"settings": {"learner": "ratt"}}
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", **declared)
    halves = {key: " ".join(text.split()[:8]) for key, text in first_references(bench).items()}
    for task in bench:
        entry.add(
            task, halves | dict.fromkeys(bench[-1].image_ids("test")[task.index :: 9][:1], "a")
        )
    result = cicbench.evaluate(bench, entry.path)
    with (entry.path / "submission.toml").open("a") as file:
        file.write("ratt = { gate_inputs = false }\n")
    ablation = cicbench.evaluate(bench, entry.path, name="ablation")
    cicbench.build_leaderboard([result, ablation], tmp_path / "board")
    lines = pd.read_csv(tmp_path / "board/paper.csv").set_index(["task", "metric"])
    assert set(lines["name"]) == {"entry"}
    line = lines.loc["animals", "bleu4"]
    assert line["difference"] == pytest.approx(result.scores["bleu4"][3][1] - 0.1921)
    assert line[["difference_low", "difference_high"]].isna().all()  # it has one run
    assert lines.loc[("scene", "forgetting"), "difference"] == pytest.approx(2.5)
    assert list(paper.reported("coco-paper")["ft"]) == real("coco").task_names


def test_an_entry_that_never_changes_is_not_ranked(bench, board_of, tmp_path):
    right = first_references(bench)

    def entry(name, captions):
        writer = cicbench.SubmissionWriter(bench, tmp_path / name, name=name, **REFERENCE_TRACK)
        for task in bench:
            writer.add(task, captions([bench[n].image_ids("test") for n in range(task.index + 1)]))
        return cicbench.evaluate(bench, writer.path)

    def so_far(learned):
        return {key: right[key] for ids in learned for key in ids}

    results = [
        entry("copied", lambda at: {k: text.upper() + "." * len(at) for k, text in right.items()}),
        entry("learned-so-far", so_far),
        entry("frozen", lambda learned: dict.fromkeys(right, "not yet") | so_far(learned)),
    ]
    assert [result.track for result in results] == ["unranked", "reference", "reference"]
    board = board_of(results, verify=bench).drop(FLOOR_NAME)
    assert board["forgetting"].tolist() == [0, 0, 0]
    assert board.index[board["unchanged"].astype(bool)].tolist() == ["copied"]
    assert board.loc["copied", "track_reason"] == "its captions are the same at every stage"


def test_seeds_with_identical_captions_count_as_one_run(entered, board_of, tmp_path, capsys):
    run, other, base = entered("a", 0.75), entered("a", 0.25, seed=5), entered("base", role="check")
    copies = [
        msgspec.structs.replace(run, declaration=msgspec.structs.replace(run.declaration, seed=n))
        for n in (1, 2)
    ]
    shouted = run.captions.assign(text=run.captions["text"].str.upper() + ".")
    copies[1] = msgspec.structs.replace(copies[1], captions=shouted)
    line, alone = board_of([run, *copies]).loc["a"], board_of([run], out="alone").loc["a"]
    assert (line["seeds"], line["identical_seeds"]) == (1, 2)
    pd.testing.assert_series_equal(line.drop("identical_seeds"), alone.drop("identical_seeds"))
    assert "| a | 1 (+2 identical) |" in (tmp_path / "board/README.md").read_text("utf-8")

    (tested,) = cicbench.compare([run, *copies, base], "base").itertuples()
    assert (tested.seeds, tested.covers) == (1, "images (no randomness)")
    assert "count as one run" in capsys.readouterr().err
    table = cicbench.report_table([run, *copies, other], tmp_path / "t.md")
    finals = [each.summary.final["bleu4"] for each in (run, other)]
    assert table.loc[0, ["seeds", "bleu4"]].tolist() == pytest.approx([2, sum(finals) / 2])
    assert "count as one run, which leaves 2" in (tmp_path / "t.md").read_text("utf-8")
    assert set(cicbench.results_frame([run, *copies])["seed"]) == {0, 1, 2}


def test_repeated_images_travel_with_the_scores(entered, board_of, tmp_path):
    results = [entered("unknown"), msgspec.structs.replace(entered("a"), repeated_images=7)]
    assert board_of(results)["repeated_images"].dropna().to_dict() == {"a": 7}
    for name in ("t.md", "t.tex"):
        cicbench.report_table(results, tmp_path / name)
    for name in ("t.md", "t.tex", "board/README.md", "board/index.html", "board/table.tex"):
        assert "repeat 7 scored images" in (tmp_path / name).read_text("utf-8")


def test_the_case_of_an_encoder_makes_no_track(entered, board_of):
    board = board_of([entered("a", 0.75, encoder="ViT"), entered("b", 0.25, encoder="vit")])
    assert board["rank"].dropna().tolist() == [1, 2]


def test_a_closed_board_on_other_images_than_the_papers(board_of, tmp_path):
    tasks = ["scene", "animals", "vehicles", "instruments"]
    rows = [
        [f"{task}{n}", f"a {task} of kind {n}", task, "test" if n else "train"]
        for task in tasks
        for n in range(4)
    ]
    listed = ", ".join(f'{{ name = "{task}" }}' for task in tasks)
    recipe = f'name = "flickr30k-paper"\ndataset = "table"\ntasks = [{listed}]'
    bench = pets(tmp_path, [["image", "caption", "label", "split"], *rows], recipe)
    declared = REFERENCE_TRACK | {"name": "ft", "settings": {"learner": "ft"}}
    entry = cicbench.SubmissionWriter(bench, tmp_path / "ft", **declared)
    for task in bench:
        entry.add(task, of_learned_tasks(first_references(bench), task))
    result = cicbench.evaluate(bench, entry.path)
    published = load_recipe("flickr30k-paper").published.fingerprint
    board_of(msgspec.structs.replace(result, fingerprint=published), "theirs")
    assert (tmp_path / "theirs/paper.csv").exists()
    board_of(result, title="a part", closed=True, note="Only a part.")
    assert not (tmp_path / "board/paper.csv").exists()
    for name in ("README.md", "index.html"):
        page = (tmp_path / "board" / name).read_text("utf-8")
        parts = "a part leaderboard", "Only a", "NOT the published split", "Reference track"
        assert sorted(parts, key=page.index) == [*parts]
        assert not re.search("How to submit|reported by", page)
    cicbench.build_site(tmp_path / "board", tmp_path / "index.html")
    front = (tmp_path / "index.html").read_text("utf-8")
    assert [text in front for text in (">a part<", "Only a part.", "-paper")] == [True, True, False]


def test_the_floors_lead_is_tested_without_a_second_seed(entered, board_of, tmp_path):
    board_of([entered("weak", 0.2, seed) for seed in range(2)])
    verdict = json.loads((tmp_path / "board/board.json").read_bytes())["check_ahead"]
    assert FLOOR_NAME in verdict
    assert "significant" in verdict
