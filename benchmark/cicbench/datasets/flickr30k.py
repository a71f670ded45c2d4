"""Flickr30k Entities: captions whose phrases are marked with types."""

import re
from collections.abc import Container
from importlib.resources.abc import Traversable

from cicbench.captions.cleaning import clean_caption
from cicbench.captions.ids import plain_id
from cicbench.datasets.corpus import Corpus, Image, check_distinct, read_id_lists
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError
from cicbench.files import read_bytes, split_lines

_NAME = "Flickr30k Entities"
_PHRASE = re.compile(r"\[/EN#\d+/([\w/]+) ([^\[\]\n]*)\]")


def read_entities(sources: Sources, splits_from_lists: bool) -> Corpus:
    files = _sentence_files(sources)
    corpus = _read(files)
    if splits_from_lists:
        near = next(iter(files.values()))
        splits = ("train", "val", "test")
        lists = {split: sources.require(f"{split}.txt", _NAME, near) for split in splits}
        corpus.take_splits(read_id_lists(lists))
    return corpus


def read_entities_of(sources: Sources, image_ids: Container[str]) -> Corpus:
    """Read only these images, with no splits."""
    return _read({key: path for key, path in _sentence_files(sources).items() if key in image_ids})


def parse_sentences(text: str, origin: object) -> tuple[list[str], set[str]]:
    """Give an image's captions without their markup, and the types of all their phrases."""
    pieces = _PHRASE.split(text)
    types = set("/".join(pieces[1::3]).split("/")) - {""}
    del pieces[1::3]
    captions = []
    for number, line in enumerate(split_lines("".join(pieces)), start=1):
        if "[/" in line or "/EN#" in line:
            raise CicbenchError(
                f"{origin}, line {number}: a phrase's markup is broken or not closed. "
                "It should read [/EN#<chain>/<type> words]."
            )
        if caption := clean_caption(line, origin):
            captions.append(caption)
    return captions, types


def _sentence_files(sources: Sources) -> dict[str, Traversable]:
    paths = sources.search(r"[0-9]+\.txt")
    if not paths:
        raise sources.lack(_NAME, "Sentences/<image id>.txt")
    ids = [plain_id(path.name.removesuffix(".txt")) for path in paths]
    check_distinct(zip(ids, (path.name for path in paths), strict=True), _NAME)
    files: dict[str, Traversable] = {}
    for image_id, path in zip(ids, paths, strict=True):
        first = files.setdefault(image_id, sources.use(path))
        if first is not path and read_bytes(first) != read_bytes(path):
            raise CicbenchError(f"{first} and {path} differ. Give only one of them as a --source.")
    return files


def _read(files: dict[str, Traversable]) -> Corpus:
    corpus = Corpus(_NAME)
    for image_id, path in files.items():
        try:
            text = read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise CicbenchError(f"{path}, byte {error.start}: not UTF-8. Save it so.") from error
        captions, types = parse_sentences(text, path)
        image = corpus.images[image_id] = Image(f"{image_id}.jpg", captions=captions)
        corpus.label(image, types)
    return corpus
