"""The splits of Karpathy and Fei-Fei (2015): a dataset_*.json, or COCO's two lists."""

from importlib.resources.abc import Traversable

import msgspec

from cicbench.datasets.corpus import Corpus
from cicbench.datasets.id_lists import read_id_lists
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, some
from cicbench.io.cleaning import clean_caption
from cicbench.io.ids import plain_id
from cicbench.io.parsing import read_json

_NAME = "Karpathy's splits"


class _Sentence(msgspec.Struct, gc=False):
    raw: str


class _Image(msgspec.Struct):  # `imgid` is left out: it is a row number, not an image id
    filename: str
    split: str
    sentences: list[_Sentence] = []
    cocoid: int | None = None
    filepath: str = ""


class _File(msgspec.Struct):
    images: list[_Image]


def read_karpathy(sources: Sources, dataset: str | None) -> Corpus:
    """Read the file of one dataset, or the only one there. COCO's lists name no training image."""
    if dataset == "coco" and (test := sources.find("coco_test.txt")):
        return read_id_lists({"val": sources.require("coco_val.txt", _NAME), "test": test})
    name = f"dataset_{dataset}.json" if dataset else _only_name(sources)
    path = sources.find(name)
    if path is None:
        lists = ", or coco_val.txt and coco_test.txt," if dataset == "coco" else ""
        raise sources.lack(_NAME, name + lists)
    return _read_json(path)


def _only_name(sources: Sources) -> str:
    names = sorted({path.name for path in sources.search(r"dataset_[^/]*\.json")})
    if len(names) > 1:
        raise CicbenchError(f"Found {some(names)}. Give only the one you mean as a --source.")
    return names[0] if names else "dataset_*.json"


def _read_json(path: Traversable) -> Corpus:
    corpus = Corpus(str(path))
    for row, record in enumerate(read_json(path, _File).images):
        image_id = plain_id(record.filename) if record.cocoid is None else str(record.cocoid)
        file_name = f"{record.filepath}/{record.filename}".lstrip("/")
        image = corpus.add_listed(image_id, file_name, record.split, f"{path}, images[{row}]")
        texts = (clean_caption(sentence.raw, path) for sentence in record.sentences)
        image.captions = list(filter(None, texts))
    return corpus
