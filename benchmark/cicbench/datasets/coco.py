"""COCO's captions and instances files, of 2014 or 2017."""

from importlib.resources.abc import Traversable
from operator import attrgetter
from typing import Generic, TypeVar

import msgspec

from cicbench.captions.cleaning import clean_caption
from cicbench.captions.ids import plain_id
from cicbench.datasets.corpus import HELD_OUT, Corpus, Image, plain_label
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError
from cicbench.notices import notice
from cicbench.parsing import read_json

_Annotation = TypeVar("_Annotation")


# Only these fields are decoded. Polygons, which are most of each file, are skipped.
class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str


class _Caption(msgspec.Struct, gc=False):
    id: int
    image_id: int | str
    caption: str


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: str = ""


class _File(msgspec.Struct, Generic[_Annotation]):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def read_coco(sources: Sources, needs_labels: bool) -> Corpus:
    year = next((y for y in (2014, 2017) if sources.search(f"captions_train{y}.json")), None)
    if year is None:
        raise sources.lack("COCO's annotations", "captions_train2014.json (or 2017)")
    if year == 2017:
        notice("This is COCO 2017, so the result is not the published split, which is of 2014.")

    corpus = Corpus(f"COCO {year}'s annotations")
    for part, split in ((f"train{year}", "train"), (f"val{year}", HELD_OUT)):
        path = sources.require(f"captions_{part}.json", corpus.origin)
        captions = _read(path, _File[_Caption], corpus, part, split)
        for record in sorted(captions.annotations, key=attrgetter("id")):
            if text := clean_caption(record.caption, path):
                _image(corpus, record.image_id, path).captions.append(text)
        if needs_labels or sources.find(f"instances_{part}.json"):
            path = sources.require(f"instances_{part}.json", corpus.origin)
            _add_labels(_read(path, _File[_Object], corpus, part, split), corpus, path)
    return corpus


def _read(
    path: Traversable, kind: type[_File[_Annotation]], corpus: Corpus, folder: str, split: str
) -> _File[_Annotation]:
    """Read an annotation file, and add its images to the corpus."""
    file = read_json(path, kind)
    for record in file.images:
        corpus.add(_id(record.id), f"{folder}/{record.file_name}", split, path)
    return file


def _image(corpus: Corpus, written: int | str, path: Traversable) -> Image:
    if (image := corpus.images.get(_id(written))) is None:
        raise CicbenchError(f"{path}: image {written} has annotations but is not in `images`.")
    return image


def _id(written: int | str) -> str:
    return str(written) if isinstance(written, int) else plain_id(written)


def _add_labels(file: _File[_Object], corpus: Corpus, path: Traversable) -> None:
    names = {category.id: plain_label(category.name) for category in file.categories}
    corpus.categories.update(names.values())
    for category in file.categories:
        group = corpus.supercategories.setdefault(plain_label(category.supercategory), set())
        group.add(names[category.id])
    if unnamed := {record.category_id for record in file.annotations} - names.keys():
        raise CicbenchError(f"{path}: category {min(unnamed)} is used but not in `categories`.")
    for record in file.annotations:
        _image(corpus, record.image_id, path).labels |= {names[record.category_id]}
