"""Seeded random corpora, through a caption table."""

import hashlib
import random
from collections import Counter

import pytest

from helpers import pets

HEADER = ["image", "caption", "label"]
SEEDS = range(8)


def corpus(seed):
    draw = random.Random(seed)
    words = [f"w{number}" for number in range(60)] + ["Zebra", "éclair", "<end>"]
    rows = []
    for image in range(120):
        labels = ";".join(draw.sample("abcx", draw.choice([1, 1, 2])))
        for _ in range(draw.randint(1, 7)):
            rows.append([str(image), " ".join(draw.choices(words, k=draw.randint(1, 6))), labels])
    rule, text = draw.choice(["disjoint", "incremental"]), draw.choice(["standard", "paper"])
    recipe = f'dataset = "table"\nrule = "{rule}"\ntext = "{text}"\nseed = {seed}\nmin_count = 3\n'
    recipe += "caps = {train = 20}\ntasks = [{name = 'a'}, {name = 'b'}, {name = 'c'}]"
    return rows, recipe


@pytest.mark.parametrize("seed", SEEDS)
def test_no_image_is_in_two_tasks_or_splits(tmp_path, seed):
    rows, recipe = corpus(seed)
    bench = pets(tmp_path, [HEADER, *rows], recipe)
    assert bench.images()["image_id"].is_unique
    labels = {image: set(names.split(";")) for image, _, names in rows}
    for task in bench:
        barred = set("abc"[task.index + 1 :] if "incremental" in recipe else "abc") - {task.name}
        allowed = {i for i, have in labels.items() if task.name in have and not barred & have}
        funnel = bench.funnel[task.name]
        assert set(task.images()["image_id"]) <= allowed
        assert len(task.images()) + sum(funnel.dropped_by_cap.values()) == len(allowed)
        assert funnel.matching - funnel.dropped_by_rule == len(allowed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_word_has_one_id_and_new_words_are_appended(tmp_path, seed):
    rows, recipe = corpus(seed)
    known = ["<pad>", "<start>", "<end>", "<unk>"]
    for task in pets(tmp_path, [HEADER, *rows], recipe):
        counts = Counter(word for tokens in task.captions("train")["tokens"] for word in tokens)
        words = {word for word, count in counts.items() if count >= 3} | set(known[:4])
        known += sorted(words - set(known))
        assert task.vocabulary == {word: known.index(word) for word in words}


@pytest.mark.parametrize("seed", SEEDS)
def test_only_training_captions_shape_a_vocabulary(tmp_path, seed):
    rows, recipe = corpus(seed)
    bench = pets(tmp_path, [HEADER, *rows], recipe)
    train = set(bench.images("train")["image_id"])
    changed = [[i, text if i in train else "leak leak leak", labels] for i, text, labels in rows]
    other = pets(tmp_path, [HEADER, *changed], recipe)
    assert [task.vocabulary for task in other] == [task.vocabulary for task in bench]
    assert other.membership == bench.membership
    assert other.fingerprint != bench.fingerprint


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_the_rows_changes_no_digest(tmp_path, seed):
    rows, recipe = corpus(seed)
    bench = pets(tmp_path, [HEADER, *rows], recipe)
    random.Random(seed).shuffle(rows)
    other = pets(tmp_path, [HEADER, *rows], recipe)
    assert (other.membership, other.fingerprint) == (bench.membership, bench.fingerprint)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_new_order_moves_no_image(tmp_path, seed):
    rows, recipe = corpus(seed)
    recipe += "\nblur = 0.3" * (seed % 2)
    bench = pets(tmp_path, [HEADER, *rows], recipe)
    other = pets(tmp_path, [HEADER, *rows], recipe, order=["c", "a", "b"])
    assert other.task_names == ["c", "a", "b"]
    for task in bench:
        assert other[task.name].images().equals(task.images())
    assert (other.membership, other.recipe_digest) == (bench.membership, bench.recipe_digest)
    assert other.fingerprint != bench.fingerprint


@pytest.mark.parametrize("seed", SEEDS)
def test_the_digests_follow_their_documented_rule(tmp_path, seed):
    rows, recipe = corpus(seed)
    bench = pets(tmp_path, [HEADER, *rows], recipe)

    def lines(rows):
        return "".join(f"{line}\n" for line in sorted("\t".join(map(str, row)) for row in rows))

    def digest(text):
        return "1:" + hashlib.sha256(text.encode()).hexdigest()

    membership = digest(lines(bench.images()[["task", "split", "image_id"]].to_numpy()))
    most = 5 if bench.recipe.text == "paper" else 99
    captions = [
        (row.image_id, row.text, " ".join(row.tokens), str(row.caption_index < most).lower())
        for row in bench.captions().itertuples()
    ]
    words = [(task.name, *entry) for task in bench for entry in task.vocabulary.items()]
    head = f"{membership}\na\tb\tc\n{bench.recipe.text}\n"
    assert bench.membership == membership
    assert bench.fingerprint == digest(head + lines(captions) + lines(words))
