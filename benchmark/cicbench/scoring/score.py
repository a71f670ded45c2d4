"""Scoring one set of captions: against any references, or against a task's."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cicbench.captions.columns import Keys
from cicbench.captions.reader import CaptionTable, read_captions
from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath, without_garbage_collection
from cicbench.metrics.description import describe
from cicbench.metrics.metric import GivenMetrics, Metric
from cicbench.metrics.pooling import ByMetric
from cicbench.metrics.registry import ALWAYS_SCORED, COCO_KEYS, find_metrics, needs_images
from cicbench.scoring.caption_matching import GivenCaptions, check_scorable, refuse
from cicbench.scoring.reference_set import ImageReferences, ReferenceSet
from cicbench.scoring.reference_texts import ReferenceTexts
from cicbench.scoring.signature import metric_fields, signature
from cicbench.text.languages import check_script
from cicbench.text.protocols import text_protocol

if TYPE_CHECKING:
    from cicbench.splits.benchmark import Task

_TOKENIZERS = ("standard", "none")


def score(
    references: GivenCaptions,
    hypotheses: GivenCaptions,
    *,
    tokenizer: str = "standard",
    metrics: GivenMetrics = (),
    images: StrPath | Sequence[StrPath] = (),
    subset: bool = False,
    language: str | None = None,
    id_key: str | None = None,
    caption_key: str | None = None,
    reference_key: str | None = None,
    hypothesis_key: str | None = None,
) -> dict[str, Any]:
    """Score hypotheses against references, and return each metric and `signature`.

    Each side is a file, a pandas frame, a list of records, `{image id: captions}`, or a list with
    one entry for each image. `references` may also be a list of files. `id_key`, `reference_key`
    and `hypothesis_key` name columns that have unusual headings, and may be dotted paths.
    `caption_key` serves a side that has no key of its own. `language` is a code such as "zh", and
    chooses spaCy's tokenizer for it. `tokenizer="none"` splits at spaces only, as nlg-eval does.
    `subset` scores only the images that both sides have.

    BLEU, ROUGE-L and CIDEr are always scored. `metrics` adds others, each as a key such as
    "meteor", as `module:Class`, or as a `Metric`. `images` is the folder of images, for a metric
    that needs them.
    """
    if not hypothesis_key and _identity(references) == _identity(hypotheses):
        caption_key, hypothesis_key = None, caption_key  # in one file, it names the model's text
    keys = {"id_key": id_key, "caption_key": caption_key, "reference_key": reference_key}
    scorer = Scorer(references, tokenizer, language=language, hypothesis_key=hypothesis_key, **keys)
    return scorer.score(hypotheses, metrics=metrics, images=images, subset=subset)


def _identity(given: Any) -> object:
    only = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    return os.path.realpath(only) if isinstance(only, os.PathLike | str) else id(given)


class Scorer:
    """References, prepared once for any number of systems. `score` explains the arguments."""

    def __init__(
        self,
        references: GivenCaptions,
        tokenizer: str = "standard",
        *,
        language: str | None = None,
        id_key: str | None = None,
        caption_key: str | None = None,
        reference_key: str | None = None,
        hypothesis_key: str | None = None,
    ):
        if tokenizer not in _TOKENIZERS:
            raise unknown("tokenizer", tokenizer, _TOKENIZERS)
        if language and tokenizer == "none":
            raise CicbenchError("--language and --tokenizer none are two tokenizers. Give one.")
        self._tokenizer, self._language = tokenizer, (language or "").lower()
        self._protocol = text_protocol("standard", language=self._language)
        self._shared_keys, self._hypothesis_key = Keys(id_key, caption_key), hypothesis_key
        keys = Keys(id_key, reference_key or caption_key)
        with without_garbage_collection():
            self._given = ReferenceTexts(references, keys, clean=tokenizer != "none")
        Keys(caption=reference_key).check_found(self._given.header)
        if not language:
            texts = [text for texts in self._given.by_image.values() for text in texts]
            check_script(texts, "The references", only_at_spaces=tokenizer == "none")

    def score(
        self,
        hypotheses: GivenCaptions,
        *,
        metrics: GivenMetrics = (),
        images: StrPath | Sequence[StrPath] = (),
        subset: bool = False,
        id_key: str | None = None,
        caption_key: str | None = None,
        hypothesis_key: str | None = None,
    ) -> dict[str, Any]:
        """Score one system. Keys that are named here apply to these hypotheses only."""
        chosen = find_metrics(metrics, ALWAYS_SCORED)
        own_keys = Keys(id_key, hypothesis_key or caption_key or self._hypothesis_key)
        matched = self._given.pair(self._read(hypotheses, own_keys), subset)
        references = self._given.by_image
        image_ids = [key for key in references if key in matched.by_image]
        check_scorable(matched, (references[key][0] for key in image_ids), self._language)
        is_whole = len(image_ids) == len(references)
        prepared = self._whole if is_whole else self._prepare(image_ids)
        files = self._paths(image_ids, images) if needs_images(chosen, images) else []
        paths = dict(zip(image_ids, files, strict=False))
        scores = prepared.score(matched.by_image, chosen, paths)
        counts = sorted({len(references[key]) for key in image_ids})
        signed = signature(
            text=self._tokenizer,
            language=self._language or None,
            cleaned=matched.cleaned,
            images=len(image_ids),
            references=f"{counts[0]}-{counts[-1]}" if counts[1:] else counts[0],
        )
        return _with_signature(scores, signed, chosen)

    def _read(self, hypotheses: GivenCaptions, own: Keys) -> CaptionTable:
        shared = self._shared_keys
        keys = Keys(own.image or shared.image, own.caption or shared.caption)
        table = read_captions(
            hypotheses, keys, name="The hypotheses", required=["caption"], from_model=True
        )
        own.check_found(table.header)
        shared.check_found(self._given.header + table.header)
        if not keys.image:
            self._given.check_clear_ids(table)
        if shared.caption and not own.caption and table.rows == self._given.tables[0].rows:
            raise CicbenchError(
                f"{table.origin}: --caption-key would score a column against its own copy. Name "
                "the two sides with --reference-key and --hypothesis-key."
            )
        return table

    @cached_property
    def _whole(self) -> ReferenceSet:
        return self._prepare(list(self._given.by_image))

    def _prepare(self, image_ids: list[str]) -> ReferenceSet:
        is_plain, images = self._tokenizer == "none", {}
        split = str.split if is_plain else self._protocol.tokenize
        hypothesis = str.split if is_plain else partial(self._protocol.hypothesis, vocabulary=())
        with without_garbage_collection():
            for key in image_ids:
                texts = self._given.by_image[key]
                images[key] = ImageReferences(texts, [tuple(split(t)) for t in texts], hypothesis)
            return ReferenceSet(images)

    def _paths(self, image_ids: list[str], folders: StrPath | Sequence[StrPath]) -> list[Path]:
        from cicbench.features.image_folders import ImageFolder, find_images  # slow to import

        if self._given.tables[0].ids_from == "order":
            raise CicbenchError(
                "The captions have no image ids, so their images cannot be found. Give both the "
                "references and the hypotheses with image ids or file names."
            )
        names = self._given.file_names
        if all(names[key] for key in image_ids):
            return find_images([names[key] for key in image_ids], folders, among=names.values())
        return ImageFolder(folders).find_by_id(image_ids, "give file names in the references")


def score_task(
    task: Task,
    predictions: GivenCaptions,
    split: str = "val",
    *,
    metrics: GivenMetrics = (),
    images: StrPath | Sequence[StrPath] | None = None,
) -> dict[str, Any]:
    """Score `{image id: caption}` for all of a task's images: each metric, and `signature`.

    `metrics` and `images` are as for `score`.
    """
    from cicbench.scoring.stages import ScoredImages  # it imports pandas, and `score` does not

    chosen, scored = find_metrics(metrics, ALWAYS_SCORED), ScoredImages(task.benchmark, split)
    matched = scored.read(predictions, f"The predictions for {task.name}", [task.index])
    refuse(matched.problems)
    scored.check_scorable(matched)
    paths = scored.paths_for(chosen, images, task.index)
    scores = scored.references(task.index).score(matched.by_image, chosen, paths)
    return _with_signature(scores, scored.signature(matched.cleaned, task=task.name), chosen)


def _with_signature(scores: ByMetric, signed: str, metrics: list[Metric]) -> dict[str, Any]:
    """Add the signature, and None for each metric of the COCO server that was not scored."""
    signed += metric_fields({metric.key: describe(metric) for metric in metrics})
    return {**dict.fromkeys(COCO_KEYS), **scores, "signature": signed}
