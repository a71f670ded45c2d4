"""Scoring any captions against any references, with no benchmark."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, counted, some, unknown
from cicbench.io.captions import Captions, read_captions
from cicbench.io.files import StrPath
from cicbench.io.garbage import without_garbage_collection
from cicbench.io.headings import Keys
from cicbench.io.ids import IdMatcher, id_text
from cicbench.metrics.calls import started
from cicbench.metrics.description import describe
from cicbench.metrics.inputs import Hypotheses, References
from cicbench.metrics.meteor import with_meteor
from cicbench.metrics.metric import GivenMetrics
from cicbench.metrics.pooling import measure, pool
from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics, needs_images
from cicbench.notices import notice
from cicbench.scoring.any_references import GivenReferences, read_references
from cicbench.scoring.predictions import (
    Predictions,
    match_predictions,
    missing_captions,
    predictions_of,
    refuse,
    report_copies,
)
from cicbench.scoring.signature import metric_fields, signature
from cicbench.text.languages import report_script
from cicbench.text.protocols import text_protocol

GivenHypotheses = StrPath | Predictions

_TOKENIZERS = ("standard", "none")


class Scorer:
    """References, prepared once for any number of systems. `score` explains the arguments."""

    def __init__(
        self,
        references: GivenReferences,
        tokenizer: str = "standard",
        *,
        language: str | None = None,
        id_key: str | None = None,
        caption_key: str | None = None,
    ):
        if tokenizer not in _TOKENIZERS:
            raise unknown("tokenizer", tokenizer, _TOKENIZERS)
        if language and tokenizer == "none":
            raise CicbenchError("--language and --tokenizer none are two tokenizers. Give one.")
        self._tokenizer, self._language = tokenizer, (language or "").lower()
        self._protocol = text_protocol("standard", language=self._language)
        self._keys = Keys(id_key, caption_key)
        split = self._protocol.tokenize if tokenizer == "standard" else str.split
        with without_garbage_collection():
            self._given = read_references(references, self._keys)
            by_image = self._given.by_image
            self._tokens = {
                image_id: [tuple(split(text)) for text in texts]
                for image_id, texts in by_image.items()
            }
        if not language:
            report_script([text for texts in by_image.values() for text in texts], "The references")
        if blank := [image_id for image_id, found in self._tokens.items() if not all(found)]:
            notice(
                f"A reference is empty for {counted(len(blank), 'image')} ({some(blank, 2)}). It "
                "counts, and changes BLEU and CIDEr. To give some images fewer, use image ids."
            )
        self._matcher = IdMatcher(self._given.file_names)
        self._prepared: References | None = None

    def score(
        self,
        hypotheses: GivenHypotheses,
        *,
        metrics: GivenMetrics = (),
        images: StrPath | Sequence[StrPath] = (),
        meteor: bool = False,
        subset: bool = False,
        id_key: str | None = None,
        caption_key: str | None = None,
    ) -> dict[str, Any]:
        """Keys that are named here apply to these hypotheses only."""
        chosen = find_metrics(with_meteor(metrics, meteor), ALWAYS_SCORED)
        keys = Keys(id_key or self._keys.image, caption_key or self._keys.caption)
        given = read_captions(hypotheses, keys, name="The hypotheses")
        Keys(id_key, caption_key).check_found(given.header)
        self._keys.check_found(self._given.header + given.header)
        captions = self._captions(given, subset)
        image_ids = [image_id for image_id in self._tokens if image_id in captions]
        if len(image_ids) < len(self._tokens):
            references = self._references(image_ids)
        else:
            references = self._prepared = self._prepared or self._references(image_ids)
        tokens = [
            self._protocol.hypothesis(text, ()) if self._tokenizer == "standard" else text.split()
            for text in map(captions.__getitem__, image_ids)
        ]
        paths = self._paths(image_ids, images) if needs_images(chosen, images) else []
        scored = Hypotheses(image_ids, map(captions.__getitem__, image_ids), tokens, paths)
        with started(chosen):
            statistics = measure(scored, references, chosen)
            scores = pool(statistics, chosen)
        report_copies(statistics["rouge_l"].mean(), given.origin)
        counts = sorted({len(found) for found in references.tokens})
        described = signature(
            text=self._tokenizer,
            language=self._language or None,
            images=len(image_ids),
            references=f"{counts[0]}-{counts[-1]}" if counts[1:] else counts[0],
        )
        described += metric_fields({metric.key: describe(metric) for metric in chosen})
        return {**scores, "signature": described}

    def _references(self, image_ids: list[str]) -> References:
        texts, tokens = self._given.by_image, self._tokens
        return References((texts[key] for key in image_ids), (tokens[key] for key in image_ids))

    def _paths(self, image_ids: list[str], folders: StrPath | Sequence[StrPath]) -> list[Path]:
        from cicbench.features.image_folders import ImageFolder, find_images  # slow to import

        if not self._given.have_ids:
            raise CicbenchError(
                "The captions have no image ids, so their images cannot be found. Give both the "
                "references and the hypotheses with image ids or file names."
            )
        names = self._given.file_names
        if all(names[key] for key in image_ids):
            return find_images([names[key] for key in image_ids], folders, among=names.values())
        return ImageFolder(folders).find_by_id(image_ids, "give file names in the references")

    def _captions(self, given: Captions, subset: bool) -> dict[str, str]:
        predictions, origin, have_ids = predictions_of(given), given.origin, self._given.have_ids
        if predictions and have_ids == (given.ids_from == "order"):
            raise CicbenchError(
                f"{origin} and the references are of different kinds: only one has image ids. "
                "Give both with image ids, or both in the same order."
            )
        if not have_ids and len(given.rows) != len(self._tokens):
            raise CicbenchError(
                f"{origin} has {len(given.rows):,} captions, and the references are for "
                f"{len(self._tokens):,} images. They must be aligned; a blank line counts."
            )
        extra = {
            written: None
            for each in predictions
            if (written := id_text(each.image_id)) and self._matcher.find(written) is None
        }
        if subset and 0 < len(extra) < len(predictions):
            left_out = counted(len(extra), "image")
            notice(f"{origin}: left out {left_out} that the references lack: {some(extra)}.")
            predictions = [each for each in predictions if id_text(each.image_id) not in extra]
        images_are = "images of the references"
        captions, problems = match_predictions(
            predictions, self._matcher, f"the {images_are}", origin
        )
        if predictions and not subset:
            missing = missing_captions(captions, list(self._tokens), images_are, origin)
            problems += missing
            if captions and (missing or extra):
                problems[-1] += " To score only the images that both have, use --subset."
        refuse(problems)
        return captions


def score(
    references: GivenReferences,
    hypotheses: GivenHypotheses,
    *,
    tokenizer: str = "standard",
    metrics: GivenMetrics = (),
    images: StrPath | Sequence[StrPath] = (),
    meteor: bool = False,
    subset: bool = False,
    language: str | None = None,
    id_key: str | None = None,
    caption_key: str | None = None,
) -> dict[str, Any]:
    """Give each metric, and `signature`.

    Each side is a file, a pandas frame, a list of records, `{image id: captions}`, or a list with
    one entry for each image. `references` may also be a list of files. `id_key` and `caption_key`
    name columns that have unusual headings. `language` is a code such as "zh", and chooses
    spaCy's tokenizer for it. `tokenizer="none"` splits at spaces only, as nlg-eval does. `subset`
    scores only the images that both sides have.

    BLEU, ROUGE-L and CIDEr are always scored. `metrics` adds others, each as a key such as
    "similarity", as `module:Class`, or as a `Metric`; `meteor=True` adds "meteor". `images` is
    the folder of images, for a metric that needs them.
    """
    # In one file that holds both sides, the named key is the model's text and not the truth.
    is_one_source = _identity(references) == _identity(hypotheses)
    shared_key, own_key = (None, caption_key) if is_one_source else (caption_key, None)
    scorer = Scorer(references, tokenizer, language=language, id_key=id_key, caption_key=shared_key)
    wanted = with_meteor(metrics, meteor)
    return scorer.score(
        hypotheses, metrics=wanted, images=images, subset=subset, caption_key=own_key
    )


def _identity(given: Any) -> object:
    only = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    return os.path.realpath(only) if isinstance(only, os.PathLike | str) else id(given)
