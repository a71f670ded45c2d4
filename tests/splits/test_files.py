import json
import shutil

import pandas as pd
import pytest
from pycocotools.coco import COCO

import cicbench
from cicbench.captions import cleaning
from cicbench.splits.card import write_card
from cicbench.splits.describe import TextDescription
from cicbench.splits.recipe import built_in_recipes
from cicbench.text import standard
from helpers import (
    PETS,
    PETS_RECIPE,
    ROOT,
    cli,
    coco_oracle,
    first_references,
    pets,
    refused,
    write,
)


def test_pandas_alone_reads_a_bench(tmp_path):
    pets(tmp_path, out=tmp_path / "bench")
    images, captions, vocabulary = (
        pd.read_parquet(tmp_path / f"bench/{name}.parquet")
        for name in ("images", "captions", "vocabulary")
    )
    assert list(images) == ["task", "split", "image_id", "file_name"]
    assert list(captions) == ["task", "split", "image_id", "caption_index", "text", "tokens"]
    assert list(captions["tokens"][0]) == ["a", "cat", "sits", "on", "a", "red", "mat"]
    assert vocabulary.iloc[3:5].to_numpy().tolist() == [
        ["cats", "<unk>", 3, 0],
        ["cats", "a", 4, 3],
    ]
    assert json.loads((tmp_path / "bench/benchmark.json").read_text())["tasks"] == ["cats", "dogs"]


def test_a_bench_loads_as_it_was_built(tmp_path):
    built = pets(tmp_path, out=tmp_path / "bench")
    loaded = cicbench.load_benchmark(tmp_path / "bench")
    pd.testing.assert_frame_equal(loaded.captions(), built.captions())
    assert (loaded.recipe, loaded.funnel) == (built.recipe, built.funnel)
    assert loaded["dogs"].captions("train")["tokens"][0] == [
        "a",
        "dog",
        "runs",
        "on",
        "the",
        "grass",
    ]
    with refused("Did you mean 'dogs'"):
        loaded["dog"]
    with refused("split 'valid'", "Did you mean 'val'"):
        loaded.images("valid")


def test_a_changed_damaged_or_newer_bench_is_refused(world, tmp_path):
    folder = shutil.copytree(world / "bench", tmp_path / "bench")
    pd.read_parquet(folder / "captions.parquet")[1:].to_parquet(folder / "captions.parquet")
    with refused("changed after it was built"):
        cicbench.load_benchmark(folder)
    write(folder / "captions.parquet", b"PAR1")
    with refused("captions.parquet is missing or damaged"):
        cicbench.load_benchmark(folder)
    write(folder / "benchmark.json", {"format": 2})
    with refused("format 2", "Upgrade"):
        cicbench.load_benchmark(folder)


def test_pycocotools_loads_the_coco_export(world, bench, tmp_path):
    cli("export", world / "bench", "--format", "coco", "--out", tmp_path / "coco")
    assert len(list((tmp_path / "coco").glob("*.json"))) == 9
    task = bench["blocky"]
    for coco in (COCO(tmp_path / "coco/captions_blocky_test.json"), task.coco("test")):
        assert sorted(coco.getImgIds()) == sorted(map(int, task.images("test")["image_id"]))
        image_id = coco.getImgIds()[0]
        texts = [record["caption"] for record in coco.imgToAnns[image_id]]
        assert texts == task.captions("test").query(f"image_id == '{image_id}'")["text"].tolist()
        assert coco.loadRes([{"image_id": image_id, "caption": "a bar"}]).getImgIds() == [image_id]


def test_the_nlg_eval_export_scores_as_the_task_does(world, bench, tmp_path):
    cli("export", world / "bench", "--format", "nlg-eval", "--out", tmp_path / "out")
    folder = tmp_path / "out/round/test"
    captions = {key: text.lower()[:-9] for key, text in first_references(bench).items()}
    ids = (folder / "ids.txt").read_text().split()
    exported = cicbench.score(
        sorted(folder.glob("ref*")), [captions[i] for i in ids], tokenizer="none"
    )
    direct = cicbench.score_task(bench["round"], captions, "test")
    assert exported | {"signature": ""} == direct | {"signature": ""}


def test_uneven_references_are_repeated(tmp_path):
    pets(tmp_path, [*PETS, ["3.jpg", "Z", "cats", "test"]], out=tmp_path / "bench")
    cli("export", tmp_path / "bench", "--format", "nlg-eval", "--out", tmp_path / "out")
    assert (tmp_path / "out/cats/test/ref2.txt").read_text() == "z\na small cat plays with a ball\n"


def test_description_worked_by_hand(tmp_path):
    texts = {"one": "a b c", "two": "a d", "three": "a b b e"}
    rows = [[f"{task}1", text, task, "train"] for task, text in texts.items()]
    rows += [[f"{task}2", "a z z z", task, "test"] for task in texts]
    recipe = "dataset = 'table'\nmin_count = 1\n" + "".join(
        f"[[tasks]]\nname='{t}'\n" for t in texts
    )
    description = TextDescription(pets(tmp_path, [PETS[0], *rows], recipe))
    _, turnover, frequent, lengths, unseen = (table.rows for table in description.tables())
    assert description.overlap[0] == pytest.approx([1, 1 / 3, 2 / 3])
    assert turnover[1:] == [["two", 1, 1, 2, 0, ""], ["three", 1, 1, 1, 1, "b"]]
    assert frequent[2] == ["three", "b a e", "e"]
    assert lengths[0] == ["one", "3.0", 3, "4.0", 4]
    assert unseen[0] == ["one", 1, "75.0%", "75.0%", "z"]


def test_a_card_keeps_text_as_text(tmp_path):
    pets(tmp_path, recipe='description = "<script> a|b $x^$"\n' + PETS_RECIPE, out=tmp_path / "b")
    cli("describe", tmp_path / "b", "--out", tmp_path / "card")
    assert r"\<script\> a\|b \$x^\$" in (tmp_path / "card/README.md").read_text()
    plots = {path.stem for path in (tmp_path / "card").glob("*.png")}
    assert plots == {"funnel", "lengths", "overlap"}


@pytest.mark.parametrize("recipe", built_in_recipes())
def test_the_committed_cards_are_current(real, recipe, tmp_path):
    bench = real(recipe)
    write_card(bench, None if "coco" in recipe else TextDescription(bench), tmp_path / "card")
    committed = (ROOT / "splits" / recipe / "README.md").read_text("utf-8")
    assert (tmp_path / "card/README.md").read_text("utf-8") == committed


@pytest.mark.parametrize("caption", ["a dog🐶 runs", "<start> a dog runs <end>"])
def test_references_of_an_older_bench_are_tokenized_again(tmp_path, capsys, monkeypatch, caption):
    rows = [*PETS, ["9.jpg", caption, "dogs", "test"]]
    new = pets(tmp_path, rows)
    with monkeypatch.context() as patch:
        today = standard.tokenize
        patch.setattr(standard, "tokenize", lambda text: [text] if "🐶" in text else today(text))
        patch.setattr(cleaning, "_answer", lambda text, place: text)
        built = pets(tmp_path, rows, out=tmp_path / "old")
    old = cicbench.load_benchmark(tmp_path / "old")
    assert old.fingerprint == built.fingerprint != new.fingerprint
    assert old["dogs"].references("test")["9.jpg"] == [["a", "dog", "runs"]]
    captions = dict.fromkeys(old["dogs"].image_ids("test"), "a dog runs")
    then, now = (cicbench.score_task(each["dogs"], captions, "test") for each in (old, new))
    assert then | {"signature": ""} == now | {"signature": ""}
    assert (old.retokenized, old.as_stored().retokenized, new.retokenized) == (True, False, False)
    assert old.as_stored()["dogs"].references("test")["9.jpg"] == [caption.split()]
    assert old["dogs"].captions("test")["tokens"].iloc[-1] == caption.split()
    assert capsys.readouterr().err == ""


def test_a_changed_manifest_is_refused(world, tmp_path):
    path = shutil.copytree(world / "bench", tmp_path / "bench") / "benchmark.json"
    stored = json.loads(path.read_text())
    changes = {"tasks": stored["tasks"][::-1], "recipe": stored["recipe"] | {"text": "paper"}}
    for key, value in changes.items():
        write(path, stored | {key: value})
        with refused("changed after it was built"):
            cicbench.load_benchmark(path.parent)


def test_repeating_references_for_nlg_eval_changes_no_score(tmp_path):
    extra = [["3.jpg", text, "cats", "test"] for text in ("A cat sits", "The blue cat on a chair")]
    rows = [*PETS, *extra, ["4.jpg", "A cat with a red ball", "cats", "test"]]
    bench = pets(tmp_path, rows, out=tmp_path / "bench")
    cli("export", tmp_path / "bench", "--format", "nlg-eval", "--out", tmp_path / "out")
    files = sorted((tmp_path / "out/cats/test").glob("ref*"))
    exported = zip(*(map(str.split, path.read_text().splitlines()) for path in files), strict=True)
    captions = [["a", "cat", "sits", "on", "a", "mat"], ["a", "cat", "with", "a", "ball"]]
    whole = bench["cats"].references("test").values()
    assert coco_oracle(exported, captions) == pytest.approx(coco_oracle(whole, captions))

    uneven = [[f"{n}.jpg", f"Cat {k}", "cats", "test"] for n in (23, 29) for k in range(n)]
    pets(tmp_path, [*PETS, *uneven], out=tmp_path / "uneven")
    done = cli("export", tmp_path / "uneven", "--format", "nlg-eval", "--out", tmp_path / "no")
    assert done.exit_code and "--format coco" in done.stderr
