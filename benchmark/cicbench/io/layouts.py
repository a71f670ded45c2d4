"""Parsed JSON and Python values, in any of their layouts, as flat records."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from cicbench.errors import CicbenchError, first_clash, some
from cicbench.io.files import WrongFileError
from cicbench.io.headings import Keys

Record = Mapping[Any, Any]


class Sheet(NamedTuple):
    header: Sequence[Any]
    records: Iterable[tuple[int, Record]]
    """Each with its number, for messages."""
    unit: str = "record"
    """What those numbers count."""
    ids_from: str = "column"
    """`column`, `key` (of a mapping), `line` (its start), or `order` where there are no ids."""


def sheet_of(value: Any, keys: Keys, origin: object) -> Sheet:
    value = value.to_pandas() if hasattr(value, "to_pandas") else value  # Arrow's, or the like
    if hasattr(value, "columns"):  # a pandas frame
        flat = value.reset_index() if value.index.name not in (None, *value.columns) else value
        return _numbered(flat.astype(object).where(flat.notna(), None).to_dict("records"))
    if isinstance(value, Mapping):
        return _from_mapping(value, keys, origin)
    if hasattr(value, "items"):  # a pandas series
        return _by_id(value.items())
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise WrongFileError(
            f"{origin} should be a list of captions, {{image id: caption}}, or records such as "
            f'[{{"image_id": 42, "caption": "a dog"}}], not {str(value)[:40]}.'
        )
    items = list(value)
    if not any(isinstance(item, Mapping) for item in items):
        return _by_id(enumerate(items, start=1))._replace(ids_from="order")
    if all(isinstance(item, Mapping) for item in items):
        return _numbered([_from_karpathy(item) if "sentences" in item else item for item in items])
    raise WrongFileError(f"{origin} mixes records with other values. Give only records.")


def _from_mapping(value: Record, keys: Keys, origin: object) -> Sheet:
    columns = keys.columns(value)
    if "image" in columns:
        ids = value[columns["image"][0]]
        if not isinstance(ids, list | dict):  # JSON Lines with one line
            return sheet_of([value], keys, origin)
        if "caption" in columns:
            return _numbered(_transposed(value, origin))
    # An image id has a digit or a dot, and the name of a list has neither.
    lists = [
        key for key in value if _are_records(value[key]) and re.fullmatch(r"[^\d.]+", str(key))
    ]
    with_captions = [key for key in lists if "caption" in keys.columns(value[key][0])]
    names = ["annotations"] if "annotations" in lists else with_captions or lists
    if names[1:]:
        raise WrongFileError(f"{origin} holds several lists: {some(names)}. Save the one you mean.")
    if not names:
        return _by_id(value.items())
    records = value[names[0]]
    if names != ["images"] and "image_id" in records[0]:
        records = _from_coco(records, value["images"] if "images" in lists else [], origin)
    return sheet_of(records, keys, origin)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _from_coco(records: list[Record], images: list[Record], origin: object) -> list[Record]:
    """COCO's layout names each image's file in a list of its own, and its `id` is a caption's."""
    files = [(str(image.get("id")), image.get("file_name")) for image in images if "id" in image]
    if clash := first_clash(files):
        raise CicbenchError(f"{origin}: {clash[1]} and {clash[2]} both have the id {clash[0]}.")
    named = {image_id: {"file_name": name} for image_id, name in files if name}
    return [
        named.get(str(record.get("image_id")), {}) | {k: v for k, v in record.items() if k != "id"}
        for record in records
    ]


def _transposed(columns: Record, origin: object) -> list[Record]:
    """Records from {heading: cells}, as pandas and Hugging Face write them."""
    rows: dict[Any, dict[Any, Any]] = {}
    for heading, cells in columns.items():
        if not isinstance(cells, list | dict):
            raise WrongFileError(f"{origin}: {heading} should be a list, as the image ids are.")
        for row, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(row, {})[heading] = cell
    return list(rows.values())


def _by_id(entries: Iterable[tuple[Any, Any]]) -> Sheet:
    records = [
        {"image_id": image_id, **(each if isinstance(each, Mapping) else {"caption": each})}
        for image_id, entry in entries
        for each in (entry if _are_records(entry) else [entry])
    ]
    return _numbered(records, "key")


def _from_karpathy(record: Record) -> Record:
    """Karpathy's layout has its own keys, and its `imgid` is a row number, not an image id."""
    if not (name := record.get("filename")):
        return record
    flat = {key: value for key, value in record.items() if key not in ("filepath", "cocoid")}
    folder, image_id = record.get("filepath"), record.get("cocoid")
    return (
        {"image_id": name if image_id is None else image_id}
        | flat
        | {"filename": f"{folder}/{name}" if folder and folder != name else name}
    )


def _numbered(records: Sequence[Record], ids_from: str = "column") -> Sheet:
    header = list(dict.fromkeys(chain.from_iterable(records))) or ["image_id", "caption"]
    return Sheet(header, enumerate(records, start=1), ids_from=ids_from)
