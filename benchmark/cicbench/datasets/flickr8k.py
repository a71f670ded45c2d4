"""Flickr8k: its token file or a caption table, and its three lists."""

from cicbench.captions.columns import Keys
from cicbench.captions.ids import base_name, plain_id, stem
from cicbench.captions.reader import read_captions
from cicbench.datasets.corpus import Corpus, Image, check_distinct, read_id_lists
from cicbench.datasets.flickr30k import read_entities
from cicbench.datasets.sources import Sources
from cicbench.datasets.table_search import find_tables
from cicbench.datasets.tables import corpus_of
from cicbench.errors import CicbenchError, counted, some

_TOKEN_FILE = "Flickr8k.token.txt"
_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


def read_flickr8k(sources: Sources, splits_from_lists: bool, keys: Keys) -> Corpus:
    if token_file := sources.find(_TOKEN_FILE):
        corpus = corpus_of([read_captions(token_file)])
    else:
        corpus = corpus_of(find_tables(sources, keys, ["image", "caption"], _TOKEN_FILE))
    check_distinct(((stem(written), written) for written in corpus.images), corpus.origin)
    corpus.images = {
        stem(written): Image(base_name(image.file_name), captions=image.captions)
        for written, image in corpus.images.items()
    }
    if splits_from_lists:
        lists = {split: sources.require(name, "Flickr8k's lists") for split, name in _LISTS.items()}
        corpus.take_splits(read_id_lists(lists))
    return corpus


def label_from_entities(corpus: Corpus, sources: Sources) -> None:
    """Label images with their types: `1000268201_693b08cb0e` is Entities' image `1000268201`."""
    twins = {
        key: plain_id(key.partition("_")[0]) for key, img in corpus.images.items() if img.split
    }
    entities = read_entities(sources, only=set(twins.values()))
    if absent := [key for key, twin in twins.items() if twin not in entities.images]:
        raise CicbenchError(
            f"Flickr30k Entities lacks the Sentences file of {counted(len(absent), 'image')} of "
            f"Flickr8k: {some(absent)}. Give the whole of Entities as a --source."
        )
    corpus.take_labels({key: entities.images[twin].labels for key, twin in twins.items()})
