"""The corpus that a recipe asks for, put together from the user's sources."""

from pathlib import Path

from cicbench.datasets.caption_table import read_caption_table
from cicbench.datasets.coco import read_coco
from cicbench.datasets.corpus import UNDIVIDED, Corpus
from cicbench.datasets.entities import read_entities
from cicbench.datasets.flickr8k import label_from_entities, read_flickr8k
from cicbench.datasets.karpathy import read_karpathy
from cicbench.datasets.rsicd import read_rsicd
from cicbench.datasets.sources import Sources
from cicbench.datasets.split_table import read_split_table
from cicbench.errors import counted, some
from cicbench.io.cleaning import report_markers
from cicbench.io.headings import Keys
from cicbench.io.ids import plain_id
from cicbench.notices import notice
from cicbench.splits.recipe import Recipe
from cicbench.text.languages import report_script


def read_corpus(recipe: Recipe, sources: Sources, keys: Keys) -> Corpus:
    corpus = _read_dataset(recipe, sources, keys)
    if recipe.splits == "karpathy":
        _take_karpathy_splits(corpus, recipe, sources)
    elif recipe.splits == "table":
        listed = corpus.take_splits(read_split_table(sources, keys))
        corpus.take_labels({image_id: image.labels for image_id, image in listed.items()})
    if _borrows_labels(recipe):
        label_from_entities(corpus, sources)

    if unsplit := sorted(key for key, image in corpus.images.items() if image.split is None):
        notice(f"Left out {counted(len(unsplit), 'captioned image')} in no split: {some(unsplit)}.")
    if any(image.split == UNDIVIDED for image in corpus.images.values()):
        notice(f"{corpus.origin} has no column called split, so the recipe's seed divides it.")
    if recipe.dataset not in ("coco", "flickr30k"):  # nobody edits the captions of those
        _report_text(corpus, recipe)
    return corpus


def _report_text(corpus: Corpus, recipe: Recipe) -> None:
    images = corpus.images
    report_markers(((key, text) for key in images for text in images[key].captions), corpus.origin)
    if not recipe.language:
        report_script([text for image in images.values() for text in image.captions], corpus.origin)


def download_sources(recipe: Recipe) -> list[Path]:
    """Fetch what can be fetched of the files that a recipe needs."""
    from cicbench.datasets.download import download  # pooch is slow to import

    needed = {
        "coco": recipe.dataset == "coco",
        "flickr30k": recipe.dataset == "flickr30k" or _borrows_labels(recipe),
        "karpathy": recipe.dataset == "coco" and recipe.splits == "karpathy",
    }
    if not any(needed.values()):
        notice(f"Nothing that {recipe.name} needs can be downloaded.")
    return [download(name) for name, is_needed in needed.items() if is_needed]


def _read_dataset(recipe: Recipe, sources: Sources, keys: Keys) -> Corpus:
    own_splits = recipe.splits == "dataset"
    match recipe.dataset:
        case "coco":
            return read_coco(sources)
        case "flickr30k":
            return read_entities(sources, own_splits)
        case "flickr8k":
            return read_flickr8k(sources, own_splits, keys)
        case "rsicd":
            return read_rsicd(sources)
        case "table":
            return read_caption_table(sources, keys)
        case _:
            return read_karpathy(sources, dataset=None)


def _take_karpathy_splits(corpus: Corpus, recipe: Recipe, sources: Sources) -> None:
    published = recipe.dataset in ("coco", "flickr30k", "flickr8k", "rsicd")
    listed = read_karpathy(sources, recipe.dataset if published else None)
    if recipe.dataset == "coco":
        # Cuts of COCO are common, and the membership digest tells them from the whole.
        listed.images = {
            image_id: image
            for written, image in listed.images.items()
            if image.split != "train" and (image_id := plain_id(written)) in corpus.images
        }
    corpus.take_splits(listed, others="train" if recipe.dataset == "coco" else None)


def _borrows_labels(recipe: Recipe) -> bool:
    by_type = recipe.splits != "table" and not recipe.tasks[0].every_image
    return recipe.dataset == "flickr8k" and by_type
