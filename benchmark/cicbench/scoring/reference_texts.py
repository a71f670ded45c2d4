"""References that come with no benchmark, and the hypotheses that are paired with them."""

import os
import re
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Any

from cicbench.captions.cleaning import clean_references, has_lost_text
from cicbench.captions.columns import Keys, bare
from cicbench.captions.ids import IdMatcher, id_text, merge_spellings, plain_id
from cicbench.captions.reader import CaptionTable, read_captions
from cicbench.errors import CicbenchError, counted, first_clash, some
from cicbench.notices import notice
from cicbench.scoring.caption_matching import (
    GivenCaptions,
    MatchedCaptions,
    WantedImages,
    match_captions,
    refuse,
)

_NAME = "The references"
_PATH = re.compile(r"[!-~]*[./\\]\w+|.*\.(?:txt|[ct]sv|jsonl?)", re.ASCII)


class ReferenceTexts:
    """Each image's references. Without `clean`, markers and reasoning stay."""

    def __init__(self, given: GivenCaptions, keys: Keys, *, clean: bool):
        self.tables = [
            read_captions(each, keys, name=_NAME, required=["caption"]) for each in _sources(given)
        ]
        _align(self.tables)
        self.header = [heading for table in self.tables for heading in table.header]
        self._clean, self._cleaned_images = clean, set[str]()
        rows = [(table, row, table.image_id(row)) for table in self.tables for row in table.rows]
        files = [(key, row.file) for _, row, key in rows if row.file and row.file != key]
        if clash := first_clash(files):
            raise CicbenchError(f"{_NAME}: {clash[1]} and {clash[2]} both have the id {clash[0]}.")
        file_names = {key: "" for _, _, key in rows} | dict(files)
        is_one_mapping = [table.ids_from for table in self.tables] == ["key"]
        merged = {} if is_one_mapping else merge_spellings(file_names)
        self.by_image: dict[str, list[str]] = {}
        for table, row, key in rows:
            image_id, place = merged.get(key, key), table.place(row)
            texts = clean_references(row.captions, row.file or key, place, verbatim=not clean)
            self.by_image.setdefault(image_id, []).extend(texts)
            if len(texts) < len(row.captions) or any(map(has_lost_text, row.captions, texts)):
                self._cleaned_images.add(image_id)
        if lacking := [image_id for image_id, texts in self.by_image.items() if not texts]:
            raise CicbenchError(f"Image {lacking[0]} has no reference. Give every image one.")
        if not self.by_image:
            raise CicbenchError(f"{_NAME} hold no captions.")
        self.file_names = {key: file_names[key] for key in self.by_image}
        """By image id, and empty where the references name no file."""
        self._images = WantedImages(IdMatcher(self.file_names), "the images of the references")

    def pair(self, table: CaptionTable, subset: bool) -> MatchedCaptions:
        """Match hypotheses to images. `subset` leaves out the images that only one side has."""
        _align([self.tables[0], table] if table.rows else [])
        extra = self._unknown_ids(table) if subset else {}
        if extra and (shared := [row for row in table.rows if id_text(row.image) not in extra]):
            table.rows = shared
            left_out = f"{counted(len(extra), 'image')} that the references lack"
            notice(f"{table.origin}: left out {left_out}: {some(extra)}.")
        matched = match_captions(table.rows, self._images, table.origin, self._clean)
        if table.rows and not subset:
            missing = matched.missing(list(self.by_image), "images of the references")
            matched.problems += missing
            if matched.by_image and matched.problems and (missing or self._unknown_ids(table)):
                matched.problems[-1] += " To score only the images that both have, use --subset."
        refuse(matched.problems)
        matched.cleaned |= not self._cleaned_images.isdisjoint(matched.by_image)
        return matched

    def _unknown_ids(self, table: CaptionTable) -> dict[str, None]:
        written = (id_text(row.image) for row in table.rows)
        return {key: None for key in written if key and self._images.matcher.find(key) is None}

    def check_clear_ids(self, hypotheses: CaptionTable) -> None:
        """Ask for a key if one side's numbers match both the other's `id` and its file names."""
        _check_ids(hypotheses, {key for key, name in self.file_names.items() if not name})
        for table in self.tables:
            _check_ids(table, {id_text(row.image) for row in hypotheses.rows})


def _check_ids(table: CaptionTable, numbers: Collection[str]) -> None:
    for heading, cells in table.other_columns.items():
        if bare(heading) == "id" and table.columns["image"] == table.columns.get("file"):
            ids, names = list(map(id_text, cells)), [plain_id(row.file) for row in table.rows]
            if ids != names[: len(ids)] and all(key in numbers for key in ids + names[: len(ids)]):
                raise CicbenchError(
                    f"{table.origin}: the other side's ids fit both {heading} and "
                    f"{table.columns['image'][0]}, which differ. Name the right one with --id-key."
                )


def _sources(given: Any) -> list[Any]:
    """A list of strings is either files, or one reference for each image."""
    is_one = isinstance(given, str) or hasattr(given, "items") or hasattr(given, "to_pandas")
    if is_one or not isinstance(given, Iterable):
        return [given]
    items = list(given)
    are_files = all(isinstance(item, str | os.PathLike) for item in items)
    return items if are_files and any(map(_is_path, items)) else [items]


def _is_path(item: Any) -> bool:
    # Path.is_file fails on a long text.
    return not isinstance(item, str) or bool(_PATH.fullmatch(item)) or os.path.isfile(item)  # noqa: PTH113


def _align(tables: list[CaptionTable]) -> None:
    """Check that all of these have image ids, or that none has and they are equally long."""
    if lines := [table for table in tables if (table.unit, table.ids_from) == ("line", "order")]:
        filled = [at for t in tables for at, r in enumerate(t.rows, 1) if r.captions != ("",)]
        for table in lines:  # blank lines after the last caption of every file do not count
            del table.rows[max(filled, default=0) :]
    for one, other in pairwise(tables):
        if (one.ids_from == "order") != (other.ids_from == "order"):
            raise CicbenchError(
                f"Only one of {one.origin} and {other.origin} has image ids. Give both with image "
                "ids, or both in the same order."
            )
        if one.ids_from == "order" and len(one.rows) != len(other.rows):
            raise CicbenchError(
                f"{other.origin} has {len(other.rows):,} captions, and {one.origin} has "
                f"{len(one.rows):,}. They must be aligned; a blank line counts."
            )
