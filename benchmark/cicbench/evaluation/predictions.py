"""Generated captions: reading them, and matching them to images."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from cicbench.errors import CicbenchError, counted, some
from cicbench.io.cleaning import clean_caption
from cicbench.io.files import read_text, split_lines
from cicbench.io.ids import IdMatcher
from cicbench.io.parsing import convert, parse_json
from cicbench.io.tables import is_header, read_table
from cicbench.notices import notice

SUFFIXES = (".json", ".jsonl", ".csv", ".tsv")
_MARKER = re.compile(
    r"(?<!\. )<end>"  # `paper` itself may write "st. <end>"
    r"|<(?:start|pad|[bes]os|/?s|\|\w+\|)>|\[(?:cls|sep|pad)]|startseq|endseq",
    re.IGNORECASE,
)

Predictions = Mapping[Any, str] | Iterable[Mapping[str, Any]] | pd.DataFrame
"""{image id: caption}, or records or a frame with `image_id` and `caption`."""


class Prediction(msgspec.Struct):
    """Of any types, so that every wrong one can be reported by its id."""

    image_id: Any
    caption: Any


def read_predictions(path: Path) -> list[Prediction]:
    """Read COCO's results format, JSON Lines or a table."""
    if path.suffix.lower() in (".csv", ".tsv"):
        rows = read_table(path, ["image", "caption"])
        return [Prediction(cells["image"], cells["caption"]) for _, cells in rows]
    text = read_text(path)
    if not text.lstrip().startswith("{"):
        return parse_json(text, list[Prediction], path)
    form = (
        'The file should hold [{"image_id": ..., "caption": ...}, ...], or one such object a line.'
    )
    try:
        return [
            parse_json(line, Prediction, f"{path}, line {number}")
            for number, line in enumerate(split_lines(text), start=1)
            if line.strip()
        ]
    except CicbenchError as error:
        raise CicbenchError(f"{error} {form}") from error


def read_caption_lines(path: Path) -> list[str]:
    """Read a line-aligned file."""
    text = read_text(path)
    lines = split_lines(text)
    if re.match(r'[\s[]*\{\s*"', text) or (lines and is_header(lines[0], ["image", "caption"])):
        raise CicbenchError(
            f"{path} holds JSON or a table, but its ending means one caption a line. Rename it "
            f"to end in one of {', '.join(SUFFIXES)}."
        )
    return lines


def as_predictions(given: Predictions, origin: object) -> list[Prediction]:
    records: Any = given.to_dict("records") if isinstance(given, pd.DataFrame) else given
    if hasattr(records, "items"):  # a pandas Series will do too
        return [Prediction(image_id, caption) for image_id, caption in records.items()]
    records = list(records) if isinstance(records, Iterable) else records
    return convert(records, list[Prediction], origin)


def match_predictions(
    predictions: list[Prediction], matcher: IdMatcher, images_are: str, origin: object
) -> tuple[dict[str, str], list[str]]:
    """Give the captions by image id, and every problem with them except missing images."""
    if not predictions:
        return {}, [f"{origin} holds no captions."]
    captions, problems = {}, []
    strangers, not_text, uses = [], [], Counter[str]()
    for prediction in predictions:
        image_id = matcher.find(prediction.image_id)
        if image_id is None:
            strangers.append(_as_written(prediction.image_id))
            continue
        uses[image_id] += 1
        captions[image_id] = ""
        if not isinstance(prediction.caption, str):
            not_text.append(image_id)
            continue
        try:
            captions[image_id] = clean_caption(prediction.caption, f"{origin}, image {image_id}")
        except CicbenchError as error:
            problems.append(str(error))
    if marked := {key: seen[0] for key, text in captions.items() if (seen := _MARKER.search(text))}:
        many = counted(len(marked), "caption")
        notice(
            f"{origin}: a marker such as {min(marked.values())} is in {many} "
            f"({some(marked, 2)}), where it counts as a wrong word. Strip those before scoring."
        )
    twice = [image_id for image_id, count in uses.items() if count > 1]
    for ids, what, fix in (
        (strangers, f"not among {images_are}", "Check the benchmark and the split"),
        (twice, "given more than one caption", "Give each image one"),
        (not_text, "given a caption that is null or not text", 'Write "" for an empty caption'),
    ):
        if ids:
            problems.append(f"{origin}: {counted(len(ids), 'id')} {what}: {some(ids)}. {fix}.")
    return captions, problems


def missing_captions(
    captions: Mapping[str, str], image_ids: list[str], images_are: str, origin: object
) -> list[str]:
    """The problem, if there is one, that some of these images have no caption."""
    absent = [image_id for image_id in image_ids if image_id not in captions]
    if not absent:
        return []
    return [
        f"{origin}: no caption for {len(absent):,} of the {len(image_ids):,} {images_are}: "
        f"{some(absent)}. Caption every one."
    ]


def refuse(problems: list[str]) -> None:
    if len(problems) > 1:
        listed = "".join(f"\n- {problem}" for problem in problems)
        raise CicbenchError(f"There are {len(problems)} problems:{listed}")
    if problems:
        raise CicbenchError(problems[0])


def _as_written(image_id: object) -> str:
    return msgspec.json.encode(image_id, enc_hook=str).decode()[:80]
