import random

import pytest

import cicbench
from cicbench.datasets.flickr30k import parse_sentences
from helpers import SAVED_FORMS, refused, write, zipped

RECIPE = """
dataset = "{}"
rule = "incremental"
min_count = 1
tasks = [{{name = "scene"}}, {{name = "animals"}}]
"""
SPLITS = {"train": [1, 2], "val": [3, 4], "test": [5, 6]}


@pytest.fixture
def entities(tmp_path):
    for split, ids in SPLITS.items():
        write(tmp_path / f"entities/{split}.txt", "".join(f"{i}\n" for i in ids))
        for i in ids:
            subject = "[/EN#2/animals A dog]" if i % 2 else "[/EN#2/people A man]"
            text = f"{subject} in [/EN#3/scene a park] .\nNo markup here .\n"
            write(tmp_path / f"entities/Sentences/{i}.txt", text)
    return tmp_path / "entities"


@pytest.fixture
def flickr8k(tmp_path):
    lines = [
        f"{i}_ab.jpg#{n}\tCaption {n} of a café piñata .\n" for i in range(1, 7) for n in (0, 1)
    ]
    write(tmp_path / "8k/Flickr8k.token.txt", "".join([*lines, "9_ab.jpg.1#0\tIn no split .\n"]))
    for split, ids in SPLITS.items():
        name = f"8k/Flickr_8k.{split.replace('val', 'dev')}Images.txt"
        write(tmp_path / name, "".join(f"{i}_ab.jpg\n" for i in ids))
    return tmp_path / "8k"


@pytest.fixture
def build(tmp_path):
    def run(dataset, *sources):
        return cicbench.build_benchmark(write(tmp_path / "r.toml", RECIPE.format(dataset)), sources)

    return run


def test_markup():
    text = "[/EN#5/bodyparts/people Her face] , [/EN#0/notvisual it] seems .\r\nNone here .\n"
    assert parse_sentences(text, "f") == (
        ["Her face , it seems .", "None here ."],
        {"bodyparts", "people", "notvisual"},
    )


@pytest.mark.parametrize(
    "line", ["[/EN#1/people A man runs", "[/EN#1/people A [/EN#2/x b] c", "[/EN#"]
)
def test_markup_that_is_not_closed(line):
    with refused("7.txt, line 2", "not closed"):
        parse_sentences(f"Fine .\n{line}\n[/EN#2/scene A park] .\n", "7.txt")


def test_entities_as_downloaded_or_unpacked(build, entities, tmp_path):
    clean = build("flickr30k", entities)
    assert clean["animals"].images()["image_id"].tolist() == ["1", "3", "5"]
    assert clean["scene"].captions("test")["text"].tolist() == [
        "A man in a park .",
        "No markup here .",
    ]
    for stray in ("._1.txt", ".DS_Store", "Thumbs.db", "__MACOSX/1.txt"):
        write(entities / "Sentences" / stray, b"\0\xff")
    download = tmp_path / "download"
    for split in SPLITS:
        write(download / f"{split}.txt", (entities / f"{split}.txt").read_bytes())
    zipped(entities / "Sentences", download / "annotations.zip", "Sentences/")
    repository = zipped(download, tmp_path / "master.zip", "flickr30k_entities-master/")
    for source in (entities, download, repository):
        assert build("flickr30k", source).fingerprint == clean.fingerprint


def test_a_listed_image_with_no_sentences(build, entities):
    (entities / "Sentences/5.txt").unlink()
    with refused("test.txt", "1 image with no caption", ": 5."):
        build("flickr30k", entities)


def test_flickr8k_takes_its_types_from_entities(build, entities, flickr8k, capsys):
    bench = build("flickr8k", flickr8k, entities)
    assert bench["animals"].images("test").iloc[0].tolist() == [
        "animals",
        "test",
        "5_ab",
        "5_ab.jpg",
    ]
    assert "1 captioned image in no split: 9_ab.jpg.1" in capsys.readouterr().err
    assert build("flickr8k", entities, flickr8k).fingerprint == bench.fingerprint
    with refused("Cannot find Flickr30k Entities", flickr8k):
        build("flickr8k", flickr8k)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_flickr8k_saved_another_way_and_shuffled(build, entities, flickr8k, form):
    clean = build("flickr8k", flickr8k, entities)
    for path in flickr8k.iterdir():
        lines = path.read_text("utf-8").splitlines(keepends=True)
        random.Random(0).shuffle(lines)
        write(path, SAVED_FORMS[form]("".join(lines) + "\n"))
    assert build("flickr8k", flickr8k, entities).captions().equals(clean.captions())


@pytest.mark.parametrize(
    ("line", "phrases"),
    [("1_ab.png#0\tA twin .", ["1_ab.jpg", "1_ab.png", "become one"]), ("no number", ["line 14"])],
)
def test_a_wrong_line_in_the_token_file(build, entities, flickr8k, line, phrases):
    path = flickr8k / "Flickr8k.token.txt"
    write(path, path.read_text("utf-8") + line)
    with refused(path, *phrases):
        build("flickr8k", flickr8k, entities)


def test_karpathys_json_as_a_dataset(tmp_path):
    images = [
        {"imgid": row, "filename": f"{90 + row}.jpg", "split": split}
        | {"sentences": [{"raw": "A dog's ball.", "tokens": ["wrong"]}]}
        for row, split in enumerate(["train", "restval", "val", "test"])
    ]
    source = write(tmp_path / "dataset_flickr30k.json", {"images": images})
    recipe = write(
        tmp_path / "k.toml", 'dataset="karpathy"\ntasks=[{name="all", every_image=true}]'
    )
    train = cicbench.build_benchmark(recipe, source).captions("train")
    assert train["image_id"].tolist() == ["90", "91"]
    assert train["tokens"][0] == ["a", "dog", "'s", "ball"]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_entities_lists_saved_another_way(build, entities, form):
    clean = build("flickr30k", entities)
    for path in entities.glob("*.txt"):
        write(path, SAVED_FORMS[form](path.read_text()))
    assert build("flickr30k", entities).fingerprint == clean.fingerprint
