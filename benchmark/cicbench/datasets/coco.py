"""COCO's captions and instances files, of 2014 or 2017."""

from importlib.resources.abc import Traversable
from operator import attrgetter

import msgspec

from cicbench.captions.cleaning import clean_caption
from cicbench.captions.ids import plain_id
from cicbench.datasets.corpus import HELD_OUT, Corpus, Image, plain_label
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError
from cicbench.notices import notice
from cicbench.parsing import read_json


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


class _CaptionsFile(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Caption]


class _InstancesFile(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category]


def read_coco(sources: Sources, needs_labels: bool) -> Corpus:
    year = next((y for y in (2014, 2017) if sources.search(f"captions_train{y}.json")), None)
    if year is None:
        raise sources.lack("COCO's annotations", "captions_train2014.json (or 2017)")
    if year == 2017:
        notice("This is COCO 2017, so the result is not the published split, which is of 2014.")

    corpus = Corpus(f"COCO {year}'s annotations")
    for part, split in ((f"train{year}", "train"), (f"val{year}", HELD_OUT)):
        images, instances = _Part(part, split), f"instances_{part}.json"
        captions = sources.require(f"captions_{part}.json", corpus.origin)
        if needs_labels or sources.find(instances):
            _add_objects(sources.require(instances, corpus.origin), images, corpus)
        _add_captions(captions, images)
        if both := images.by_id.keys() & corpus.images.keys():
            raise CicbenchError(f"{captions}: image {min(both)} is also in train{year}.")
        corpus.images |= images.by_id
    return corpus


class _Part:
    """The images of one of COCO's folders."""

    def __init__(self, folder: str, split: str):
        self._folder, self._split = folder, split
        self.by_id: dict[str, Image] = {}
        self._as_written: dict[int | str, Image] = {}

    def add(self, records: list[_Image], path: Traversable) -> None:
        for record in records:
            file_name = f"{self._folder}/{record.file_name}"
            image = self._as_written.get(record.id) or self.by_id.setdefault(
                _id(record.id), Image(file_name, self._split)
            )
            self._as_written[record.id] = image
            if image.file_name != file_name:
                raise CicbenchError(
                    f"{path}: {image.file_name} and {file_name} both have the id {record.id}."
                )

    def get(self, written: int | str, path: Traversable) -> Image:
        image = self._as_written.get(written) or self.by_id.get(_id(written))
        if image is None:
            raise CicbenchError(f"{path}: image {written} has annotations but is not in `images`.")
        return image


def _id(written: int | str) -> str:
    return str(written) if isinstance(written, int) else plain_id(written)


def _add_objects(path: Traversable, images: _Part, corpus: Corpus) -> None:
    file = read_json(path, _InstancesFile)
    images.add(file.images, path)
    names = {category.id: plain_label(category.name) for category in file.categories}
    corpus.categories.update(names.values())
    for category in file.categories:
        group = corpus.supercategories.setdefault(plain_label(category.supercategory), set())
        group.add(names[category.id])
    if unnamed := {record.category_id for record in file.annotations} - names.keys():
        raise CicbenchError(f"{path}: category {min(unnamed)} is used but not in `categories`.")
    for record in file.annotations:
        images.get(record.image_id, path).labels |= {names[record.category_id]}


def _add_captions(path: Traversable, images: _Part) -> None:
    file = read_json(path, _CaptionsFile)
    images.add(file.images, path)
    for record in sorted(file.annotations, key=attrgetter("id")):
        if text := clean_caption(record.caption, path):
            images.get(record.image_id, path).captions.append(text)
