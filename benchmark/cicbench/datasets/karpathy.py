"""The splits of Karpathy and Fei-Fei (2015): a dataset_*.json, or COCO's two lists."""

from collections.abc import Callable
from importlib.resources.abc import Traversable

from cicbench.captions.cleaning import clean_caption
from cicbench.captions.ids import plain_id
from cicbench.captions.reader import read_captions
from cicbench.datasets.corpus import Corpus, read_id_lists
from cicbench.datasets.sources import Sources

_NAME = "Karpathy's splits"


def read_karpathy(sources: Sources, dataset: str | None) -> Corpus:
    """Read the file of one dataset, or the only one there. COCO's lists name no training image."""
    if dataset == "coco" and (test := sources.find("coco_test.txt")):
        return read_id_lists({"val": sources.require("coco_val.txt", _NAME), "test": test})
    wanted = f"{_NAME} (coco_val.txt and coco_test.txt also do)" if dataset == "coco" else _NAME
    return read_karpathy_json(sources.require(f"dataset_{dataset or '*'}.json", wanted), plain_id)


def read_karpathy_json(path: Traversable, id_of: Callable[[str], str]) -> Corpus:
    """`id_of` turns an id or a file name, as it is written there, into the image's id."""
    corpus = Corpus(str(path), caption_files=[str(path)])
    table = read_captions(path, required=["image", "file", "split"])
    for row in table.rows:
        place = table.place(row)
        image = corpus.add_listed(id_of(table.image_id(row)), row.file, row.split, place)
        # RSICD's published fingerprint has three captions that are only a full stop.
        image.captions = list(filter(None, (clean_caption(text, place) for text in row.captions)))
    return corpus
