"""Generated captions: reading them, and matching them to images."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from cicbench.errors import CicbenchError, counted, some
from cicbench.io.captions import Captions, read_captions
from cicbench.io.cleaning import clean_caption, report_markers
from cicbench.io.headings import Keys
from cicbench.io.ids import IdMatcher
from cicbench.notices import notice

_COPIED_ROUGE_L = 0.9  # captions that people wrote reach about 0.5

Predictions = Mapping[Any, Any] | Iterable[Any]
"""{image id: caption}, or records or a frame with `image_id` and `caption`."""


class Prediction(msgspec.Struct):
    """Of any types, so that every wrong one can be reported by its id."""

    image_id: Any
    caption: Any
    file_name: str = ""


def as_predictions(
    given: Predictions | Path, origin: object, keys: Keys | None = None
) -> list[Prediction]:
    """Read captions that must have image ids."""
    captions = read_captions(given, keys, name=origin)
    (keys or Keys()).check_found(captions.header)
    if captions.rows and captions.ids_from == "order":
        raise CicbenchError(
            f"{origin} has no image ids. It should hold {{image id: caption}}, or records such "
            'as [{"image_id": 42, "caption": "a dog"}].'
        )
    return predictions_of(captions)


def predictions_of(given: Captions) -> list[Prediction]:
    return [Prediction(row.image, text, row.file) for row in given.rows for text in row.captions]


def match_predictions(
    predictions: list[Prediction], matcher: IdMatcher, images_are: str, origin: object
) -> tuple[dict[str, str], list[str]]:
    """Give the captions by image id, and every problem with them except missing images."""
    if not predictions:
        return {}, [f"{origin} holds no captions."]
    captions, problems = {}, []
    strangers, misnamed, not_text, uses = [], [], [], Counter[str]()
    for prediction in predictions:
        image_id = matcher.find(prediction.image_id)
        if image_id is None:
            strangers.append(_as_written(prediction.image_id))
            continue
        if prediction.file_name and image_id not in (
            matcher.find_file(prediction.file_name) or [image_id]
        ):
            misnamed.append(image_id)
        uses[image_id] += 1
        captions[image_id] = ""
        if not isinstance(prediction.caption, str):
            not_text.append(image_id)
            continue
        try:
            captions[image_id] = clean_caption(prediction.caption, f"{origin}, image {image_id}")
        except CicbenchError as error:
            problems.append(str(error))
    report_markers(captions.items(), origin)
    twice = [image_id for image_id, count in uses.items() if count > 1]
    for ids, what, fix in (
        (strangers, f"not among {images_are}", "Check the benchmark and the split"),
        (misnamed, "given the file name of another image", "Name the right key with --id-key"),
        (twice, "given more than one caption", "Give each image one"),
        (not_text, "given a caption that is null or not text", 'Write "" for an empty caption'),
    ):
        if ids:
            problems.append(f"{origin}: {counted(len(ids), 'id')} {what}: {some(ids)}. {fix}.")
    return captions, problems


def report_copies(rouge_l: float, origin: object) -> None:
    """Tell the user if captions with this mean ROUGE-L are likely to be the references."""
    if rouge_l >= _COPIED_ROUGE_L:
        notice(
            f"{origin}: the captions nearly equal the references (ROUGE-L {rouge_l:.2f}). Check "
            "that they are the model's, and name their column with --caption-key if need be."
        )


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
    return json.dumps(image_id, default=str, ensure_ascii=False, skipkeys=True)[:80]
