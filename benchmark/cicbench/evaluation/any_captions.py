"""Scoring any captions against any references, with no benchmark."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from cicbench.errors import CicbenchError, unknown
from cicbench.evaluation.predictions import (
    SUFFIXES,
    Prediction,
    Predictions,
    as_predictions,
    match_predictions,
    missing_captions,
    read_predictions,
    refuse,
)
from cicbench.evaluation.signature import signature
from cicbench.files import StrPath, convert, parse_json, read_text, split_lines
from cicbench.ids import IdMatcher, plain_id
from cicbench.metrics.meteor import meteor_if
from cicbench.metrics.pooling import pool
from cicbench.metrics.references import References
from cicbench.text.cleaning import clean_caption
from cicbench.text.protocols import TextProtocol

GivenReferences = (
    StrPath | Sequence[StrPath] | Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]
)
GivenHypotheses = StrPath | Sequence[str] | Predictions

_TOKENIZERS = ("standard", "none")


class _Annotation(msgspec.Struct):
    image_id: int | str
    caption: str


class _CocoCaptions(msgspec.Struct):
    annotations: list[_Annotation]


class Scorer:
    """References, prepared once for any number of systems. `score` explains the arguments."""

    def __init__(self, references: GivenReferences, tokenizer: str = "standard"):
        if tokenizer not in _TOKENIZERS:
            raise unknown("tokenizer", tokenizer, _TOKENIZERS)
        self._tokenizer, self._protocol = tokenizer, TextProtocol()
        by_image, self._have_ids = _references(references)
        if bare := [image_id for image_id, texts in by_image.items() if not texts]:
            raise CicbenchError(f"Image {bare[0]} has no reference. Give every image one or more.")
        if not by_image:
            raise CicbenchError("The references hold no captions.")
        split = self._protocol.tokenize if tokenizer == "standard" else str.split
        self._tokens = {
            image_id: [split(clean_caption(text, "The references")) for text in texts]
            for image_id, texts in by_image.items()
        }
        self._matcher = IdMatcher(dict.fromkeys(by_image, ""))
        self._prepared: References | None = None

    def score(
        self, hypotheses: GivenHypotheses, *, meteor: bool = False, subset: bool = False
    ) -> dict[str, Any]:
        captions = self._captions(hypotheses, subset)
        image_ids = [image_id for image_id in self._tokens if image_id in captions]
        if len(image_ids) < len(self._tokens):
            references = References([self._tokens[image_id] for image_id in image_ids])
        else:
            references = self._prepared = self._prepared or References(list(self._tokens.values()))
        tokens = [
            self._protocol.hypothesis(text, ()) if self._tokenizer == "standard" else text.split()
            for text in map(captions.__getitem__, image_ids)
        ]
        with meteor_if(meteor) as java:
            scores = pool(references.statistics(tokens, java))
        counts = sorted({len(found) for found in references.by_image})
        span = f"{counts[0]}-{counts[-1]}" if counts[1:] else counts[0]
        described = signature(text=self._tokenizer, images=len(image_ids), references=span)
        return {**scores, "signature": described}

    def _captions(self, hypotheses: GivenHypotheses, subset: bool) -> dict[str, str]:
        predictions, have_ids, origin = _hypotheses(hypotheses)
        if have_ids != self._have_ids and predictions:
            raise CicbenchError(
                f"{origin} and the references are of different kinds. Give both with image ids "
                "(.json, .jsonl, .csv), or both in the same order (.txt)."
            )
        if not self._have_ids and len(predictions) != len(self._tokens):
            raise CicbenchError(
                f"{origin} has {len(predictions):,} captions, and the references are for "
                f"{len(self._tokens):,} images. They must be aligned; a blank line counts."
            )
        images_are = "images of the references"
        captions, problems = match_predictions(
            predictions, self._matcher, f"the {images_are}", origin
        )
        if predictions and not subset:
            missing = missing_captions(captions, list(self._tokens), images_are, origin)
            problems += [
                f"{problem} To score only the others, use --subset." for problem in missing
            ]
        refuse(problems)
        return captions


def score(
    references: GivenReferences,
    hypotheses: GivenHypotheses,
    *,
    tokenizer: str = "standard",
    meteor: bool = False,
    subset: bool = False,
) -> dict[str, Any]:
    """Give each metric, and `signature`.

    `references` is one or more files (COCO JSON, or line-aligned text), or a list of references
    for each image: in a list, or by image id. `hypotheses` is a file, or a caption for each image
    in the same manner. `tokenizer="none"` splits at spaces only, as nlg-eval does. `subset` allows
    hypotheses for only some of the references' images.
    """
    return Scorer(references, tokenizer).score(hypotheses, meteor=meteor, subset=subset)


def _references(given: GivenReferences) -> tuple[dict[str, list[str]], bool]:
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
    by_image: dict[str, list[str]] = {}
    for path in paths:
        for record in _annotations(path):
            written = str(record.image_id)
            by_image.setdefault(plain_id(written) if written.isdigit() else written, []).append(
                record.caption
            )
    return by_image, True


def _annotations(path: Path) -> list[_Annotation]:
    if path.suffix.lower() == ".json":
        parsed: Any = parse_json(
            read_text(path), cast(Any, _CocoCaptions | list[_Annotation]), path
        )
        return parsed if isinstance(parsed, list) else list(parsed.annotations)
    return convert(msgspec.to_builtins(read_predictions(path)), list[_Annotation], path)


def _aligned(paths: list[Path]) -> list[list[str]]:
    files = [split_lines(read_text(path)) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) != len(files[0]):
            raise CicbenchError(
                f"{paths[0]} has {len(files[0]):,} lines, and {path} has {len(lines):,}. "
                "They must be aligned; a blank line counts."
            )
    return [list(texts) for texts in zip(*files, strict=True)]


def _by_place(references: list[list[str]]) -> dict[str, list[str]]:
    return {str(place): texts for place, texts in enumerate(references, start=1)}


def _hypotheses(given: GivenHypotheses) -> tuple[list[Prediction], bool, object]:
    """Give the predictions, whether they have image ids rather than places, and their origin."""
    origin: object = "The hypotheses"
    if isinstance(given, str | os.PathLike):
        origin = path = Path(given)
        if path.suffix.lower() in SUFFIXES:
            return read_predictions(path), True, origin
        given = split_lines(read_text(path))
    items: Any = given if hasattr(given, "items") else list(given)
    if isinstance(items, list) and not any(isinstance(item, Mapping) for item in items):
        return [Prediction(place, text) for place, text in enumerate(items, start=1)], False, origin
    return as_predictions(items, origin), True, origin
