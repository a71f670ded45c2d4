"""References that come with no benchmark: from files, by image id or in order."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cicbench.errors import CicbenchError, first_clash
from cicbench.io.captions import Captions, read_captions
from cicbench.io.cleaning import clean_caption, report_markers
from cicbench.io.files import StrPath
from cicbench.io.headings import Keys
from cicbench.io.ids import merge_spellings

GivenReferences = StrPath | Mapping[Any, Any] | Iterable[Any]

_NAME = "The references"


@dataclass(frozen=True)
class AnyReferences:
    by_image: dict[str, list[str]]
    file_names: dict[str, str]
    """By image id, and empty where the references name no file."""
    have_ids: bool
    header: list[str]


def read_references(given: GivenReferences, keys: Keys) -> AnyReferences:
    sources = [read_captions(each, keys, name=_NAME) for each in _sources(given)]
    have_ids = _check_same_kind(sources)
    rows = [(source, row, source.image_id(row)) for source in sources for row in source.rows]
    files = [(key, row.file) for _, row, key in rows if row.file and row.file != key]
    if clash := first_clash(files):
        raise CicbenchError(f"{_NAME}: {clash[1]} and {clash[2]} both have the id {clash[0]}.")
    file_names = {key: "" for _, _, key in rows} | dict(files)
    is_one_mapping = [source.ids_from for source in sources] == ["key"]
    merged = {} if is_one_mapping else merge_spellings(file_names)
    by_image: dict[str, list[str]] = {}
    for source, row, key in rows:
        texts = by_image.setdefault(merged.get(key, key), [])
        for text in row.captions:
            texts.append(clean_caption(text, source.place(row)))

    if bare := [image_id for image_id, texts in by_image.items() if not texts]:
        raise CicbenchError(f"Image {bare[0]} has no reference. Give every image one or more.")
    if not by_image:
        raise CicbenchError(f"{_NAME} hold no captions.")
    report_markers(((key, text) for key, texts in by_image.items() for text in texts), _NAME)
    header = [heading for source in sources for heading in source.header]
    return AnyReferences(by_image, {key: file_names[key] for key in by_image}, have_ids, header)


def _sources(given: Any) -> list[Any]:
    """A list of strings is either files, or one reference for each image."""
    if isinstance(given, str) or hasattr(given, "items") or not isinstance(given, Iterable):
        return [given]
    items = list(given)
    are_files = items and all(isinstance(item, str | os.PathLike) for item in items)
    return items if are_files and any(map(_is_path, items)) else [items]


def _is_path(item: StrPath) -> bool:
    if not isinstance(item, str):
        return True
    looks_like_one = re.fullmatch(r"[!-~]*[./\\]\w+|.*\.(?:txt|[ct]sv|jsonl?)", item, re.ASCII)
    return bool(looks_like_one) or os.path.isfile(item)  # noqa: PTH113 (Path's fails on long text)


def _check_same_kind(sources: list[Captions]) -> bool:
    """Say whether the files have image ids. If not, they must be aligned."""
    first, is_aligned = sources[0], sources[0].ids_from == "order"
    for other in sources[1:]:
        if is_aligned != (other.ids_from == "order"):
            raise CicbenchError(
                f"Only one of {first.origin} and {other.origin} has image ids. Give them in both."
            )
        if is_aligned and len(other.rows) != len(first.rows):
            raise CicbenchError(
                f"{first.origin} has {len(first.rows):,} lines, and {other.origin} has "
                f"{len(other.rows):,}. They must be aligned; a blank line counts."
            )
    return not is_aligned
