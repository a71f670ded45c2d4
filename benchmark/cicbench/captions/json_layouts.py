"""Parsed JSON and Python values, in any of their layouts, as flat records."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from cicbench.captions.columns import SPLIT_NAME, Keys, Record, cell_at, is_list
from cicbench.errors import CicbenchError, first_clash, some
from cicbench.files import WrongFileError


class Sheet(NamedTuple):
    header: Sequence[Any]
    records: Iterable[tuple[int, Record]]
    """Each with its number, for messages."""
    unit: str = "record"
    """What those numbers count: `record`, or in a table `line` or `row`."""
    ids_from: str = "column"
    """`column`, `key` (of a mapping), `line` (its start), or `order` where there are no ids."""


def sheet_of(value: Any, keys: Keys, origin: object) -> Sheet:
    value = value.to_pandas() if hasattr(value, "to_pandas") else value  # Arrow's, or the like
    if hasattr(value, "columns"):  # a pandas frame, whose index may hold the ids
        flat = value if {*value.index.names, "level_0"} & {*value.columns} else value.reset_index()
        records = flat.astype(object).where(flat.notna(), None).to_dict("records")
        return sheet_of(records, keys, origin)._replace(unit="row")
    if isinstance(value, Mapping):
        return _from_mapping(value, keys, origin)
    if hasattr(value, "items"):  # a pandas series
        return _by_id(value.items(), keys)
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise WrongFileError(
            f"{origin} should be a list of captions, {{image id: caption}}, or records such as "
            f'[{{"image_id": 42, "caption": "a dog"}}], not {str(value)[:40]}.'
        )
    items = list(value)
    are_records = {issubclass(kind, Mapping) for kind in set(map(type, items))}
    if True not in are_records:
        return _by_id(enumerate(items, start=1), keys)._replace(ids_from="order")
    if False in are_records:
        raise WrongFileError(f"{origin} mixes records with other values. Give only records.")
    if "sentences" in items[0]:
        items = list(map(_from_karpathy, items))
    elif items[0].keys() & {"conversations", "conversation", "messages"}:
        items = list(map(_from_chat, items))
    return _numbered(items, keys)


def join_splits(by_split: Mapping[str, Sheet]) -> Sheet:
    """Join a sheet for each split into one with a `split` column."""
    sheets = by_split.values()
    header = dict.fromkeys([*chain.from_iterable(sheet.header for sheet in sheets), "split"])
    records = (
        (number, {"split": split, **record})
        for split, sheet in by_split.items()
        for number, record in sheet.records
    )
    return next(iter(sheets))._replace(header=list(header), records=records, ids_from="column")


def _from_mapping(value: Record, keys: Keys, origin: object) -> Sheet:
    # An image id has a digit or a dot, and a heading or the name of a list seldom has either.
    names = [key for key in value if isinstance(key, str) and re.fullmatch(r"[^\d.]+", key)]
    columns = keys.columns([*names, *_named_in([value], keys)])
    if "image" in columns:
        ids = cell_at(value, columns["image"][0])
        if not isinstance(ids, list | dict):  # JSON Lines with one line
            return sheet_of([value], keys, origin)
        if "caption" in keys.columns(value):
            return _numbered(_transposed(value, origin), keys)._replace(unit="row")
    parts = [key for key in names if value[key] and SPLIT_NAME.fullmatch(key)]
    lists = [key for key in names if _are_records(value[key])]
    captioned = [k for k in lists if "caption" in keys.columns(_header(value[k][:1], keys))]
    if parts[1:] and all(_are_records(value[k]) or isinstance(value[k], dict) for k in parts):
        if others := [key for key in captioned if key not in parts]:
            raise CicbenchError(
                f"{origin}: the list '{others[0]}' has captions, but is no split. Call it train, "
                "val or test, or take it out."
            )
        return join_splits({key: sheet_of(value[key], keys, origin) for key in parts})
    chosen = ["annotations"] if "annotations" in lists else captioned or lists
    if chosen[1:]:
        raise WrongFileError(
            f"{origin} holds several lists: {some(chosen)}. Save the one you mean."
        )
    if not chosen:
        return _by_id(value.items(), keys)
    records = value[chosen[0]]
    if chosen != ["images"] and "image_id" in records[0]:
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
    if set().union(*records) <= {"id", "image_id", "caption"}:  # one record an image reads faster
        by_image: dict[str, Record] = {}
        for record in records:
            merged = by_image.setdefault(repr(record.get("image_id")), {**record, "caption": []})
            merged["caption"].append(record.get("caption"))
        records = list(by_image.values()) if len(by_image) < len(records) else records
    return [
        named.get(str(record.get("image_id")), {}) | {k: v for k, v in record.items() if k != "id"}
        for record in records
    ]


def _transposed(columns: Record, origin: object) -> list[Record]:
    """Convert {heading: cells}, as pandas and Hugging Face write it, to records."""
    rows: dict[Any, dict[Any, Any]] = {}
    for heading, cells in columns.items():
        if not isinstance(cells, list | dict):
            raise WrongFileError(f"{origin}: {heading} should be a list, as the image ids are.")
        for row, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(row, {})[heading] = cell
    return list(rows.values())


def _by_id(entries: Iterable[tuple[Any, Any]], keys: Keys) -> Sheet:
    records: list[Record] = []
    for image_id, entry in entries:
        if isinstance(entry, Mapping):
            records.append({"image_id": image_id, **entry})
        elif _are_records(entry) and not is_conversation(entry):
            records += ({"image_id": image_id, **each} for each in entry)
        else:
            records.append({"image_id": image_id, "caption": entry})
    return _numbered(records, keys)._replace(ids_from="key")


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


def _from_chat(record: Record) -> Record:
    """Chat trainers keep the image in a list of one, or among the parts of the user's turn."""
    in_turns = cell_at(record, "messages.content.image") or []
    listed = record["images"] if is_list(record.get("images")) else in_turns
    images = [image for image in listed if image]
    return {"image": images[0], **record} if len(images) == 1 else record


def is_conversation(items: Sequence[Any]) -> bool:
    first = items[0] if items else None
    return isinstance(first, Mapping) and ("role" in first or {"from", "value"} <= first.keys())


def _numbered(records: Sequence[Record], keys: Keys) -> Sheet:
    return Sheet(_header(records, keys) or ["image_id", "caption"], enumerate(records, start=1))


def _header(records: Sequence[Record], keys: Keys) -> list[Any]:
    """List every key, the dotted paths within the first record, and those that the user named."""
    headings = chain(*records, *map(_paths, records[:1]), _named_in(records, keys))
    return list(dict.fromkeys(headings))


def _named_in(records: Sequence[Record], keys: Keys) -> list[str]:
    return [key for key in keys if key and any(cell_at(r, key) is not None for r in records)]


def _paths(record: Record, depth: int = 3) -> Iterator[str]:
    for key, value in record.items():
        within = value[0] if _are_records(value) else value
        if depth and isinstance(within, Mapping):
            yield from (f"{key}.{inner}" for inner in (*within, *_paths(within, depth - 1)))
