"""RSICD (Lu, Wang, Zheng and Li, 2018): captions in Karpathy's layout, and lists of classes."""

from pathlib import PurePath

from cicbench.captions.ids import stem
from cicbench.datasets.corpus import Corpus, plain_label
from cicbench.datasets.karpathy import read_karpathy_json
from cicbench.datasets.sources import Sources
from cicbench.files import read_text

_CLASS_LISTS = r"txtclasses_rsicd/[^/]+\.txt"


def read_rsicd(sources: Sources, needs_labels: bool) -> Corpus:
    """An image's id is its file name without the ending, so `00001` keeps its zeros."""
    corpus = read_karpathy_json(sources.require("dataset_rsicd.json", "RSICD's captions"), stem)
    lists = sources.search(_CLASS_LISTS)
    if needs_labels and not lists:
        raise sources.lack("RSICD's classes", "txtclasses_rsicd/ (unpack txtclasses_rsicd.rar)")
    for path in lists:
        for image_id in corpus.images.keys() & map(stem, read_text(path).split()):
            corpus.label(corpus.images[image_id], [plain_label(PurePath(path.name).stem)])
    return corpus
