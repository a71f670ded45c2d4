"""Hypotheses, from files or Python values, cleaned and matched to their images."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cicbench.captions.cleaning import MISSING_VALUES, clean_caption, has_lost_text
from cicbench.captions.ids import IdMatcher
from cicbench.captions.reader import CaptionRow
from cicbench.errors import CicbenchError, counted, some
from cicbench.files import StrPath
from cicbench.text.languages import check_spacing
from cicbench.text.protocols import TextProtocol

GivenCaptions = StrPath | Mapping[Any, Any] | Iterable[Any]
"""A file, a frame, records, `{image id: captions}`, or a list with one entry for each image."""


class WantedImages(NamedTuple):
    """The images that hypotheses may be about."""

    matcher: IdMatcher
    description: str
    """For messages, such as "the test images of coco"."""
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
        """Report the images among these that have no caption, as a list of at most one problem."""
        if not (absent := [key for key in image_ids if key not in self.by_image]):
            return []
        return [
            f"{self.origin}: no caption for {len(absent):,} of the {len(image_ids):,} "
            f"{description}: {some(absent)}. Caption every one."
        ]


def match_captions(
    rows: Iterable[CaptionRow], images: WantedImages, origin: object, clean: bool
) -> MatchedCaptions:
    """Match each row's caption to its image. Without `clean`, markers and reasoning stay."""
    matched = MatchedCaptions(origin)
    unknown, repeated, not_text, misnamed = [], dict[str, None](), [], []
    for row, text in ((each, text) for each in rows for text in each.captions):
        if (image_id := images.matcher.find(row.image)) is None:
            unknown.append(json.dumps(row.image, default=str, ensure_ascii=False, skipkeys=True))
            continue
        if image_id in matched.by_image:
            repeated[image_id] = None
        if row.file and image_id not in (images.matcher.find_file(row.file) or [image_id]):
            misnamed.append(image_id)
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
    if not (matched.by_image or unknown):
        matched.problems.append(f"{origin} holds no captions.")
    for ids, what, fix in (
        (unknown, f"not among {images.description}", "Check the benchmark and the split"),
        (repeated, "given more than one caption", "Give each image one"),
        (not_text, "given a caption that is null or not text", 'Write "" for an empty caption'),
        (misnamed, "given the file name of another image", "Name the right key with --id-key"),
    ):
        if ids:
            listed = some(key[:80] for key in ids)
            matched.problems.append(f"{origin}: {counted(len(ids), 'id')} {what}: {listed}. {fix}.")
    return matched


def check_scorable(
    matched: MatchedCaptions, references: Iterable[str], language: str, if_empty: str | None = ""
) -> None:
    """Refuse captions that would score about 0 because of an export or the tokenizer.

    `if_empty` is further advice for captions that are all empty. None allows those.
    """
    origin, texts = matched.origin, list(matched.by_image.values())
    is_empty = all(text.strip(". ") in MISSING_VALUES or not text.strip(". ") for text in texts)
    if texts[1:] and is_empty and if_empty is not None:
        raise CicbenchError(f"{origin} has only empty captions. Export them again.{if_empty}")
    if not language:
        check_spacing(references, texts, origin)


def refuse(problems: Collection[str]) -> None:
    """Raise one error that lists these problems, if there are any."""
    if len(problems) > 1:
        listed = "".join(f"\n- {problem}" for problem in problems)
        raise CicbenchError(f"There are {len(problems)} problems:{listed}")
    if problems:
        raise CicbenchError(*problems)
