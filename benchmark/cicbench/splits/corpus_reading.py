"""The corpus that a recipe asks for, from one dataset or from the tasks of other recipes."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from cicbench.captions.columns import Keys
from cicbench.captions.ids import plain_id, stem
from cicbench.datasets.coco import read_coco
from cicbench.datasets.corpus import UNDIVIDED, Corpus, Image
from cicbench.datasets.flickr8k import label_from_entities, read_flickr8k
from cicbench.datasets.flickr30k import read_entities
from cicbench.datasets.folders import label_by_folders
from cicbench.datasets.karpathy import read_karpathy
from cicbench.datasets.rsicd import read_rsicd
from cicbench.datasets.sources import Sources
from cicbench.datasets.tables import read_caption_table, take_label_table, take_split_table
from cicbench.errors import CicbenchError, counted, some, unknown
from cicbench.notices import notice, quiet
from cicbench.splits.membership import assign_images, seeded_order
from cicbench.splits.recipe import Recipe, built_in_recipes, load_recipe
from cicbench.text.languages import check_script


def read_corpus(recipe: Recipe, parts: dict[str, Recipe], sources: Sources, keys: Keys) -> Corpus:
    """Read a recipe's corpus. `parts` are the recipes that its tasks are `from`, if any."""
    if parts:
        corpus = _mixed_corpus(recipe, parts, sources, keys)
    else:
        corpus = _corpus_of_dataset(recipe, sources, keys)
    if not recipe.language and recipe.dataset not in ("coco", "flickr30k"):  # those are English
        texts = [text for image in corpus.images.values() for text in image.captions]
        check_script(texts, corpus.origin)
    return corpus


def _corpus_of_dataset(recipe: Recipe, sources: Sources, keys: Keys) -> Corpus:
    corpus = _read_dataset(recipe, sources, keys)
    if recipe.needs_labels and recipe.dataset in ("table", "karpathy"):
        # Labels beside the captions come first, then those in a second table, then the folders.
        if not corpus.categories:
            take_label_table(corpus, sources, keys)
        if not corpus.categories:
            label_by_folders(corpus, sources)
    if recipe.splits == "karpathy":
        _take_karpathy_splits(corpus, recipe, sources)
    elif recipe.splits == "table":
        take_split_table(corpus, sources, keys)
    if sources.headings or recipe.dataset == "table":  # a misspelt key may hide a table
        keys.check_found(sources.headings)
    if _borrows_labels(recipe):
        label_from_entities(corpus, sources)

    if unsplit := sorted(key for key, image in corpus.images.items() if image.split is None):
        notice(f"Left out {counted(len(unsplit), 'captioned image')} in no split: {some(unsplit)}.")
    if any(image.split == UNDIVIDED for image in corpus.images.values()):
        notice(
            f"{corpus.origin} has no splits of its own (no column called split), so the recipe's "
            "seed divides it."
        )
    return corpus


def download_sources(recipe: Recipe) -> list[Path]:
    """Download those of a recipe's annotations that need no login."""
    from cicbench.datasets.download import download  # pooch is slow to import

    needed = {
        "coco": recipe.dataset == "coco",
        "flickr30k": recipe.dataset == "flickr30k" or _borrows_labels(recipe),
        "karpathy": recipe.dataset == "coco" and recipe.splits == "karpathy",
    }
    return [download(name) for name, is_needed in needed.items() if is_needed]


def _read_dataset(recipe: Recipe, sources: Sources, keys: Keys) -> Corpus:
    own_splits = recipe.splits == "dataset"
    match recipe.dataset:
        case "coco":
            return read_coco(sources, recipe.needs_labels)
        case "flickr30k":
            return read_entities(sources, own_splits)
        case "flickr8k":
            return read_flickr8k(sources, own_splits, keys)
        case "rsicd":
            return read_rsicd(sources, recipe.needs_labels)
        case "table":
            return read_caption_table(sources, keys)
        case _:
            return read_karpathy(sources, dataset=None)


def _take_karpathy_splits(corpus: Corpus, recipe: Recipe, sources: Sources) -> None:
    published = recipe.dataset in ("coco", "flickr30k", "flickr8k", "rsicd")
    listed = read_karpathy(sources, recipe.dataset if published else None)
    if recipe.dataset == "coco":
        # Subsets of COCO are common. The membership digest distinguishes them from the whole.
        listed.images = {
            image_id: image
            for written, image in listed.images.items()
            if image.split != "train" and (image_id := plain_id(written)) in corpus.images
        }
    corpus.take_splits(listed, others="train" if recipe.dataset == "coco" else None)


def _borrows_labels(recipe: Recipe) -> bool:
    return recipe.dataset == "flickr8k" and recipe.needs_labels


def source_recipes(recipe: Recipe, folder: Path) -> dict[str, Recipe]:
    """Load each recipe that a task is `from`. A file's path is relative to `folder`."""
    found = {}
    for task in recipe.tasks:
        place = f"Recipe {recipe.name}, task {task.name}"
        is_file = task.source not in built_in_recipes() and (folder / task.source).suffix
        source = load_recipe(folder / task.source if is_file else task.source)
        if source.is_mixed:
            raise CicbenchError(
                f"{place}: {task.source} takes its own tasks from other recipes. Name one of those."
            )
        if task.name not in source.task_names:
            raise unknown(f"task of {task.source} called", task.name, source.task_names, place)
        found[task.source] = source
    return found


def _mixed_corpus(recipe: Recipe, parts: dict[str, Recipe], sources: Sources, keys: Keys) -> Corpus:
    """Collect the tasks' images, labelled by task and in the order in which caps keep them."""
    mixed = Corpus(f"the recipes of {recipe.name}")
    owners: dict[str, set[str]] = defaultdict(set)
    for name, part in parts.items():
        corpus = _corpus_of_dataset(part, _sources_of(part, sources, keys), keys)
        for image in corpus.images.values():
            owners[stem(image.file_name).lower()].add(part.image_collection)
        members = assign_images(part, corpus)
        for task in (task.name for task in recipe.tasks if task.source == name):
            for split, image_ids in members[task].image_ids.items():
                for key in seeded_order(image_ids, recipe.seed):
                    _add(mixed, f"{part.image_collection}/{key}", corpus.images[key], task, split)
    # A file name that two collections share must be found in a folder of its collection's name.
    for key, image in mixed.images.items():
        if len(owners[stem(image.file_name).lower()]) > 1:
            image.file_name = f"{key.partition('/')[0]}/{image.file_name}"
    return mixed


def _add(mixed: Corpus, image_id: str, image: Image, task: str, split: str) -> None:
    if twin := mixed.images.get(image_id):
        raise CicbenchError(
            f"The image {image_id} is in both the tasks {min(twin.labels)} and {task}. Take both "
            "from one recipe or, if these are different images, give each its own `collection`."
        )
    added = mixed.add_listed(image_id, image.file_name, split, mixed.origin)
    added.captions = image.captions
    mixed.label(added, [task])


def _sources_of(part: Recipe, sources: Sources, keys: Keys) -> Sources:
    """Find the source that has a recipe's tasks, since a user's tables have no fixed names."""
    if part.dataset != "table" or len(sources.paths) == 1:
        return sources
    fitting = []
    for path in sources.paths:
        with suppress(CicbenchError), quiet():
            assign_images(part, _corpus_of_dataset(part, Sources([path]), keys))
            fitting.append(path)
    fitting = [path for path in fitting if path.stem == part.image_collection] or fitting
    if len(fitting) > 1:
        raise CicbenchError(
            f"Both {fitting[0]} and {fitting[1]} have the tasks of {part.name}. Name the one that "
            f"is meant {part.image_collection}{fitting[0].suffix}."
        )
    if not fitting:
        return sources  # reading them all will say what is wrong
    sources.use([fitting[0]])
    return Sources(fitting)
