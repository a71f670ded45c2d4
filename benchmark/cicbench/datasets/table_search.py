"""Finding the table that has the wanted columns, whatever its file is called."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.resources.abc import Traversable

from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, some
from cicbench.tables import MissingColumnsError, Row, read_table

_TABLE_NAMES = r"(?![0-9]+\.txt)[^/]+\.(?:csv|tsv|txt)"  # less Entities' 31,783 numbered files


def find_table(sources: Sources, columns: Sequence[str]) -> tuple[Traversable, list[Row]] | None:
    candidates = list(sources.search(_TABLE_NAMES))
    if len(candidates) == 1:  # then the reason why it will not do is the best message
        return sources.use(candidates[0]), read_table(candidates[0], columns)
    tables = []
    for path in candidates:
        with suppress(MissingColumnsError):
            tables.append((path, read_table(path, columns)))
    if any(rows != tables[0][1] for _, rows in tables):
        raise CicbenchError(
            f"Several tables have the columns {', '.join(columns)}: "
            f"{some(path for path, _ in tables)}. Give only the one you mean as a --source."
        )
    return (sources.use(tables[0][0]), tables[0][1]) if tables else None
