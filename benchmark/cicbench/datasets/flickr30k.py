"""Flickr30k Entities: captions whose phrases are marked with types."""

import re
from collections.abc import Container
from importlib.resources.abc import Traversable

from cicbench.captions.cleaning import clean_caption
from cicbench.captions.ids import plain_id
from cicbench.datasets.corpus import Corpus, Image, read_id_lists
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError
from cicbench.files import decode, read_bytes, split_lines

_NAME = "Flickr30k Entities"
_PHRASE = re.compile(r"\[/EN#\d+/([\w/]+) ([^\[\]\n]*)\]")


def read_entities(
    sources: Sources, splits_from_lists: bool = False, only: Container[str] | None = None
) -> Corpus:
    """Read every image, or those whose ids are in `only`."""
    corpus = Corpus(_NAME)
    for image_id, path in _sentence_files(sources).items():
        if only is None or image_id in only:
            captions, types = parse_sentences(decode(read_bytes(path), path, "utf-8-sig"), path)
            image = corpus.images[image_id] = Image(f"{image_id}.jpg", captions=captions)
            corpus.label(image, types)
    if splits_from_lists:
        lists = {name: sources.require(f"{name}.txt", _NAME) for name in ("train", "val", "test")}
        corpus.take_splits(read_id_lists(lists))
    return corpus


def parse_sentences(text: str, origin: object) -> tuple[list[str], set[str]]:
    """Return an image's captions without their markup, and the types of all their phrases."""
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
    files: dict[str, Traversable] = {}
    for path in paths:
        first = files.setdefault(plain_id(path.name.removesuffix(".txt")), path)
        if first is not path and read_bytes(first) != read_bytes(path):
            raise CicbenchError(f"{first} and {path} differ. Give only one of them as a --source.")
    return files
