"""A table of image id, task and split: a benchmark that was published as lists."""

from cicbench.datasets.corpus import Corpus, plain_label
from cicbench.datasets.sources import Sources
from cicbench.datasets.table_search import TableSearch
from cicbench.errors import CicbenchError, some
from cicbench.io.headings import Keys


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
