"""A user's own tables: of captions, of labels, or of tasks and splits."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import chain, repeat

from cicbench.captions.cleaning import clean_references
from cicbench.captions.columns import Keys
from cicbench.captions.reader import CaptionRow, CaptionTable
from cicbench.datasets.corpus import UNDIVIDED, Corpus, plain_label, split_named
from cicbench.datasets.folders import read_sidecars
from cicbench.datasets.sources import Sources
from cicbench.datasets.table_search import find_tables
from cicbench.errors import CicbenchError, some
from cicbench.files import WrongFileError


def read_caption_table(sources: Sources, keys: Keys) -> Corpus:
    """Read a table of captions or, where there is none, a text file beside each image."""
    wanted = "a caption table, or a .txt file beside each image"
    try:
        return corpus_of(find_tables(sources, keys, ["image", "caption"], wanted))
    except WrongFileError:
        if corpus := read_sidecars(sources):
            return corpus
        raise


def corpus_of(tables: list[CaptionTable]) -> Corpus:
    """Build a corpus. This empties the tables, so that no row is in memory twice."""
    files = [table.origin for table in tables]
    corpus = Corpus(some(files), caption_files=files)
    numbers = defaultdict[str, list[int]](list)
    for table in tables:
        table.rows.reverse()
        while table.rows:
            row = table.rows.pop()
            image_id, place = _add_image(corpus, table, row), table.place(row)
            image = corpus.images[image_id]
            filled = clean_references(row.captions, image.file_name, place)
            image.captions += filled
            if "number" in table.columns:
                numbers[image_id] += [_number(row, place)] * len(filled)
    # Without numbers, captions go by their text, so that sorting the table changes nothing.
    for image_id, image in corpus.images.items():
        order = chain(numbers.get(image_id, ()), repeat(0))
        image.captions = [text for _, text in sorted(zip(order, image.captions, strict=False))]
    corpus.check_ids()
    return corpus


def _add_image(corpus: Corpus, table: CaptionTable, row: CaptionRow) -> str:
    """Add a row's image with its split and labels, and return its id."""
    image_id, place = table.image_id(row), table.place(row)
    split = row.split or UNDIVIDED  # a file's name may have given it
    for heading in table.columns.get("split", ()):
        split = split_named(row.split, f"{place}, column {heading}")
    corpus.label(corpus.add(image_id, row.file or image_id, split, place), _labels(row.label))
    return image_id


@lru_cache(maxsize=2**12)
def _labels(cell: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, re.split(r"[,;|]", plain_label(cell)))))


def _number(row: CaptionRow, place: str) -> int:
    if not re.fullmatch(r"[0-9]{0,9}", row.number):
        raise CicbenchError(f"{place}: the caption's number is '{row.number}', not a whole number.")
    return int(row.number or 0)


def take_label_table(corpus: Corpus, sources: Sources, keys: Keys) -> None:
    """Join a second table's labels, and its splits if it has any, to the images by their ids."""
    try:
        tables = find_tables(sources, keys, ["image", "label"], "labels", corpus.caption_files)
    except WrongFileError:
        return
    listed = Corpus(some(table.origin for table in tables))
    for table in tables:
        for row in table.rows:
            _add_image(listed, table, row)
    if not (matched := {key: listed.images[name] for key, name in corpus.match(listed).items()}):
        raise CicbenchError(
            f"{listed.origin} labels {some(listed.images, 2)}, and no image of {corpus.origin}, "
            f"which has {some(corpus.images, 2)}. Write the ids alike in both."
        )
    corpus.take_labels({key: image.labels for key, image in matched.items()})
    if all(twin.split == UNDIVIDED for twin in matched.values()):
        return
    for key, image in corpus.images.items():
        split = matched[key].split if key in matched else None
        if image.split == UNDIVIDED:
            image.split = split
        elif split not in (None, image.split):
            raise CicbenchError(
                f"The image {key} is in {image.split} in {corpus.origin}, and in {split} in "
                f"{listed.origin}. Keep it in one."
            )


def take_split_table(corpus: Corpus, sources: Sources, keys: Keys) -> None:
    """Take each image's split from a table, and make its task there its only label."""
    tables = find_tables(sources, keys, ["image", "task", "split"], "a split table")
    listed = Corpus(some(table.origin for table in tables))
    for table in tables:
        for row in table.rows:
            image_id, place = table.image_id(row), table.place(row)
            if not row.task:
                raise CicbenchError(f"{place}: the task is missing. Give it on every row.")
            image = listed.add_listed(image_id, image_id, row.split, place)
            listed.label(image, [plain_label(row.task)])
            if len(image.labels) > 1:
                raise CicbenchError(
                    f"{place}: image {image_id} is in the tasks "
                    f"{' and '.join(sorted(image.labels))}. Keep it in one."
                )
    corpus.take_labels({key: image.labels for key, image in corpus.take_splits(listed).items()})
