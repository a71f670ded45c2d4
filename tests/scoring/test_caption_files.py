import json

import pandas as pd
import pytest

import cicbench
from helpers import (
    PETS,
    SAVED_FORMS,
    as_records,
    cli,
    first_references,
    of_learned_tasks,
    pets,
    refused,
    write,
    write_rows,
)


@pytest.fixture
def good(bench):
    return as_records({key: text[:-8] for key, text in first_references(bench).items()})


@pytest.fixture
def scores_of(bench, tmp_path):
    def evaluate(content, name="after-pointed.json"):
        path = write(tmp_path / name, content) if content is not None else tmp_path / name
        return cicbench.evaluate(bench, path).scores

    return evaluate


@pytest.mark.parametrize(
    "respell",
    [
        int,
        float,
        lambda image_id: f"{image_id:0>12}",
        lambda image_id: f"COCO_val2014_{image_id:0>12}.jpg",
        lambda image_id: f"val2014/synthetic_{image_id:0>6}.png",
    ],
)
def test_ids_however_written(good, scores_of, respell):
    assert scores_of([r | {"image_id": respell(r["image_id"])} for r in good]) == scores_of(good)


def test_order_extra_keys_capitals_stops_and_odd_spaces(good, scores_of):
    odd = [
        r | {"score": 1, "caption": r["caption"].upper().replace(" ", "\n\u00a0\u2028\t") + " ."}
        for r in good[::-1]
    ]
    assert scores_of(odd) == scores_of(good)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_json_lines_and_csv_saved_another_way(good, scores_of, tmp_path, form):
    good[0]["caption"] = 'A piñata, "red", at the café ||| round'
    good[1]["caption"] = ""
    clean, save = scores_of(good), SAVED_FORMS[form]
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in good)
    rows = [["Image_ID", "Caption"], *(record.values() for record in good)]
    table = write_rows(tmp_path / "t.csv", rows, delimiter=";").read_text("utf-8")
    assert scores_of(save(json.dumps(good, indent=1, ensure_ascii=False))) == clean
    assert scores_of(save(lines)) == scores_of(save(lines), "after-pointed.jsonl") == clean
    assert scores_of(save(table), "after-pointed.csv") == clean


def test_half_a_submission_gets_no_score(bench, good, tmp_path):
    path = write(tmp_path / "entry/after-pointed.json", good[::2])
    with refused(path, "8 of the 16 test images of round", good[1]["image_id"], "of pointed"):
        cicbench.evaluate(bench, path.parent, tmp_path / "result")
    assert [path.name for path in tmp_path.iterdir()] == ["entry"]


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda good: [*good, good[0]], ["more than one caption", "@"]),
        (
            lambda good: [*good, good[0] | {"image_id": int(good[0]["image_id"])}],
            ["more than", "@"],
        ),
        (
            lambda good: [*good, {"image_id": 1, "caption": "a"}],
            ["not among the test images", ": 1."],
        ),
        (lambda good: [good[0] | {"caption": None}, *good[1:]], ["null", "@"]),
        (lambda good: [good[0] | {"caption": "a " * 6000}, *good[1:]], ["limit is 10,000", "@"]),
        (lambda good: [{"image_id": 5}], ["Found: image_id", "--caption-key"]),
        (lambda good: ["a dog"], ["has no image ids", "should hold"]),
        (lambda good: [], ["holds no captions"]),
        (lambda good: json.dumps(good)[:99], ["truncated", "byte 99"]),
        (lambda good: '[{"x":' + "[" * 200_000, ["limit"]),
    ],
)
def test_mistakes(good, scores_of, change, phrases):
    named = [phrase.replace("@", good[0]["image_id"]) for phrase in phrases]
    with refused("after-pointed.json", *named):
        scores_of(change(good))


def test_later_tasks_are_optional_and_never_scored_in_part(good, scores_of, capsys):
    assert [score is None for score in scores_of(good[:40], "after-round.json")["bleu4"][0]] == [
        *(False, False, True)
    ]
    assert "only some of the test images of pointed" in capsys.readouterr().err


def test_check_lists_every_problem_at_once(world, good, tmp_path):
    write(tmp_path / "after-round.json", [*good[1:], good[2]])
    write(tmp_path / "after-blocky.json", "[{")
    write(tmp_path / "after-pionted.json", good)
    write(tmp_path / "submission.toml", 'name = "x"\nsede = 1')
    done = cli("evaluate", world / "bench", tmp_path, "--check")
    assert (done.exit_code, done.stdout) == (1, "")
    for phrase in [
        "5 problems",
        "mean 'seed'",
        "mean 'pointed'",
        "more than one",
        "1 of the 16",
        "byte 2",
    ]:
        assert phrase in done.stderr


def test_two_columns_of_captions(good, scores_of, tmp_path):
    rows = [["image_id", "caption", "prediction"], *([*r.values(), "a zebra"] for r in good)]
    with refused("under caption and also under prediction", "--hypothesis-key"):
        scores_of(None, write_rows(tmp_path / "after-pointed.csv", rows).name)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_line_added_to_the_declaration(bench, good, tmp_path, form):
    def saw_images(folder, **declared):
        entry = cicbench.SubmissionWriter(bench, folder, name="Café señor", **declared)
        entry.add("round", good)
        path = folder / "submission.toml"
        write(path, SAVED_FORMS[form](path.read_text("utf-8") + "pretraining_saw_images = true\n"))
        declaration = cicbench.evaluate(bench, folder).declaration
        assert declaration.name == "Café señor"
        return declaration.pretraining_saw_images

    assert saw_images(tmp_path / "plain")
    with refused("under [settings], pretraining_saw_images", "above"):
        saw_images(tmp_path / "with-settings", settings={"rate": 1})


def test_check_tells_of_a_missing_declaration_or_split(world, good, tmp_path):
    for task in ("round", "blocky", "pointed"):
        write(tmp_path / f"after-{task}.json", [each | {"caption": task} for each in good])
    assert "no submission.toml" in cli("evaluate", world / "bench", tmp_path, "--check").stderr
    with refused("pets has no val images"):
        cicbench.check_submission(
            pets(tmp_path, [row for row in PETS if row[3] != "val"]), tmp_path, split="val"
        )


def test_check_passes_a_good_submission(world, good, tmp_path):
    write(tmp_path / "after-blocky.json", good)
    assert "no problems" in cli("evaluate", world / "bench", tmp_path, "--check").stdout


def test_the_writer_checks_each_stage_as_it_is_added(bench, good, tmp_path):
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", name="Mine")
    entry.add(bench[0], good[:16])
    with refused("after blocky", "16 of the 16 test images of blocky"):
        entry.add(bench[1], good[:16])
    assert cicbench.check_submission(bench, entry.path) == ["round"]

    with refused("already exists"):
        cicbench.SubmissionWriter(bench, entry.path, name="Mine")
    with refused("declares something else"):
        cicbench.SubmissionWriter(bench, entry.path, name="Other", resume=True)
    cicbench.SubmissionWriter(bench, entry.path, name="Mine", resume=True).add(
        "blocky", [each | {"caption": "a shape"} for each in good]
    )
    assert cicbench.check_submission(bench, entry.path) == ["round", "blocky"]
    cicbench.SubmissionWriter(bench, entry.path, force=True)
    assert not list(entry.path.glob("after-*"))
    with refused("Did you mean 'encoder'"):
        cicbench.SubmissionWriter(bench, tmp_path / "other", encodre="x")


def test_captions_written_for_another_task_order_are_refused(bench, world, good, tmp_path):
    cicbench.SubmissionWriter(bench, tmp_path / "entry").add("round", good)
    other = cicbench.build_benchmark(
        world / "recipe.toml", world / "data", order=bench.task_names[::-1]
    )
    with refused("submission.toml", bench.fingerprint[:14], other.fingerprint[:14]):
        cicbench.evaluate(other, tmp_path / "entry")


REFERENCE = {
    "from_scratch": True,
    "encoder": "resnet152.tv_in1k",
    "decoding": "greedy",
    "task_identity": True,
    "old_data": False,
    "parameters": 1000,
    "parameters_per_task": 10,
    "isolates_parameters": True,
}


@pytest.mark.parametrize(
    ("change", "track"),
    [
        ({}, "reference"),
        ({"from_scratch": False}, "open"),
        ({"encoder": ""}, "open"),
        ({"decoding": "beam 3"}, "open"),
        ({"task_identity": False}, "open"),
        ({"old_data": True}, "open"),
        ({"old_data": None}, "open"),
        ({"parameters_per_task": 11}, "open"),
        ({"role": "bound"}, "unranked"),
    ],
)
def test_the_track_follows_from_the_declaration(bench, good, tmp_path, change, track):
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", **REFERENCE | change)
    for task in bench:
        entry.add(task, of_learned_tasks({r["image_id"]: r["caption"] for r in good}, task))
    assert cicbench.evaluate(bench, entry.path).track == track
    (entry.path / "after-blocky.json").unlink()
    assert cicbench.evaluate(bench, entry.path).track == "unranked"


def test_validation_images_never_pass_for_their_namesakes_in_test(tmp_path):
    splits = ("train", "val", "test")
    rows = [[f"{s}/{t}.jpg", "A pet", t, s] for s in splits for t in ("cats", "dogs")]
    task = pets(tmp_path, [PETS[0], *rows])["cats"]
    assert cicbench.score_task(task, {"val/cats.jpg": "a pet"})["bleu1"] == pytest.approx(1)
    with refused("not among the test images", "val/cats.jpg"):
        cicbench.score_task(task, {"val/cats.jpg": "a pet"}, "test")


def test_predictions_as_a_frame_and_with_markers(bench, good, capsys):
    scores = cicbench.score_task(bench[0], good, "test")
    assert cicbench.score_task(bench[0], pd.DataFrame(good), "test") == scores
    assert capsys.readouterr().err == ""
    for marker in ("<end>", "<START>", "<EOS>", "</s>", "<|endoftext|>", "[SEP]", "endseq"):
        marked = [each | {"caption": f"{each['caption']} {marker}"} for each in good]
        signature = scores["signature"] + "|text-rules:2"
        assert cicbench.score_task(bench[0], marked, "test") == scores | {"signature": signature}
    with refused("predictions for round"):
        cicbench.score_task(bench[0], None)


def test_check_tells_of_stages_that_are_missing_or_misnamed(world, good, tmp_path):
    write(tmp_path / "after-pointed.json", good)
    write(tmp_path / "after-round.txt", "")
    notices = cli("evaluate", world / "bench", tmp_path, "--check").stderr
    assert "passing over after-round.txt" in notices
    assert "no stage after round, blocky" in notices
    write(tmp_path / "after_blocky.json", good)
    assert "name it after-<task>" in cli("evaluate", world / "bench", tmp_path, "--check").stderr


def test_other_layouts_and_a_copy_of_the_references(bench, good, scores_of):
    by_id = {record["image_id"]: "a small shape" for record in good}
    clean = scores_of(as_records(by_id))
    assert scores_of(by_id) == scores_of({"annotations": as_records(by_id)}) == clean
    assert scores_of(pd.DataFrame(as_records(by_id)).to_parquet(), "after-pointed.parquet") == clean
    assert scores_of(first_references(bench))["bleu4"][2] == pytest.approx([1] * 3)


@pytest.mark.parametrize("nothing", ["", ".", "nan", "NA"])
def test_only_empty_captions_are_refused_by_every_route(bench, scores_of, nothing):
    truth = first_references(bench)
    empty = dict.fromkeys(truth, nothing)
    for scoring in (
        lambda: cicbench.score(truth, empty),
        lambda: cicbench.score_task(bench[0], empty, "test"),
        lambda: scores_of(empty),
    ):
        with refused("only empty captions"):
            scoring()
