"""References that come with no benchmark: from files, by image id or in order."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from cicbench.errors import CicbenchError
from cicbench.evaluation.predictions import SUFFIXES, read_caption_lines, read_predictions
from cicbench.io.files import StrPath, read_text
from cicbench.io.ids import plain_id, stem
from cicbench.io.parsing import convert, parse_json

GivenReferences = (
    StrPath | Sequence[StrPath] | Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]
)


class _Annotation(msgspec.Struct):
    image_id: int | str
    caption: str


class _CocoCaptions(msgspec.Struct):
    annotations: list[_Annotation]


def as_references(given: GivenReferences) -> tuple[dict[str, list[str]], bool]:
    """Give each image's references, and whether the keys are image ids rather than places."""
    if isinstance(given, Mapping):
        keyed = {str(image_id): texts for image_id, texts in given.items()}
        return convert(keyed, dict[str, list[str]], "The references"), True
    items = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return _by_place(convert(items, list[list[str]], "The references")), False

    paths = [Path(cast(StrPath, item)) for item in items]
    if not any(path.suffix.lower() in SUFFIXES for path in paths):
        return _by_place(_aligned(paths)), False
    return _by_image([record for path in paths for record in _annotations(path)]), True


def _by_image(records: list[_Annotation]) -> dict[str, list[str]]:
    """`42` and `000042.jpg` are one image, but `train/42.jpg` and `test/42.jpg` are two."""
    spellings = {str(record.image_id) for record in records}
    file_names = defaultdict(list)
    for written in spellings:
        if written != stem(written):
            file_names[plain_id(written)].append(written)
    meanings = {}
    for written in spellings:
        files = file_names[plain_id(written)]
        meanings[written] = written if files[1:] else files[0] if files else plain_id(written)
    by_image = defaultdict(list)
    for record in records:
        by_image[meanings[str(record.image_id)]].append(record.caption)
    return by_image


def _annotations(path: Path) -> list[_Annotation]:
    if path.suffix.lower() == ".json":
        parsed: Any = parse_json(
            read_text(path), cast(Any, _CocoCaptions | list[_Annotation]), path
        )
        return parsed if isinstance(parsed, list) else list(parsed.annotations)
    return convert(msgspec.to_builtins(read_predictions(path)), list[_Annotation], path)


def _aligned(paths: list[Path]) -> list[list[str]]:
    files = [read_caption_lines(path) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) != len(files[0]):
            raise CicbenchError(
                f"{paths[0]} has {len(files[0]):,} lines, and {path} has {len(lines):,}. "
                "They must be aligned; a blank line counts."
            )
    return [list(texts) for texts in zip(*files, strict=True)]


def _by_place(references: list[list[str]]) -> dict[str, list[str]]:
    return {str(place): texts for place, texts in enumerate(references, start=1)}
