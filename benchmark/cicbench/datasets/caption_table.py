"""A table with one caption a row and, if it likes, labels and splits."""

import re
from collections import defaultdict

from cicbench.datasets.corpus import UNDIVIDED, Corpus, Image, check_distinct
from cicbench.datasets.sources import Sources
from cicbench.datasets.table_search import find_table
from cicbench.errors import CicbenchError, counted, some
from cicbench.io.cleaning import clean_caption
from cicbench.io.ids import without_ending
from cicbench.io.tables import Row
from cicbench.notices import notice


def read_caption_table(sources: Sources) -> Corpus:
    corpus = find_caption_table(sources)
    if corpus is None:
        raise sources.lack("a caption table", "a .csv, .tsv or .txt with image and caption columns")
    return corpus


def find_caption_table(sources: Sources) -> Corpus | None:
    found = find_table(sources, ["image", "caption"])
    return _corpus(found[1], str(found[0])) if found else None


def _corpus(rows: list[Row], origin: str) -> Corpus:
    corpus = Corpus(origin)
    captions = defaultdict(list)
    blank_lines = []
    for line, cells in rows:
        place = f"{origin}, line {line}"
        image = _image(corpus, cells, place)
        labels = re.split(r"[,;|]", cells.get("label", "").lower())
        corpus.label(image, filter(None, map(str.strip, labels)))
        number, text = _numbered_caption(cells, place)
        if text:
            captions[cells["image"]].append((number, text))
        else:
            blank_lines.append(line)
    if blank_lines:
        notice(f"{origin}: no caption in {counted(len(blank_lines), 'line')}: {some(blank_lines)}.")
    # Without numbers, captions go by their text, so that sorting the table changes nothing.
    for image_id, numbered in captions.items():
        corpus.images[image_id].captions = [text for _, text in sorted(numbered)]
    check_distinct(
        ((without_ending(key).lower().lstrip("0"), key) for key in corpus.images), origin
    )
    return corpus


def _image(corpus: Corpus, cells: dict[str, str], place: str) -> Image:
    image_id = cells["image"]
    if not image_id:
        raise CicbenchError(f"{place}: the image is missing. Give it on every row.")
    file_name = cells.get("file") or image_id
    if "split" in cells:
        image = corpus.add_listed(image_id, file_name, cells["split"], place)
        image.position = None  # a table's rows are in no order that a cap should follow
    else:
        image = corpus.images.setdefault(image_id, Image(file_name, UNDIVIDED))
    if image.file_name != file_name:
        raise CicbenchError(
            f"{place}: {image.file_name} and {file_name} both have the id {image_id}."
        )
    return image


def _numbered_caption(cells: dict[str, str], place: str) -> tuple[int, str]:
    number, text = cells.get("number") or "0", cells["caption"]
    if not text and (joined := re.fullmatch(r"([0-9]+)\s+(.+)", number)):
        notice(f"{place}: no separator after the number. Read as caption {joined[1]}.")
        number, text = joined.groups()  # one row of Kaggle's Flickr30k is like this
    if not re.fullmatch(r"[0-9]{1,9}", number):
        raise CicbenchError(f"{place}: the caption's number is '{number}', not a whole number.")
    return int(number), clean_caption(text, place)
