"""Which image is in which task and split."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import cycle
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cicbench.datasets.corpus import HELD_OUT, UNDIVIDED, Corpus, plain_label
from cicbench.errors import CicbenchError, counted, first_clash, nearest, some, unknown
from cicbench.notices import notice
from cicbench.splits.recipe import Recipe, TaskRecipe

SPLITS = ("train", "val", "test")
_DEFAULT_MIN_MENTIONS = 2


class Funnel(msgspec.Struct, omit_defaults=True):
    """How a task's images were narrowed down."""

    matching: int
    """Images that have one of the task's categories."""
    in_no_split: int
    dropped_by_rule: int
    dropped_by_cap: dict[str, int]
    dealt_away: int = 0
    """Training images that `blur` gave to other tasks."""
    dealt_in: int = 0


class Members(NamedTuple):
    image_ids: dict[str, list[str]]
    """By split, sorted."""
    funnel: Funnel


def assign_images(recipe: Recipe, corpus: Corpus) -> dict[str, Members]:
    """Disjoint: an image may have no other task's category. Incremental: no later task's."""
    tasks = recipe.reordered(recipe.assigned_in or recipe.task_names, "assigned_in").tasks
    if has_words := any(task.words for task in tasks):
        _label_by_words(recipe, corpus)
    categories = [_categories(task, recipe, corpus) for task in tasks]
    _check_none_shared("category", recipe, zip(tasks, categories, strict=True))
    members = {}
    for index, task in enumerate(tasks):
        earlier = categories[:index] if recipe.rule == "disjoint" else []
        excluded = set().union(*earlier, *categories[index + 1 :])
        members[task.name] = _members(task, categories[index], excluded, recipe, corpus)
    _check_no_shared_file(corpus)
    if "table" in (recipe.dataset, recipe.splits) and not (has_words or tasks[0].every_image):
        _report_unassigned(corpus, set().union(*categories))
    if recipe.blur and len(members) > 1:
        _blur(list(members.values()), recipe)
    return {name: members[name] for name in recipe.task_names}


def seeded_order(image_ids: Iterable[str], seed: object) -> list[str]:
    """Sort ids by the SHA-256 of `<seed>:<image id>`, which anyone can reproduce."""
    return sorted(image_ids, key=lambda key: hashlib.sha256(f"{seed}:{key}".encode()).digest())


def _blur(members: list[Members], recipe: Recipe) -> None:
    """Move a share of each task's training images to the other tasks, round-robin."""
    orders = [seeded_order(own.image_ids["train"], f"blur:{recipe.seed}") for own in members]
    for own, order in zip(members, orders, strict=True):
        dealt = order[: math.floor(Fraction(str(recipe.blur)) * len(order))]  # 0.29 * 100 < 29
        own.image_ids["train"] = list({*own.image_ids["train"]}.difference(dealt))
        own.funnel.dealt_away = len(dealt)
        for key, other in zip(dealt, cycle(each for each in members if each is not own)):
            other.image_ids["train"].append(key)
            other.funnel.dealt_in += 1
    for own in members:
        own.image_ids["train"].sort()


def _report_unassigned(corpus: Corpus, wanted: set[str]) -> None:
    """In a hand-written table, a label that belongs to no task may be a typo."""
    left_out = [img for img in corpus.images.values() if img.split and not img.labels & wanted]
    if left_out:
        labels = sorted({label for image in left_out for label in image.labels or [""]})
        notice(
            f"Left out {counted(len(left_out), 'image')} with no task's label. "
            f"They have: {some(map(repr, labels))}."
        )


def _check_no_shared_file(corpus: Corpus) -> None:
    """One photograph under two ids could be in both train and test."""
    if clash := first_clash((image.file_name, key) for key, image in corpus.images.items()):
        file_name, one, other = clash
        raise CicbenchError(
            f"{corpus.origin}: {file_name} has the two ids {one} and {other}. "
            "Give each image one id."
        )


def _label_by_words(recipe: Recipe, corpus: Corpus) -> None:
    """Label an image with a task if `min_mentions` of its captions have one of its words."""
    images = list(corpus.images.values())
    texts = [text for image in images for text in image.captions]
    image_of_caption = np.repeat(np.arange(len(images)), [len(image.captions) for image in images])
    by_caption = recipe.protocol.dataset_tokens(texts).kept
    tokens, caption_of_token = by_caption.flatten(), pc.list_parent_indices(by_caption)
    known = set(tokens.unique().to_pylist())
    words = {
        task: [_token(word, known, recipe, task) for word in task.words]
        for task in recipe.tasks
        if task.words
    }
    _check_none_shared("word", recipe, words.items())
    for task, own in words.items():
        mentions = caption_of_token.filter(pc.is_in(tokens, pa.array(own))).unique().to_numpy()
        counts = np.bincount(image_of_caption[mentions])
        for number in np.flatnonzero(counts >= (recipe.min_mentions or _DEFAULT_MIN_MENTIONS)):
            images[number].labels |= {_label_of_words(task)}


def _token(word: str, known: set[str], recipe: Recipe, task: TaskRecipe) -> str:
    place = f"Recipe {recipe.name}, task {task.name}"
    if (plain := plain_label(word)) in known:
        return plain
    tokens = recipe.protocol.tokenize(plain)
    if len(tokens) != 1:
        raise CicbenchError(
            f"{place}: '{word}' is {counted(len(tokens), 'token')} ({some(tokens)}), and each of "
            "`words` must be one. List a single word in its place."
        )
    if tokens[0] not in known:
        hint = nearest(plain, known)
        if not recipe.language and not plain.isascii():
            hint += " If the captions are not in English, give the recipe its `language`."
        raise CicbenchError(f"{place}: no caption has the word '{word}'. {hint}")
    return tokens[0]


def _label_of_words(task: TaskRecipe) -> str:
    return f"Words of {task.name}"  # no dataset's label has a capital


def _categories(task: TaskRecipe, recipe: Recipe, corpus: Corpus) -> set[str]:
    if task.every_image:
        return set()
    if task.words:
        return {_label_of_words(task)}
    place = f"Recipe {recipe.name}, task {task.name}"
    if not corpus.categories:
        raise CicbenchError(
            f"{place}: {corpus.origin} has no labels. Add a label column, give a table of "
            "image and label as another --source, or keep each label's images in a folder of its "
            "name. Or make one task with every_image = true."
        )
    names = set(map(plain_label, task.categories))
    for group in task.supercategories:
        if plain_label(group) not in corpus.supercategories:
            raise unknown("supercategory", group, corpus.supercategories or ["none"], place)
        names |= corpus.supercategories[plain_label(group)]
    if not names:
        names, place = {task.name}, f"{place}, which has no `categories` and so takes its name"
    if wrong := names - corpus.categories:
        raise unknown("category", min(wrong), corpus.categories, place)
    return names


def _check_none_shared(
    kind: str, recipe: Recipe, by_task: Iterable[tuple[TaskRecipe, Iterable[str]]]
) -> None:
    if clash := first_clash((name, task.name) for task, names in by_task for name in sorted(names)):
        name, one, other = clash
        raise CicbenchError(
            f"Recipe {recipe.name}: the {kind} '{name}' is in both {one} and {other}. "
            "Keep it in one."
        )


def _members(
    task: TaskRecipe, wanted: set[str], excluded: set[str], recipe: Recipe, corpus: Corpus
) -> Members:
    images = corpus.images
    matching = [
        key for key, img in images.items() if task.every_image or not wanted.isdisjoint(img.labels)
    ]
    in_a_split = [key for key in matching if images[key].split]
    allowed = [key for key in in_a_split if excluded.isdisjoint(images[key].labels)]
    divided = _divide(allowed, recipe, corpus)
    kept = {split: sorted(divided[split][: getattr(recipe.caps, split)]) for split in SPLITS}

    place = f"Recipe {recipe.name}, task {task.name}"
    widen = "Lower `min_mentions` or add words" if task.words else "Widen the task"
    for split in ("train", "test"):
        if not kept[split]:
            raise CicbenchError(
                f"{place}: no {split} image is left. {len(matching):,} have its categories, and "
                f"the {recipe.rule} rule keeps {len(allowed):,}. {widen}, or add images."
            )
    if uncaptioned := [key for ids in kept.values() for key in ids if not images[key].captions]:
        raise CicbenchError(
            f"{place}: {corpus.origin} has no caption for {counted(len(uncaptioned), 'image')}: "
            f"{some(uncaptioned)}. Add captions, or remove the images."
        )
    funnel = Funnel(
        matching=len(matching),
        in_no_split=len(matching) - len(in_a_split),
        dropped_by_rule=len(in_a_split) - len(allowed),
        dropped_by_cap={split: len(divided[split]) - len(kept[split]) for split in SPLITS},
    )
    return Members(kept, funnel)


def _divide(image_ids: list[str], recipe: Recipe, corpus: Corpus) -> dict[str, list[str]]:
    """Return each split's images, in the order of their list or else in a seeded order."""
    splits: dict[str, list[str]] = defaultdict(list)
    positions = {key: corpus.images[key].position for key in image_ids}
    unlisted = seeded_order((key for key, at in positions.items() if at is None), recipe.seed)
    listed = {key: at for key, at in positions.items() if at is not None}
    for image_id in unlisted + sorted(listed, key=listed.__getitem__):
        splits[str(corpus.images[image_id].split)].append(image_id)

    held_out = splits.pop(HELD_OUT, [])
    splits["test"] += held_out[: len(held_out) // 2]
    splits["val"] += held_out[len(held_out) // 2 :]

    undivided = splits.pop(UNDIVIDED, [])
    test, val = (
        math.ceil(round(len(undivided) * share, 6))  # 30 * 0.1 is just above 3
        for share in (recipe.shares.test, recipe.shares.val)
    )
    splits["test"] += undivided[:test]
    splits["val"] += undivided[test : test + val]
    splits["train"] += undivided[test + val :]
    return splits
