"""A user's own tables: of captions, of labels, or of tasks and splits."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import chain, repeat

from cicbench.datasets.corpus import UNDIVIDED, Corpus, Image, check_distinct, plain_label
from cicbench.datasets.sources import Sources
from cicbench.datasets.table_search import TableSearch
from cicbench.errors import CicbenchError, counted, some
from cicbench.io.captions import CaptionRow, CaptionTable
from cicbench.io.cleaning import clean_caption
from cicbench.io.headings import Keys
from cicbench.io.ids import without_ending
from cicbench.notices import notice


def read_caption_table(sources: Sources, keys: Keys | None = None) -> Corpus:
    wanted = "a caption table", "a table or JSON file with image and caption columns"
    return corpus_of(TableSearch(sources, keys).require(*wanted, ["image", "caption"]), keys)


def corpus_of(tables: list[CaptionTable], keys: Keys | None = None) -> Corpus:
    """This empties the tables, so that millions of rows are never in memory twice."""
    (keys or Keys()).check_found([heading for table in tables for heading in table.header])
    corpus = Corpus(some(table.origin for table in tables))
    numbers = defaultdict[str, list[int]](list)
    for table in tables:
        blank = []
        table.rows.reverse()
        while table.rows:
            row = table.rows.pop()
            image_id, place = table.image_id(row), table.place(row)
            image = _image(corpus, image_id, row, "split" in table.columns, place)
            corpus.label(image, _labels(row.label))
            texts = (clean_caption("" if text is None else text, place) for text in row.captions)
            if not (filled := list(filter(None, texts))):
                blank.append(row.place)
            image.captions += filled
            if "number" in table.columns:
                numbers[image_id] += [_number(row, place)] * len(filled)
        if blank:
            many = counted(len(blank), table.unit)
            notice(f"{table.origin}: no caption in {many}: {some(blank)}.")
    # Without numbers, captions go by their text, so that sorting the table changes nothing.
    for image_id, image in corpus.images.items():
        order = chain(numbers.get(image_id, ()), repeat(0))
        image.captions = [text for _, text in sorted(zip(order, image.captions, strict=False))]
    check_distinct(
        ((without_ending(key).lower().lstrip("0"), key) for key in corpus.images), corpus.origin
    )
    return corpus


def _image(corpus: Corpus, image_id: str, row: CaptionRow, has_splits: bool, place: str) -> Image:
    file_name = row.file or image_id
    if row.split or has_splits:
        image = corpus.add_listed(image_id, file_name, row.split, place)
        image.position = None  # a table's rows are in no order that a cap should follow
    else:
        image = corpus.images.setdefault(image_id, Image(file_name, UNDIVIDED))
    if image.file_name != file_name:
        raise CicbenchError(
            f"{place}: {image.file_name} and {file_name} both have the id {image_id}."
        )
    return image


@lru_cache(maxsize=2**12)
def _labels(cell: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, re.split(r"[,;|]", plain_label(cell)))))


def _number(row: CaptionRow, place: str) -> int:
    if not re.fullmatch(r"[0-9]{0,9}", row.number):
        raise CicbenchError(f"{place}: the caption's number is '{row.number}', not a whole number.")
    return int(row.number or 0)


def read_split_table(sources: Sources, keys: Keys) -> Corpus:
    """Each image's one label is its task."""
    wanted = "a split table", "a table with image, task and split columns"
    choices = ["image", "task", "split"], ["image", "label", "split"]
    tables = TableSearch(sources, keys).require(*wanted, *choices)
    corpus = Corpus(some(table.origin for table in tables))
    for table in tables:
        for row in table.rows:
            image_id, place = table.image_id(row), table.place(row)
            if not (task := row.task if "task" in table.columns else row.label):
                raise CicbenchError(f"{place}: the task is missing. Give it on every row.")
            image = corpus.add_listed(image_id, image_id, row.split, place)
            corpus.label(image, [plain_label(task)])
            if len(image.labels) > 1:
                raise CicbenchError(
                    f"{place}: image {image_id} is in the tasks "
                    f"{' and '.join(sorted(image.labels))}. Keep it in one."
                )
    return corpus
