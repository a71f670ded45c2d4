"""Tasks from the words of the captions, against the rule written out."""

import json
import random

import pytest

import cicbench
from helpers import PETS, pets, refused, write

WORDS = {"cats": ["cat", "kitten"], "dogs": ["Dog"], "birds": ["bird", "owl"]}


def recipe(words=WORDS, keys="", dataset="table"):
    tasks = "".join(f"[[tasks]]\nname = '{t}'\nwords = {json.dumps(w)}\n" for t, w in words.items())
    return f'dataset = "{dataset}"\nmin_count = 1\n{keys}\n{tasks}'


@pytest.mark.parametrize("rule", ["disjoint", "incremental"])
@pytest.mark.parametrize("least", [1, 2])
def test_the_rule(tmp_path, rule, least):
    draw = random.Random(least)
    known = ["Cat", "kitten", "dog", "bird", "owl", "cats", "hotdog", "a", "the", "red", "on", "it"]
    images = {f"{n}.jpg": [draw.choices(known, k=2) for _ in range(3)] for n in range(400)}
    rows = [[key, " ".join(words) + "."] for key, own in images.items() for words in own]
    bench = pets(
        tmp_path, [PETS[0][:2], *rows], recipe(keys=f"rule = '{rule}'\nmin_mentions = {least}")
    )

    def has(key, task):
        wanted = {word.lower() for word in WORDS[task]}
        return sum(any(w.lower() in wanted for w in words) for words in images[key]) >= least

    names = list(WORDS)
    for at, name in enumerate(names):
        barred = names[at + 1 :] + (names[:at] if rule == "disjoint" else [])
        expected = {k for k in images if has(k, name) and not any(has(k, task) for task in barred)}
        assert set(bench[name].images()["image_id"]) == expected


def test_words_beside_a_task_of_labels(tmp_path):
    mixed = recipe({"runs": ["runs"]}, "min_mentions = 1") + "[[tasks]]\nname = 'cats'"
    bench = pets(tmp_path, recipe=mixed)
    assert [len(task.images()) for task in bench] == [2, 4]
    assert bench["runs"].images()["image_id"].tolist() == ["5.jpg", "7.jpg"]


def test_words_in_another_language(tmp_path):
    texts = {"cats": "一只猫在睡觉", "dogs": "一只狗在跑"}
    rows = [PETS[0], *([image, texts[label], "", split] for image, _, label, split in PETS[1:])]
    chinese = recipe({"cats": ["猫"], "dogs": ["狗"]}, "min_mentions = 1\nlanguage = 'zh'")
    assert pets(tmp_path, rows, chinese).membership == pets(tmp_path).membership


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (recipe({"dogs": ["dgos"]}), "no caption has the word 'dgos'. Did you mean 'dogs'"),
        (recipe({"dogs": ["wet dog"]}), "'wet dog' is 2 tokens"),
        (recipe({"cats": ["cat"], "dogs": ["Cat"]}), "'cat' is in both cats and dogs"),
        (recipe({"dogs": ["dog"]}), "Lower `min_mentions`"),
        (recipe({"dogs": ["dog"]}) + "categories = ['dogs']", "both categories and `words`"),
    ],
)
def test_mistakes(tmp_path, text, phrase):
    with refused(phrase):
        pets(tmp_path, recipe=text)


@pytest.mark.parametrize(
    ("dataset", "files", "words"),
    [
        ("coco", "coco-sample/annotations/captions_*.json", ["man", "table"]),
        ("flickr30k", "flickr30k", ["dog", "guitar"]),
        ("karpathy", "rsicd/dataset_rsicd.json", ["river", "airport"]),
        ("rsicd", "rsicd/dataset_rsicd.json", ["river", "airport"]),
    ],
)
def test_every_reader_needs_only_its_captions(data, tmp_path, dataset, files, words):
    text = recipe({word: [word] for word in words}, dataset=dataset)
    bench = cicbench.build_benchmark(write(tmp_path / "own.toml", text), sorted(data.glob(files)))
    for task in bench:
        captions = task.captions().groupby("image_id")["tokens"]
        for word in words:
            mentions = captions.agg(lambda own, word=word: sum(word in list(each) for each in own))
            assert set(mentions >= 2) == {word == task.name}


def test_flickr8k_topics_from_kaggles_table(real, data):
    lists = sorted((data / "flickr8k").glob("Flickr_8k.*Images.txt"))
    bench = cicbench.build_benchmark("flickr8k-topics", [*lists, data / "flickr8k-kaggle"])
    assert bench.status == "the published split"
    assert [len(task.vocabulary) for task in bench] == [1327, 839, 675, 512, 435, 950, 668, 568]
