"""Submissions and options that would give a wrong number if they were taken as they come."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import cicbench
from helpers import (
    REFERENCE_TRACK,
    ROOT,
    TINY,
    as_records,
    cli,
    first_references,
    of_learned_tasks,
    refused,
    write,
)


@pytest.fixture
def written(bench, tmp_path):
    """Writes an entry that gives each image its first reference."""

    def write_entry(folder="entry", **declared):
        entry = cicbench.SubmissionWriter(bench, tmp_path / folder, **REFERENCE_TRACK | declared)
        for task in bench:
            entry.add(task, of_learned_tasks(first_references(bench), task))
        return entry.path

    return write_entry


def append(folder, line):
    with (folder / "submission.toml").open("a") as file:
        file.write(line + "\n")


@pytest.mark.parametrize(
    "line",
    [
        "pretraining_saw_images = true",
        "old_data = true",
        'role = "bound"',
        'decoding = "beam 5"',
        'images = "blurred"\nnotes = "Two lines."',
        "memory = 20",
        "seed = 3",
    ],
)
@pytest.mark.parametrize("settings", [{"rate": 1}, {"rate": 1, "adam": {"beta": 0.9}}])
def test_a_line_that_falls_under_settings(bench, written, line, settings):
    append(entry := written(settings=settings), line)
    with refused("submission.toml", "under [settings]", line.split()[0]):
        cicbench.check_submission(bench, entry)


@pytest.mark.parametrize("line", ["pretraining_saw_images = true", "from_scratch = false"])
def test_a_line_that_falls_under_a_runs_settings(run, evaluate, tmp_path, line):
    append(copy := shutil.copytree(run, tmp_path / "run"), line)
    with refused("under [settings]", line.split()[0]):
        evaluate(copy)


def test_ordinary_settings_may_share_a_name_with_the_declaration(bench, written):
    settings = {"name": "run 7", "encoder": "vit", "images": "/data", "rate": 1, "seed": 4}
    found = cicbench.evaluate(bench, written(seed=4, settings=settings)).declaration
    assert (found.settings, found.encoder, found.images) == (settings, "eyes", "original")


@pytest.mark.parametrize(
    ("declared", "track"),
    [
        ({"decoding": "GREEDY"}, "reference"),
        ({"decoding": " Greedy "}, "reference"),
        ({"images": "Original"}, "reference"),
        ({"encoder": "NASNet"}, "reference"),
        *(({"encoder": text}, "open") for text in ["n/a", "-", "None", "unknown", "TBD", " "]),
        ({"encoder": "<your encoder>"}, "open"),
        ({"decoding": "n/a"}, "open"),
    ],
)
def test_case_and_placeholders(bench, written, declared, track):
    result = cicbench.evaluate(bench, written(**declared))
    assert (result.track, result.declaration.images) == (track, "original")
    assert f"decoding:{'undeclared' if 'n/a' in declared.get('decoding', '') else 'greedy'}" in (
        result.signature.split("|")
    )


@pytest.mark.usefixtures("without_plots")
def test_an_old_result_is_placed_by_todays_rules_and_verifies(tmp_path):
    stored = ROOT / "tests/stored/format-2"
    path = shutil.copytree(stored / "result", tmp_path / "result") / "result.json"
    record = json.loads(path.read_text())
    record["declaration"]["decoding"] = "GREEDY"
    record["signature"] = record["signature"].replace("greedy", "GREEDY")
    write(path, record | {"track": "open", "track_reason": "the reference track needs more"})
    board = cicbench.build_leaderboard([path.parent], tmp_path / "board", verify=stored / "bench")
    assert board["track"][0].startswith("reference")
    assert cicbench.load_result(path.parent).track == "reference"


def test_numpys_integers_are_seeds_and_settings(bench, written):
    entry = written(seed=np.int64(3), parameters=np.int32(100), settings={"size": np.uint8(8)})
    result = cicbench.evaluate(bench, entry, limit=np.int64(2), beam=np.int64(1))
    assert (result.declaration.seed, result.declaration.settings) == (3, {"size": 8})
    assert type(result.limit) is int


@pytest.mark.parametrize("nothing", ["", " ", "<start> <end>", ".", "nan"])
def test_a_stage_with_only_empty_captions(bench, written, nothing):
    entry = written()
    write(entry / "after-blocky.json", dict.fromkeys(first_references(bench), nothing))
    with refused("after-blocky.json has only empty captions", 'confirmed_stages = ["blocky"]'):
        cicbench.evaluate(bench, entry)
    append(entry, 'confirmed_stages = ["blocky"]')
    assert cicbench.evaluate(bench, entry).scores["bleu1"][1] == pytest.approx([0] * 3)


def test_a_model_that_writes_nothing_is_scored(bench, world, tmp_path):
    write(tmp_path / "entry/after-pointed.pt", "")
    silent = SimpleNamespace(caption=lambda paths, task: [""] * len(paths))
    given = {"model": lambda *_: silent, "images": world / "data"}
    cicbench.evaluate(bench, tmp_path / "entry", tmp_path / "result", **given)
    assert cicbench.evaluate(bench, tmp_path / "result").summary.final["cider"] == 0


def test_features_mean_the_checkpoints(bench, run, result, evaluate, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for stem in ["before", *(f"after-{task.name}" for task in bench)]:
        write(copy / f"{stem}.json", as_records(first_references(bench)))
    again = evaluate(copy)
    assert (again.scores, again.before, again.source) == (
        result.scores,
        result.before,
        "checkpoints",
    )
    with refused("is a RUN", "Give --features"):
        cicbench.evaluate(bench, copy)


@pytest.mark.parametrize(
    "option", ["--beam=3", "--prompt=Hm?", "--no-task-identity", "--split=val"]
)
def test_an_option_that_asks_for_other_captions_is_refused(world, result, tmp_path, option):
    done = cli("evaluate", world / "bench", world / "result", "--out", tmp_path / "new", option)
    assert (done.exit_code, option.partition("=")[0] in done.stderr) == (1, True)


def test_one_model_at_every_stage_needs_a_declaration(bench, result, tmp_path):
    final = dict(result.captions.query("stage == 'pointed'")[["image_id", "text"]].to_numpy())
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", name="copied")
    for task in bench:
        entry.add(task, of_learned_tasks(final, task))
    for command in (cicbench.evaluate, cicbench.check_submission):
        with refused("entry", "final stage's captions", "isolates_parameters = true"):
            command(bench, entry.path)
    append(entry.path, "isolates_parameters = true")
    assert cicbench.evaluate(bench, entry.path).summary.forgetting == 0


def test_harmless_options_are_accepted(world, written, tmp_path):
    for source in ([written()], ["--floor"], [tmp_path / "result"]):
        given = [*source, "--force", "--trust-code", "--batch-size=2", "--out", tmp_path / "result"]
        assert cli("evaluate", world / "bench", *given).exit_code == 0


@pytest.mark.usefixtures("without_plots")
def test_a_cleaned_entry_says_so_when_scored_again_and_verifies(bench, written, tmp_path):
    plain, entry = cicbench.evaluate(bench, written("plain", name="x")), written(name="x")
    texts = of_learned_tasks(first_references(bench), bench[0])
    write(entry / "after-round.json", {key: f"<start> {text} <end>" for key, text in texts.items()})
    result = cicbench.evaluate(bench, entry, tmp_path / "result")
    assert (result.scores, result.signature) == (plain.scores, f"{plain.signature}|text-rules:2")
    assert cicbench.evaluate(bench, tmp_path / "result").signature == result.signature
    assert len(cicbench.build_leaderboard([result], tmp_path / "board", verify=bench)) == 2


def test_the_last_value_of_a_repeated_option_wins(world, written, tmp_path):
    names = ["--name", "first", "--name", "last"]
    cli("evaluate", world / "bench", written(), *names, "--out", tmp_path / "result")
    assert cicbench.load_result(tmp_path / "result").name == "last"


def test_a_photograph_in_train_and_test_is_counted(bench, world, result, tmp_path):
    data = shutil.copytree(world / "data", tmp_path / "data")
    train, test = (bench.images(split)["file_name"] for split in ("train", "test"))
    for index in range(3):
        shutil.copy(data / train[index], data / test[index])
    features = cicbench.extract_features(bench, data, tmp_path / "f", encoder="fixed-filters")
    run = cicbench.train(bench, features, tmp_path / "run", settings=TINY | {"epochs": 1})
    model = SimpleNamespace(caption=lambda paths, task: ["a shape"] * len(paths))
    counts = [
        cicbench.evaluate(bench, run, tmp_path / "result", features=features).repeated_images,
        cicbench.evaluate(bench, tmp_path / "result").repeated_images,
        cicbench.evaluate(bench, run, model=lambda *_: model, images=data).repeated_images,
    ]
    assert (counts, result.repeated_images) == ([3, 3, 3], 0)


@pytest.mark.usefixtures("real_ranking")
@pytest.mark.parametrize(("share", "track"), [(0.4, "reference"), (0.7, "unranked")])
def test_references_in_place_of_captions_are_not_ranked(entered, share, track):
    assert entered("mine", share).track == track
    beside_a_run = entered("copied", share, trained_by_cicbench=True)
    assert (beside_a_run.track == "unranked") == (track == "unranked")


@pytest.mark.parametrize(("parameters", "track"), [(2000, "reference"), (2001, "open")])
def test_a_model_above_the_recipes_size_is_in_the_open_track(world, tmp_path, parameters, track):
    text = (world / "recipe.toml").read_text() + "\n[published]\nmax_parameters = 2000\n"
    order = ["pointed", "round", "blocky"]
    bench = cicbench.build_benchmark(write(tmp_path / "r.toml", text), world / "data", order=order)
    declared = REFERENCE_TRACK | {"parameters": parameters}
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", name="large", **declared)
    for task in bench:
        entry.add(task, of_learned_tasks(first_references(bench), task))
    result = cicbench.evaluate(bench, entry.path)
    assert result.track == track
    assert ("at most 2,000 parameters" in result.track_reason) == (track == "open")


def test_the_size_limit_holds_for_a_result_that_did_not_record_it(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-3/published-result", tmp_path / "ft")
    record = json.loads((folder / "result.json").read_text())
    assert cicbench.load_result(folder).track == "reference"
    record["declaration"]["parameters"] = 2_400_001
    write(folder / "result.json", record)
    assert cicbench.load_result(folder).track == "open"
