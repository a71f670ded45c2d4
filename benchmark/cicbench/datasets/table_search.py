"""Finding the table that has the wanted columns, whatever its file is called."""

from collections.abc import Sequence
from importlib.resources.abc import Traversable

from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, some
from cicbench.io.tables import MissingColumnsError, Row, read_table

_TABLE_NAMES = r"(?![0-9]+\.txt)[^/]+\.(?:csv|tsv|txt)"  # less Entities' 31,783 numbered files


def find_table(sources: Sources, columns: Sequence[str]) -> tuple[Traversable, list[Row]] | None:
    misses = []
    for candidates in sources.search_by_depth(_TABLE_NAMES):
        tables = []
        for path in candidates:
            try:
                tables.append((path, read_table(path, columns)))
            except MissingColumnsError as error:
                misses.append(error)
        if any(rows != tables[0][1] for _, rows in tables):
            raise CicbenchError(
                f"Several tables have the columns {', '.join(columns)}: "
                f"{some(path for path, _ in tables)}. Give only the one you mean as a --source."
            )
        if tables:
            return sources.use(tables[0][0]), tables[0][1]
    if len(misses) == 1:  # then why it will not do is the best message
        raise misses[0]
    return None
