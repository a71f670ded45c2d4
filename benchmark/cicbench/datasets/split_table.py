"""A table of image id, task and split: a benchmark that was published as lists."""

from cicbench.datasets.corpus import Corpus
from cicbench.datasets.sources import Sources
from cicbench.datasets.table_search import find_table
from cicbench.errors import CicbenchError


def read_split_table(sources: Sources) -> Corpus:
    """Each image's one label is its task."""
    found = find_table(sources, ["image", "task", "split"])
    if found is None:
        raise sources.lack(
            "a split table", "a .csv, .tsv or .txt with image, task and split columns"
        )
    path, rows = found
    corpus = Corpus(str(path))
    for line, cells in rows:
        place = f"{path}, line {line}"
        if not (cells["image"] and cells["task"]):
            raise CicbenchError(f"{place}: the image or the task is missing. Give both.")
        image = corpus.add_listed(cells["image"], cells["image"], cells["split"], place)
        corpus.label(image, [cells["task"].lower()])
        if len(image.labels) > 1:
            raise CicbenchError(
                f"{place}: image {cells['image']} is in the tasks "
                f"{' and '.join(sorted(image.labels))}. Keep it in one."
            )
    return corpus
