import json
import random
import subprocess
from importlib.metadata import version

import pandas as pd
import pytest

import cicbench
from cicbench.metrics.pooling import pool
from cicbench.scoring.floor import floor_caption
from helpers import (
    PETS,
    PETS_RECIPE,
    SAVED_FORMS,
    USUAL_METRICS,
    after_tasks,
    as_records,
    cli,
    coco_oracle,
    first_references,
    pets,
    refused,
    write,
)


def test_each_cell_of_the_matrix_is_pycocoevalcaps_score(bench, result):
    for (stage, task), rows in after_tasks(result).groupby(["stage", "task"]):
        references = bench[task].captions("test").groupby("image_id")["tokens"].apply(list)
        expected = coco_oracle(references[rows["image_id"]], rows["text"].str.split())
        found = {m: result.scores[m][bench[stage].index][bench[task].index] for m in expected}
        assert found == pytest.approx(expected, abs=1e-9)
    assert result.scores["meteor"] == [[None] * 3] * 3


def test_a_result_opens_whole_and_its_statistics_give_its_scores(world, result):
    loaded = cicbench.load_result(world / "result")
    assert (loaded.summary, loaded.history) == (result.summary, result.history)
    pd.testing.assert_frame_equal(loaded.captions, result.captions)
    stored = json.loads((world / "result/result.json").read_text())
    statistics = pd.read_parquet(world / "result/statistics.parquet")

    def bleu4(query):
        rows = statistics.query(query).select_dtypes("number")
        return pool({column: rows[column].to_numpy() for column in rows}, USUAL_METRICS)["bleu4"]

    entry = bleu4("system == 'entry' and stage == 'pointed' and task == 'round'")
    assert entry == pytest.approx(stored["scores"]["bleu4"][2][0])
    assert bleu4("system == 'floor' and task == 'blocky'") == pytest.approx(
        stored["floor"]["scores"]["bleu4"][1]
    )


def test_the_signature(bench, world, run, result):
    head = f"cicbench:{version('cicbench')}|benchmark:synthetic-shapes"
    tail = f"fingerprint:{bench.fingerprint[:14]}|text:standard|split:test|decoding:greedy"
    assert result.signature == f"{head}|{tail}"
    validation = cicbench.evaluate(bench, run, features=world / "features", split="val")
    assert validation.signature == result.signature.replace("split:test", "split:val")
    assert set(validation.captions["image_id"]) == set(bench.images("val")["image_id"])


@pytest.mark.parametrize(("text", "bleu1"), [("standard", 0.5), ("paper", 1)])
@pytest.mark.parametrize("word", ["<unk>", "yak"])
def test_unknown_words_match_only_under_paper(tmp_path, text, bleu1, word):
    rows = [
        *PETS[:-2],
        ["7.jpg", "dog <unk>", "dogs", "test"],
        ["8.jpg", "dog gnu", "dogs", "test"],
    ]
    task = pets(tmp_path, rows, f"text = '{text}'\n{PETS_RECIPE}")["dogs"]
    scores = cicbench.score_task(task, dict.fromkeys(["7.jpg", "8.jpg"], f"dog {word}"), "test")
    assert scores["bleu1"] == pytest.approx(bleu1)


@pytest.mark.parametrize(("text", "count"), [("standard", 7), ("paper", 5)])
def test_paper_has_five_references(tmp_path, text, count):
    rows = PETS + [["7.jpg", "runs", "dogs", "test"]] * 6
    task = pets(tmp_path, rows, f"text = '{text}'\n{PETS_RECIPE}")["dogs"]
    assert len(task.references("test")["7.jpg"]) == count


def test_what_was_forgotten(tmp_path):
    bench = pets(tmp_path)
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry")
    dogs = {"7.jpg": "a dog", "8.jpg": "a dog"}
    entry.add("cats", {"3.jpg": "a cat sits on a green chair", "4.jpg": "a cat plays"})
    entry.add(
        "dogs", {"3.jpg": "a dog on a beach", "4.jpg": "a small dog plays with a ball"} | dogs
    )
    forgotten = cicbench.evaluate(bench, entry.path).forgotten["cats"]
    assert list(forgotten.words.items()) == [("cat", 2), ("chair", 1), ("sits", 1)]  # not "green"
    assert [(fall.image_id, fall.after) for fall in forgotten.images] == [
        ("3.jpg", "a dog on a beach")
    ]


def test_forgetting_is_undefined_when_nothing_was_learned(tmp_path):
    bench = pets(tmp_path, out=tmp_path / "bench")
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", role="check")
    for task in bench:
        entry.add(task, dict.fromkeys(bench.images("test")["image_id"], "a cat is not a dog"))
    printed = cli("evaluate", tmp_path / "bench", entry.path, "--out", tmp_path / "result").stdout
    assert ["forgetting", "%", *["undefined"] * 3] in map(str.split, printed.splitlines())
    assert cicbench.load_result(tmp_path / "result").summary.forgetting_by_task == [None]


@pytest.mark.parametrize("seed", range(6))
def test_the_floor_is_the_best_training_caption(tmp_path, seed):
    draw = random.Random(seed)
    rows = [
        [f"n{image}", " ".join(draw.choices("aabc", k=draw.randint(1, 9))), "dogs", "train"]
        for image in range(8)
        for _ in range(draw.randint(1, 7))
    ]
    recipe = f"text = '{['standard', 'paper'][seed % 2]}'\n{PETS_RECIPE}"
    task = pets(tmp_path, PETS + rows, recipe)["dogs"]
    references = list(task.references("train").values())
    bleu4 = {
        " ".join(tokens): coco_oracle(references, [tokens] * len(references))["bleu4"]
        for tokens in task.captions("train")["tokens"]
    }
    assert floor_caption(task) == max(sorted(bleu4), key=bleu4.get)


def test_the_floor_is_the_same_with_a_full_a_damaged_or_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CICBENCH_CACHE", str(tmp_path / "cache"))

    def floor(rows=PETS):
        return cicbench.evaluate_floor(pets(tmp_path, rows)).floor.captions

    first = floor()
    assert floor() == first
    assert floor([[cell.replace("grass", "lawn") for cell in row] for row in PETS]) != first
    for path in (tmp_path / "cache/floors").iterdir():
        write(path, b"")
    assert floor() == first
    monkeypatch.setenv("CICBENCH_CACHE", str(tmp_path / "pets.csv"))  # no folder can be made there
    assert floor() == first


@pytest.mark.parametrize(
    ("recipe", "bleu4", "cider"),
    [
        ("flickr30k", [0.1268, 0.1363, 0.1469, 0.2554], 0.135),
        ("flickr8k", [0.0945, 0.1735, 0.1194], 0.153),
        ("flickr8k-single", [0.0915], 0.045),
    ],
)
def test_the_floor_on_real_data(real, recipe, bleu4, cider):
    result = cicbench.evaluate_floor(real(recipe))
    assert (
        result.scores["bleu4"][-1] == result.floor.scores["bleu4"] == pytest.approx(bleu4, abs=1e-3)
    )
    assert result.summary.final["cider"] == pytest.approx(cider, abs=1e-3)
    if "animals" in result.tasks:
        assert result.floor.captions[1] == "a black and white dog is running in the grass"


def test_meteor_takes_one_process_for_the_whole_evaluation(java, bench, tmp_path, monkeypatch):
    started, start = [], subprocess.Popen.__init__

    def spy(process, command, **options):
        start(process, command, **options)
        started.extend([process] * ("-jar" in command))

    monkeypatch.setattr(subprocess.Popen, "__init__", spy)
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", role="check")
    for task in bench:
        entry.add(task, first_references(bench))
    result = cicbench.evaluate(bench, entry.path, metrics="meteor")
    assert result.summary.final["meteor"] == pytest.approx(1)
    assert 0 < result.floor.mean["meteor"] < 1
    assert [process.poll() is not None for process in started] == [True]


REFERENCES = [["A dog runs.", "A café dog"], ["", "A cat sits"], ["Two birds fly", "Birds fly by"]]
HYPOTHESES = ["a café dog runs", "", "two birds fly by"]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_line_aligned_files_keep_blank_lines_and_odd_spaces(tmp_path, form):
    def saved(name, lines):
        space = "\xa0" if "1252" in form else "\u2028"
        text = "".join(line.replace(" ", space, 1).replace(" ", "\r") + "\n" for line in lines)
        return write(tmp_path / name, SAVED_FORMS[form](text))

    first, second = (saved(f"ref{n}.txt", [texts[n] for texts in REFERENCES]) for n in (0, 1))
    files = [
        "--references",
        first,
        "--references",
        second,
        "--hypothesis",
        saved("h.txt", HYPOTHESES),
    ]
    scores = json.loads(cli("score", *files, "--json").stdout)
    assert scores == cicbench.score(REFERENCES, HYPOTHESES)
    assert list(scores) == [
        *(f"bleu{n}" for n in "1234"),
        "meteor",
        "rouge_l",
        "cider",
        "signature",
    ]
    assert scores["signature"].endswith("text:standard|images:3|references:1-2|text-rules:2")


def test_line_aligned_files_of_different_lengths(tmp_path):
    two, three = write(tmp_path / "two.txt", "a\nb\n"), write(tmp_path / "three.txt", "a\n\nb\n")
    with refused("two.txt has 2", "three.txt has 3"):
        cicbench.score([two, three], two)
    with refused("three.txt has 3", "two.txt has 2"):
        cicbench.score(two, three)


def test_coco_files_and_subsets(tmp_path):
    annotations = [
        {"image_id": n, "caption": t} for n, texts in enumerate(REFERENCES) for t in texts
    ]
    references = write(tmp_path / "references.json", {"annotations": annotations})
    records = as_records(dict(enumerate(HYPOTHESES)))
    assert cicbench.score(references, records[::-1]) == cicbench.score(REFERENCES, HYPOTHESES)
    part = write(tmp_path / "part.json", records[::2])
    with refused("1 of the 3", "--subset"):
        cicbench.score(references, part)
    assert cicbench.score(references, part, subset=True) == cicbench.score(
        REFERENCES[::2], HYPOTHESES[::2]
    )
    with refused("Only one of"):
        cicbench.score(references, HYPOTHESES)


def test_true_is_not_image_1():
    with refused("not among", "true"):
        cicbench.score({1: ["a dog"]}, [{"image_id": True, "caption": "a dog"}])


def test_references_spell_an_id_in_several_ways(tmp_path):
    files = [
        write(tmp_path / "a.json", as_records({1: "a cat", "0002": "a bird"})),
        write(tmp_path / "b.csv", "image,caption\nCOCO_val2014_000000000001.jpg,a dog\n2,a fish\n"),
    ]
    hypotheses = {1: "a dog", 2: "a bird"}
    expected = cicbench.score({1: ["a cat", "a dog"], 2: ["a bird", "a fish"]}, hypotheses)
    assert cicbench.score(files, hypotheses) == expected
    namesakes = {"val/1.jpg": "a cat", "test/1.jpg": "a dog"}
    found = cicbench.score(write(tmp_path / "c.json", as_records(namesakes)), namesakes)
    assert "images:2" in found["signature"]


@pytest.mark.parametrize(
    "content",
    ["image,caption\n1,a dog\n", '{"image_id": 1,\n"caption": "a"}\n', '[\n {"image_id": 1}]'],
)
def test_a_table_or_json_is_never_scored_as_lines(tmp_path, content):
    odd, plain = write(tmp_path / "odd.txt", content), write(tmp_path / "a.txt", "a dog\na cat\n")
    for pair in ((odd, plain), (plain, odd)):
        with refused("odd.txt" if "caption" not in content else "Only one of"):
            cicbench.score(*pair)
