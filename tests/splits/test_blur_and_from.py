"""`blur` and `from` on made-up tables, against their rules written out."""

import hashlib

import pytest
from PIL import Image

import cicbench
from helpers import as_records, first_references, refused, write, write_rows


def table(path, sizes, word="a"):
    """Every table numbers its images from 0, and a caption has a word of its own."""
    rows = [["image", "caption", "label", "split"]]
    for label, size in sizes.items():
        for split in ["train"] * size + ["val"] * 3 + ["test"] * 4:
            rows.append([f"{len(rows)}.png", f"{word} {label} w{len(rows)}", label, split])
    return write_rows(path, rows)


def recipe(path, tasks, keys='dataset = "table"'):
    listed = ", ".join(
        f'{{ name = "{t}" }}' if isinstance(t, str) else f'{{ name = "{t[0]}", from = "{t[1]}" }}'
        for t in tasks
    )
    return write(path, f"min_count = 1\n{keys}\ntasks = [{listed}]\n")


def ids(task, split):
    return set(task.images(split)["image_id"])


def by_digest(image_ids, prefix):
    return sorted(image_ids, key=lambda key: hashlib.sha256(f"{prefix}:{key}".encode()).hexdigest())


@pytest.mark.parametrize(("blur", "seed", "dealt"), [(0.29, 0, [29, 2, 0]), (0.5, 7, [50, 4, 1])])
def test_blur(tmp_path, blur, seed, dealt):
    source = table(tmp_path / "t.csv", {"a": 100, "b": 9, "c": 3})
    keys = f'dataset = "table"\nseed = {seed}'
    sharp = cicbench.build_benchmark(recipe(tmp_path / "sharp.toml", "abc", keys), source)
    blurry = recipe(tmp_path / "blurry.toml", "abc", f"{keys}\nblur = {blur}")
    cicbench.build_benchmark(blurry, source, out=tmp_path / "bench")
    blurry = cicbench.load_benchmark(tmp_path / "bench")
    expected = {task.name: ids(task, "train") for task in sharp}
    for task, count in zip(sharp, dealt, strict=True):
        others = [name for name in "abc" if name != task.name]
        for place, key in enumerate(by_digest(ids(task, "train"), f"blur:{seed}")[:count]):
            expected[task.name].remove(key)
            expected[others[place % 2]].add(key)
    for task in blurry:
        assert ids(task, "train") == expected[task.name]
        assert all(ids(task, split) == ids(sharp[task.name], split) for split in ("val", "test"))
        own_words = {word for word in task.vocabulary if word.startswith("w")}
        assert own_words == {f"w{key.removesuffix('.png')}" for key in expected[task.name]}


@pytest.fixture
def sources(tmp_path):
    recipe(tmp_path / "parts/pets.toml", ["cats", "dogs"])
    recipe(tmp_path / "parts/farm.toml", ["cows", "hens"])
    return [
        table(tmp_path / "one.csv", {"cats": 8, "dogs": 8}, "tame"),
        table(tmp_path / "two.csv", {"cows": 8, "hens": 8}, "farm"),
    ]


MIXED = [("cats", "parts/pets.toml"), ("cows", "parts/farm.toml"), ("dogs", "parts/pets.toml")]


def test_tasks_from_several_datasets(tmp_path, sources):
    path = recipe(tmp_path / "mix.toml", MIXED, "seed = 3\ncaps = { train = 5, val = 2 }")
    cicbench.build_benchmark(path, sources, out=tmp_path / "bench")
    mixed = cicbench.load_benchmark(tmp_path / "bench")
    for name, part in MIXED:
        own = cicbench.build_benchmark(tmp_path / part, sources["farm" in part])
        for split, cap in {"train": 5, "val": 2, "test": 4}.items():
            kept = by_digest(ids(own[name], split), 3)[:cap]
            texts = first_references(own, split)
            found = mixed[name].captions(split)
            assert dict(found[["image_id", "text"]].to_numpy()) == {
                f"{own.name}/{key}": texts[key] for key in kept
            }


def test_images_of_one_name_in_two_datasets_are_not_confused(tmp_path, sources):
    bench = cicbench.build_benchmark(recipe(tmp_path / "mix.toml", MIXED, ""), sources)
    for folder in ("pets", "farm"):
        (tmp_path / folder).mkdir()
        for number in range(1, 31):
            Image.new("RGB", (8, 8), (number, len(folder), ord(folder[0]))).save(
                tmp_path / folder / f"{number}.png"
            )
    images = bench.images()
    paths = cicbench.find_images(images["file_name"], [tmp_path / "farm", tmp_path / "pets"])
    assert paths == [tmp_path / key for key in images["image_id"]]
    write(tmp_path / "entry/after-dogs.json", as_records(first_references(bench)))
    assert cicbench.evaluate(bench, tmp_path / "entry").summary.final["bleu1"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("tasks", "keys", "phrases"),
    [
        ([("cast", "parts/pets.toml")], "", ["task cast", "Did you mean 'cats'"]),
        ([("housing", "rscid")], "", ["'rscid'", "Did you mean 'rsicd'"]),
        ([("animals", "mixed")], "", ["takes its own tasks from other recipes"]),
        ([*MIXED, "hens"], "", ["each task the recipe"]),
        (MIXED, 'dataset = "table"', ["either a `dataset`"]),
        (MIXED, 'splits = "karpathy"', ["their own `splits`"]),
        (["cats"], "", ["either a `dataset`"]),
        (["cats", "dogs"], 'dataset = "table"\nblur = 10', ["blur", "< 1"]),
    ],
)
def test_mistakes(tmp_path, sources, tasks, keys, phrases):
    with refused(*phrases):
        cicbench.build_benchmark(recipe(tmp_path / "mix.toml", tasks, keys), sources)


def test_one_image_in_two_tasks(tmp_path, sources):
    write(
        tmp_path / "parts/all.toml",
        'dataset = "table"\ncollection = "pets"\ntasks = [{ name = "all", every_image = true }]',
    )
    path = recipe(tmp_path / "mix.toml", [MIXED[0], ("all", "parts/all.toml")], "")
    with refused("is in both the tasks cats and all"):
        cicbench.build_benchmark(path, sources[0])
