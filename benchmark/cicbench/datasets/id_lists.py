"""Files that list one split's images, one on each line."""

from collections.abc import Mapping
from importlib.resources.abc import Traversable

from cicbench.datasets.corpus import Corpus
from cicbench.errors import some
from cicbench.io.files import read_text


def read_id_lists(lists: Mapping[str, Traversable]) -> Corpus:
    """Read the list of each split. Ids stay as they are written."""
    corpus = Corpus(some(lists.values()))
    for split, path in lists.items():
        origin = str(path)
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            if written := line.strip():
                corpus.add_listed(written, written, split, f"{origin}, line {number}")
    return corpus
