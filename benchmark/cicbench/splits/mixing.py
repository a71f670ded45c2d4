"""Tasks that a recipe takes from other recipes, which may be of several datasets."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from cicbench.datasets.corpus import Corpus, Image
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, unknown
from cicbench.io.headings import Keys
from cicbench.io.ids import stem
from cicbench.notices import quiet
from cicbench.splits.membership import assign_images, seeded_order
from cicbench.splits.reading import read_corpus
from cicbench.splits.recipe import Recipe, built_in_recipes, load_recipe


def source_recipes(recipe: Recipe, folder: Path) -> dict[str, Recipe]:
    """Load each recipe that a task is `from`. A file's path is relative to `folder`."""
    found = {}
    for task in recipe.tasks:
        place = f"Recipe {recipe.name}, task {task.name}"
        is_file = task.source not in built_in_recipes() and (folder / task.source).suffix
        try:
            source = load_recipe(folder / task.source if is_file else task.source)
        except CicbenchError as error:
            raise CicbenchError(f"{place}: {error}") from error
        if source.is_mixed:
            raise CicbenchError(
                f"{place}: {task.source} takes its own tasks from other recipes. Name one of those."
            )
        if task.name not in source.task_names:
            raise unknown(f"task of {task.source} called", task.name, source.task_names, place)
        found[task.source] = source
    return found


def mixed_corpus(recipe: Recipe, parts: dict[str, Recipe], sources: Sources, keys: Keys) -> Corpus:
    """Give the tasks' images, each labelled with its task and listed in the order of the caps."""
    mixed = Corpus(f"the recipes of {recipe.name}")
    owners: dict[str, set[str]] = defaultdict(set)
    for name, part in parts.items():
        own_keys = keys if part.reads_a_table else Keys()
        corpus = read_corpus(part, _sources_of(part, sources, own_keys), own_keys)
        for image in corpus.images.values():
            owners[stem(image.file_name).lower()].add(part.image_collection)
        members = {each.task: each.image_ids for each in assign_images(part, corpus)}
        for task in (task.name for task in recipe.tasks if task.source == name):
            for split, image_ids in members[task].items():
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
    """A user's tables have no fixed names. Each recipe takes the source that has its tasks."""
    if part.dataset != "table" or len(sources.paths) == 1:
        return sources
    fitting = []
    for path in sources.paths:
        with suppress(CicbenchError), quiet():
            assign_images(part, read_corpus(part, Sources([path]), keys))
            fitting.append(path)
    fitting = [path for path in fitting if path.stem == part.image_collection] or fitting
    if len(fitting) > 1:
        raise CicbenchError(
            f"Both {fitting[0]} and {fitting[1]} have the tasks of {part.name}. Name the one that "
            f"is meant {part.image_collection}{fitting[0].suffix}."
        )
    if not fitting:
        return sources  # reading them all will say what is wrong
    sources.use(fitting[0])
    return Sources(fitting)
