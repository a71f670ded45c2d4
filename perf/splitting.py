"""`split`, against the usual way: pycocotools or a regular expression, and NLTK."""

import csv
import json
import random
import re
import resource
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from measure import compare, isolated, whole_command
from released import against_release

LARGE_TABLE_BYTES, ADDRESS_SPACE = 260 * 2**20, 4 * 10**9
RECIPE = 'dataset = "table"\ntasks = [{ name = "a" }, { name = "b" }, { name = "c" }]\n'


def run(data: Path, scratch: Path) -> None:
    coco, flickr30k, out = data / "coco-fullsize", data / "flickr30k", scratch / "bench"
    compare("split coco", ours, plain_coco, "coco", coco, out, rounds=2)
    compare("split flickr30k", ours, plain_flickr30k, "flickr30k", flickr30k, out)
    for recipe, source in (("coco", coco), ("flickr30k", flickr30k)):
        arguments = [recipe, "--source", source, "--out", scratch / recipe]
        whole_command(f"cicbench split {recipe}", "split", *arguments)
    arguments = ["split", "coco", "--source", coco, "--out", scratch / "coco", "--force"]
    against_release("cicbench split coco", arguments)
    whole_command("cicbench --help", "--help")
    for captions_each in (5, 1):
        isolated(split_large_table, data, scratch, captions_each)


def split_large_table(data: Path, scratch: Path, captions_each: int) -> None:
    """COCO's captions drawn at random, with no more address space than `ulimit -v` would leave."""
    records = json.loads((data / "scoring/captions_val2017.json").read_text())["annotations"]
    texts, draw = [" ".join(record["caption"].split()) for record in records], random.Random(0)
    with (scratch / "large.csv").open("w") as file:
        table, rows = csv.writer(file), 0
        size = table.writerow(["image", "caption", "label"])
        while size < LARGE_TABLE_BYTES:
            image, rows = rows // captions_each, rows + 1
            size += table.writerow([f"{image}.jpg", draw.choice(texts), "abc"[image % 3]])
    (scratch / "large.toml").write_text(RECIPE)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    arguments = ["--source", scratch / "large.csv", "--out", scratch / "large", "--force"]
    name = f"cicbench split, {rows:,} captions, {captions_each} for each image"
    whole_command(name, "split", scratch / "large.toml", *arguments)


def ours(recipe: str, source: Path, out: Path) -> Callable[[], object]:
    from cicbench import build_benchmark

    shutil.rmtree(out, ignore_errors=True)
    return lambda: build_benchmark(recipe, source, out=out)


def task_categories(recipe: str) -> list[tuple[str, ...]]:
    from cicbench.splits.recipe import load_recipe

    return [task.categories for task in load_recipe(recipe).tasks]


def plain_coco(recipe: str, source: Path, out: Path) -> Callable[[], object]:
    from nltk import word_tokenize
    from pycocotools.coco import COCO

    tasks = task_categories(recipe)

    def members(part: str) -> list[set[int]]:
        coco = COCO(source / f"annotations/instances_{part}.json")
        having = [
            {
                i
                for category in coco.getCatIds(catNms=names)
                for i in coco.getImgIds(catIds=category)
            }
            for names in tasks
        ]
        return [own.difference(*(other for other in having if other is not own)) for own in having]

    def work() -> None:
        train, _ = members("train2014"), members("val2014")
        for image_ids in train:
            captions = COCO(source / "annotations/captions_train2014.json")
            counts = Counter[str]()
            for record in captions.loadAnns(captions.getAnnIds(imgIds=list(image_ids))):
                counts.update(word_tokenize(record["caption"].lower(), preserve_line=True))

    return work


def plain_flickr30k(recipe: str, source: Path, out: Path) -> Callable[[], object]:
    from nltk import word_tokenize

    types = [names[0] for names in task_categories(recipe)]

    def parse(path: Path) -> tuple[list[str], set[str]]:
        captions, found = [], set()
        for line in path.read_text(encoding="utf-8").splitlines():
            for phrase_types in re.findall(r"\[/EN#\d+/(\S+)", line):
                found.update(phrase_types.split("/"))
            captions.append(re.sub(r"\[/EN#\S+ |\]", "", line))
        return captions, found

    def work() -> None:
        train = (source / "train.txt").read_text().split()
        for index, own in enumerate(types):
            images = {path.stem: parse(path) for path in (source / "Sentences").iterdir()}
            later = set(types[index + 1 :])
            chosen = [i for i in train if own in images[i][1] and not later & images[i][1]][:5000]
            counts = Counter[str]()
            for caption in (caption for i in chosen for caption in images[i][0]):
                counts.update(word_tokenize(caption.lower(), preserve_line=True))

    return work
