"""References and hypotheses, from files or Python values, cleaned and matched to their images."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cicbench.captions.cells import letters
from cicbench.captions.cleaning import clean_caption, clean_references, has_lost_text
from cicbench.captions.columns import Keys, bare
from cicbench.captions.ids import IdMatcher, id_text, merge_spellings, plain_id
from cicbench.captions.reader import CaptionTable, read_captions
from cicbench.errors import CicbenchError, counted, first_clash, some
from cicbench.files import StrPath, without_garbage_collection
from cicbench.notices import notice
from cicbench.text.protocols import TextProtocol

GivenCaptions = StrPath | Mapping[Any, Any] | Iterable[Any]
"""A file, a frame, records, `{image id: captions}`, or a list with one entry for each image."""

_REFERENCES = "The references"


class CaptionKeys(NamedTuple):
    """The columns that the user named. `caption_key` serves a side with no key of its own."""

    id_key: str | None = None
    caption_key: str | None = None
    reference_key: str | None = None
    hypothesis_key: str | None = None

    def for_sources(self, references: GivenCaptions, hypotheses: GivenCaptions) -> "CaptionKeys":
        """In one file that holds both sides, `caption_key` names the model's text."""
        if self.hypothesis_key or _identity(references) != _identity(hypotheses):
            return self
        return self._replace(caption_key=None, hypothesis_key=self.caption_key)


class WantedImages(NamedTuple):
    """The images that hypotheses may be about."""

    matcher: IdMatcher
    description: str
    """For messages, such as "the test images of coco"."""
    references: Callable[[str], Sequence[str]]
    """An image's reference texts, by its id. Few files make this needed."""
    protocol: TextProtocol = TextProtocol()


@dataclass
class MatchedCaptions:
    origin: object
    by_image: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Every problem with the captions, except that some images have none."""
    cleaned: bool = False
    """Whether a marker or a model's reasoning was removed."""

    def missing(self, image_ids: Sequence[str], description: str) -> list[str]:
        """The problem, if there is one, that some of these images have no caption."""
        if not (absent := [key for key in image_ids if key not in self.by_image]):
            return []
        return [
            f"{self.origin}: no caption for {len(absent):,} of the {len(image_ids):,} "
            f"{description}: {some(absent)}. Caption every one."
        ]


def read_stage(
    given: GivenCaptions,
    images: WantedImages,
    origin: object,
    *,
    id_key: str | None = None,
    caption_key: str | None = None,
) -> MatchedCaptions:
    """Read one stage's captions, which must have image ids."""
    keys = Keys(id_key, caption_key)
    table = read_captions(given, keys, name=origin, from_model=True)
    keys.check_found(table.header)
    if table.rows and table.ids_from == "order":
        raise CicbenchError(
            f"{origin} has no image ids. It should hold {{image id: caption}}, or records such "
            'as [{"image_id": 42, "caption": "a dog"}].'
        )
    if not caption_key:
        _check_not_the_truth(table, images, "--hypothesis-key or --caption-key")
    return _match_table(table, images, clean=True)


def match_captions(
    captions: Iterable[tuple[Any, Any]], images: WantedImages, origin: object, *, clean: bool = True
) -> MatchedCaptions:
    """Match pairs of an image id and a text. Without `clean`, markers and reasoning stay."""
    matched = MatchedCaptions(origin)
    strangers, twice, not_text = [], dict[str, None](), []
    for written_id, text in captions:
        if (image_id := images.matcher.find(written_id)) is None:
            strangers.append(json.dumps(written_id, default=str, ensure_ascii=False, skipkeys=True))
            continue
        if image_id in matched.by_image:
            twice[image_id] = None
        matched.by_image[image_id] = ""
        if not isinstance(text, str):
            not_text.append(image_id)
            continue
        place, verbatim = f"{origin}, image {image_id}", not clean or images.protocol.wrote(text)
        try:
            matched.by_image[image_id] = caption = clean_caption(text, place, verbatim=verbatim)
            matched.cleaned = matched.cleaned or has_lost_text(text, caption)
        except CicbenchError as error:
            matched.problems.append(str(error))
    del matched.problems[5:]  # a fault in a model's text is often in thousands of captions
    if not (matched.by_image or strangers):
        matched.problems.append(f"{origin} holds no captions.")
    for ids, what, fix in (
        (strangers, f"not among {images.description}", "Check the benchmark and the split"),
        (twice, "given more than one caption", "Give each image one"),
        (not_text, "given a caption that is null or not text", 'Write "" for an empty caption'),
    ):
        if ids:
            listed = some(key[:80] for key in ids)
            matched.problems.append(f"{origin}: {counted(len(ids), 'id')} {what}: {listed}. {fix}.")
    return matched


def _match_table(table: CaptionTable, images: WantedImages, clean: bool) -> MatchedCaptions:
    pairs = ((row.image, text) for row in table.rows for text in row.captions)
    matched = match_captions(pairs, images, table.origin, clean=clean)
    misnamed = [
        image_id
        for row in table.rows
        if row.file
        and (image_id := images.matcher.find(row.image))
        and image_id not in (images.matcher.find_file(row.file) or [image_id])
    ]
    if misnamed:
        matched.problems.append(
            f"{table.origin}: {counted(len(misnamed), 'id')} given the file name of another image: "
            f"{some(misnamed)}. Name the right key with --id-key."
        )
    return matched


def _check_not_the_truth(table: CaptionTable, images: WantedImages, flags: str) -> None:
    """Refuse captions that are the references, if the file has other text that could be meant."""
    if not (others := table.models_columns()):
        return
    sample = [(images.matcher.find(row.image), row.captions) for row in table.rows[:100]]
    are_true = [
        letters(texts[0]) in map(letters, images.references(image_id))
        for image_id, texts in sample
        if image_id and texts
    ]
    if sum(are_true) > len(are_true) / 2:
        raise table.unclear_column(others, flags)


def _check_clear_ids(table: CaptionTable, numbers: Collection[str]) -> None:
    """Refuse where the other side's `numbers` fit both this table's `id` and its file names."""
    if table.columns["image"] != table.columns.get("file"):
        return
    for heading in (heading for heading in table.other_columns if bare(heading) == "id"):
        ids = list(map(id_text, table.other_columns[heading]))
        names = [plain_id(row.file) for row in table.rows[: len(ids)]]
        if ids != names and all(each in numbers for each in ids + names):
            raise CicbenchError(
                f"{table.origin}: the other side's ids fit both {heading} and "
                f"{table.columns['image'][0]}, which differ. Name the right one with --id-key."
            )


def refuse(problems: list[str]) -> None:
    if len(problems) > 1:
        listed = "".join(f"\n- {problem}" for problem in problems)
        raise CicbenchError(f"There are {len(problems)} problems:{listed}")
    if problems:
        raise CicbenchError(problems[0])


class PairedCaptions(NamedTuple):
    """The three lists are aligned, and in the order of the references."""

    image_ids: list[str]
    references: list[list[str]]
    hypotheses: list[str]
    cleaned: bool
    """Whether a marker, a model's reasoning or a whole reference was left out."""


class ReferenceTexts:
    """References that come with no benchmark. Without `clean`, markers and reasoning stay."""

    def __init__(self, given: GivenCaptions, keys: CaptionKeys, *, clean: bool = True):
        if keys.caption_key and keys.reference_key and keys.hypothesis_key:
            raise CicbenchError(
                "--caption-key would be ignored, since each side has its own key. Leave it out."
            )
        self._keys, self._clean = keys, clean
        self.by_image: dict[str, list[str]] = {}
        self._cleaned_images: set[str] = set()
        own_keys = Keys(keys.id_key, keys.reference_key or keys.caption_key)
        with without_garbage_collection():
            tables = [read_captions(each, own_keys, name=_REFERENCES) for each in _sources(given)]
            self._header = [heading for table in tables for heading in table.header]
            Keys(caption=keys.reference_key).check_found(self._header, "--reference-key")
            self._tables = tables
            self.have_ids = _check_same_kind(tables)
            self.file_names = self._add(tables)
            """By image id, and empty where the references name no file."""
        self._images = WantedImages(
            IdMatcher(self.file_names), "the images of the references", self.by_image.__getitem__
        )

    def _add(self, tables: list[CaptionTable]) -> dict[str, str]:
        """Fill `by_image`, and give the images' file names."""
        rows = [(table, row, table.image_id(row)) for table in tables for row in table.rows]
        files = [(key, row.file) for _, row, key in rows if row.file and row.file != key]
        if clash := first_clash(files):
            raise CicbenchError(
                f"{_REFERENCES}: {clash[1]} and {clash[2]} both have the id {clash[0]}."
            )
        file_names = {key: "" for _, _, key in rows} | dict(files)
        is_one_mapping = [table.ids_from for table in tables] == ["key"]
        merged = {} if is_one_mapping else merge_spellings(file_names)
        for table, row, key in rows:
            image_id, place = merged.get(key, key), table.place(row)
            texts = clean_references(row.captions, row.file or key, place, verbatim=not self._clean)
            self.by_image.setdefault(image_id, []).extend(texts)
            if len(texts) < len(row.captions) or any(map(has_lost_text, row.captions, texts)):
                self._cleaned_images.add(image_id)
        if lacking := [image_id for image_id, texts in self.by_image.items() if not texts]:
            raise CicbenchError(
                f"Image {lacking[0]} has no reference. Give every image one or more."
            )
        if not self.by_image:
            raise CicbenchError(f"{_REFERENCES} hold no captions.")
        return {key: file_names[key] for key in self.by_image}

    def pair(
        self,
        hypotheses: GivenCaptions,
        *,
        subset: bool = False,
        id_key: str | None = None,
        hypothesis_key: str | None = None,
    ) -> PairedCaptions:
        """Give each image its hypothesis. Keys that are named here apply to these hypotheses only.

        `subset` leaves out the images that only one side has.
        """
        table = self._read(hypotheses, id_key, hypothesis_key or self._keys.hypothesis_key)
        self._check_aligned(table)
        if not (id_key or self._keys.id_key):
            _check_clear_ids(table, {key for key, name in self.file_names.items() if not name})
            for references in self._tables:
                _check_clear_ids(references, {id_text(row.image) for row in table.rows})
        written = (id_text(row.image) for row in table.rows)
        extra = {key: None for key in written if key and self._images.matcher.find(key) is None}
        if subset and (shared := [row for row in table.rows if id_text(row.image) not in extra]):
            table.rows[:] = shared
            if extra:
                left_out = f"{counted(len(extra), 'image')} that the references lack"
                notice(f"{table.origin}: left out {left_out}: {some(extra)}.")
        matched = _match_table(table, self._images, self._clean)
        if table.rows and not subset:
            missing = matched.missing(list(self.by_image), "images of the references")
            matched.problems += missing
            if matched.by_image and (missing or extra):
                matched.problems[-1] += " To score only the images that both have, use --subset."
        refuse(matched.problems)
        image_ids = [key for key in self.by_image if key in matched.by_image]
        return PairedCaptions(
            image_ids,
            [self.by_image[key] for key in image_ids],
            [matched.by_image[key] for key in image_ids],
            matched.cleaned or not self._cleaned_images.isdisjoint(image_ids),
        )

    def _read(self, given: GivenCaptions, id_key: str | None, own_key: str | None) -> CaptionTable:
        shared = self._keys
        keys = Keys(id_key or shared.id_key, own_key or shared.caption_key)
        table = read_captions(given, keys, name="The hypotheses", from_model=True)
        Keys(id_key, own_key).check_found(table.header, "--hypothesis-key")
        Keys(shared.id_key).check_found(self._header + table.header)
        served = ([] if shared.reference_key else self._header) + ([] if own_key else table.header)
        Keys(caption=shared.caption_key).check_found(served)
        # With a copy of one file as both sides, `caption_key` would score a column against itself.
        is_copy = table.header == self._header and not shared.reference_key
        if not own_key and (is_copy or not keys.names_caption(table.header)):
            _check_not_the_truth(table, self._images, "--hypothesis-key and --reference-key")
        return table

    def _check_aligned(self, table: CaptionTable) -> None:
        if table.rows and self.have_ids == (table.ids_from == "order"):
            raise CicbenchError(
                f"{table.origin} and the references are of different kinds: only one has image "
                "ids. Give both with image ids, or both in the same order."
            )
        if not self.have_ids and len(table.rows) != len(self.by_image):
            raise CicbenchError(
                f"{table.origin} has {len(table.rows):,} captions, and the references are for "
                f"{len(self.by_image):,} images. They must be aligned; a blank line counts."
            )


def _identity(given: Any) -> object:
    only = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    return os.path.realpath(only) if isinstance(only, os.PathLike | str) else id(given)


def _sources(given: Any) -> list[Any]:
    """A list of strings is either files, or one reference for each image."""
    is_one = isinstance(given, str) or hasattr(given, "items") or hasattr(given, "to_pandas")
    if is_one or not isinstance(given, Iterable):
        return [given]
    items = list(given)
    are_files = items and all(isinstance(item, str | os.PathLike) for item in items)
    return items if are_files and any(map(_is_path, items)) else [items]


def _is_path(item: StrPath) -> bool:
    if not isinstance(item, str):
        return True
    looks_like_one = re.fullmatch(r"[!-~]*[./\\]\w+|.*\.(?:txt|[ct]sv|jsonl?)", item, re.ASCII)
    return bool(looks_like_one) or os.path.isfile(item)  # noqa: PTH113 (Path's fails on long text)


def _check_same_kind(tables: list[CaptionTable]) -> bool:
    """Say whether the files have image ids. If not, they must be aligned."""
    first, is_aligned = tables[0], tables[0].ids_from == "order"
    for other in tables[1:]:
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
