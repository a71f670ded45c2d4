"""Scoring any captions against any references, with no benchmark."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, counted, some, unknown
from cicbench.evaluation.any_references import GivenReferences, as_references
from cicbench.evaluation.predictions import (
    SUFFIXES,
    Prediction,
    Predictions,
    as_predictions,
    match_predictions,
    missing_captions,
    read_caption_lines,
    read_predictions,
    refuse,
)
from cicbench.evaluation.signature import signature
from cicbench.io.cleaning import clean_caption
from cicbench.io.files import StrPath
from cicbench.io.ids import IdMatcher
from cicbench.metrics.meteor import meteor_if
from cicbench.metrics.pooling import pool
from cicbench.metrics.references import References
from cicbench.notices import notice
from cicbench.text.protocols import TextProtocol

GivenHypotheses = StrPath | Sequence[str] | Predictions

_TOKENIZERS = ("standard", "none")


class Scorer:
    """References, prepared once for any number of systems. `score` explains the arguments."""

    def __init__(self, references: GivenReferences, tokenizer: str = "standard"):
        if tokenizer not in _TOKENIZERS:
            raise unknown("tokenizer", tokenizer, _TOKENIZERS)
        self._tokenizer, self._protocol = tokenizer, TextProtocol()
        by_image, self._have_ids = as_references(references)
        if bare := [image_id for image_id, texts in by_image.items() if not texts]:
            raise CicbenchError(f"Image {bare[0]} has no reference. Give every image one or more.")
        if not by_image:
            raise CicbenchError("The references hold no captions.")
        split = self._protocol.tokenize if tokenizer == "standard" else str.split
        self._tokens = {
            image_id: [split(clean_caption(text, "The references")) for text in texts]
            for image_id, texts in by_image.items()
        }
        if blank := [image_id for image_id, found in self._tokens.items() if not all(found)]:
            notice(
                f"A reference is empty for {counted(len(blank), 'image')} ({some(blank, 2)}). It "
                "counts, and changes BLEU and CIDEr. To give some images fewer, use image ids."
            )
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


def _hypotheses(given: GivenHypotheses) -> tuple[list[Prediction], bool, object]:
    """Give the predictions, whether they have image ids rather than places, and their origin."""
    origin: object = "The hypotheses"
    if isinstance(given, str | os.PathLike):
        origin = path = Path(given)
        if path.suffix.lower() in SUFFIXES:
            return read_predictions(path), True, origin
        given = read_caption_lines(path)
    items: Any = given if hasattr(given, "items") else list(given)
    if isinstance(items, list) and not any(isinstance(item, Mapping) for item in items):
        return [Prediction(place, text) for place, text in enumerate(items, start=1)], False, origin
    return as_predictions(items, origin), True, origin
