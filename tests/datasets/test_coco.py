import json
import random
import shutil

import pytest

import cicbench
from helpers import refused, write, write_rows, zipped


@pytest.fixture
def folder(world, tmp_path):
    return shutil.copytree(world / "data/annotations", tmp_path / "coco/annotations")


@pytest.fixture
def build(world, folder):
    def run(*sources, extra=""):
        recipe = write(folder.parents[1] / "r.toml", extra + (world / "recipe.toml").read_text())
        return cicbench.build_benchmark(recipe, sources or [folder])

    return run


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    write(path, content)


def test_a_zip_or_any_unpacking_with_stray_files(build, bench, folder, tmp_path):
    for stray in ("._captions_val2014.json", "__MACOSX/captions_val2014.json", ".DS_Store"):
        write(folder / stray, b"\0\5")
    archive = zipped(folder, folder.parent / "annotations_trainval2014.zip", "annotations/")
    downloads = tmp_path / "für später"
    downloads.mkdir()
    shutil.copy(archive, downloads)
    for source in (archive, downloads, folder, folder.parent):
        assert build(source).fingerprint == bench.fingerprint


def test_no_info_and_records_in_any_order(build, bench, folder):
    def change(content):
        del content["info"]
        for records in content.values():
            random.Random(0).shuffle(records)

    for path in folder.iterdir():
        edit(path, change)
    assert build().captions().equals(bench.captions())


@pytest.mark.parametrize("form", ["{}", "{:012}", "COCO_val2014_{:012}.jpg"])
def test_ids_as_text(build, bench, folder, form):
    def change(content):
        for record in content["annotations"]:
            record["image_id"] = form.format(record["image_id"])

    edit(folder / "captions_val2014.json", change)
    assert build().fingerprint == bench.fingerprint


@pytest.mark.parametrize("space", ["\n", "\r", "\t", "\u2028", "\u00a0", "  "])
def test_odd_spaces(build, bench, folder, space):
    def change(content):
        for record in content["annotations"]:
            record["caption"] = record["caption"].replace(" ", space) + space

    edit(folder / "captions_train2014.json", change)
    assert build().fingerprint == bench.fingerprint


@pytest.mark.parametrize("texts", [["x"], ["same"] * 2, [" ".join(["word"] * 82), *"abcdef"]])
def test_every_caption_is_kept(build, folder, texts):
    def change(content):
        others = [record for record in content["annotations"] if record["image_id"] != 1]
        own = [{"id": -n, "image_id": 1, "caption": text} for n, text in enumerate(texts[::-1])]
        content["annotations"] = own + others

    edit(folder / "captions_train2014.json", change)
    assert build().captions().query("image_id == '1'")["text"].tolist() == texts


def test_cut_off_json(build, folder):
    path = folder / "instances_val2014.json"
    write(path, path.read_bytes()[:500])
    with refused(path, "truncated", "byte 500"):
        build()


def test_a_cut_off_zip(build, folder, tmp_path):
    archive = zipped(folder, tmp_path / "a.zip")
    with refused("a.zip", "download it again"):
        build(write(archive, archive.read_bytes()[:500]))


def test_json_nested_too_deep(build, folder):
    write(folder / "captions_val2014.json", '{"x":' + "[" * 200_000)
    with refused("captions_val2014.json", "limit"):
        build()


def test_a_file_past_the_limit(build, folder, tmp_path, monkeypatch):
    archive = zipped(folder, tmp_path / "a.zip")
    monkeypatch.setattr("cicbench.files.MAX_FILE_BYTES", 20_000)
    for source in (folder, archive):
        with refused("_train2014.json", "the limit is 20,000"):
            build(source)


def test_a_caption_past_the_limit(build, folder):
    edit(
        folder / "captions_val2014.json", lambda c: c["annotations"][0].update(caption="a" * 10001)
    )
    with refused("captions_val2014.json", "limit is 10,000"):
        build()


def test_no_layout_says_what_was_looked_for_and_where(build, folder, tmp_path):
    (folder / "instances_val2014.json").unlink()
    with refused("instances_val2014.json", folder):
        build()
    with refused("does not exist", "nowhere"):
        build(tmp_path / "nowhere")


def test_two_different_files_of_one_name(build, folder):
    write(folder / "old/captions_val2014.json", {"images": [], "annotations": []})
    with refused("different files named captions_val2014.json"):
        build()


def test_karpathys_json_and_lists_agree(build, bench, folder, tmp_path):
    ids = sorted(map(int, bench.images()["image_id"]))
    split = {image_id: ["train", "restval", "val", "test"][image_id % 4] for image_id in ids}
    images = [
        {"imgid": row, "cocoid": i, "filename": f"{i}.png", "filepath": "x", "split": split[i]}
        for row, i in enumerate(ids)
    ]
    as_json = write(tmp_path / "json/dataset_coco.json", {"images": images})
    for name in ("val", "test"):
        lines = [f"COCO_val2014_{i:012}.jpg\n" for i in ids if split[i] == name]
        write(tmp_path / f"lists/coco_{name}.txt", "".join(lines))
    one, other = (
        build(folder, s, extra='splits = "karpathy"\n') for s in (as_json, tmp_path / "lists")
    )
    assert one.fingerprint == other.fingerprint
    assert set(map(int, one.images("train")["image_id"])) == {i for i in ids if i % 4 < 2}


def test_a_split_published_as_lists(bench, folder, tmp_path):
    rows = bench.images()[["image_id", "task", "split"]].to_numpy().tolist()
    header = ["Image ID", "Task", "Split"]
    table = write_rows(
        tmp_path / "lists.csv", [header, *([f"{i:0>12}", *rest] for i, *rest in rows)]
    )
    tasks = "".join(f"[[tasks]]\nname = '{name}'\n" for name in bench.task_names)
    recipe = write(tmp_path / "theirs.toml", "dataset = 'coco'\nsplits = 'table'\n" + tasks)
    assert cicbench.build_benchmark(recipe, [table, folder]).fingerprint == bench.fingerprint
    for extra, phrase in [
        ([rows[0][0], "blocky", "train"], "in the tasks blocky and round"),
        ([rows[0][0], "round", "test"], "in both train and test"),
        (["99999", "round", "test"], "no caption"),
        ([f"0{rows[0][0]}", "round", "test"], "would become one"),
    ]:
        with refused("lists.csv", phrase):
            cicbench.build_benchmark(recipe, [write_rows(table, [header, *rows, extra]), folder])
