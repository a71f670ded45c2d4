"""Scoring one set of captions: against any references, or against a task's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath, without_garbage_collection
from cicbench.metrics.description import describe
from cicbench.metrics.metric import GivenMetrics, Metric
from cicbench.metrics.pooling import ByMetric
from cicbench.metrics.registry import ALWAYS_SCORED, COCO_KEYS, find_metrics, needs_images
from cicbench.scoring.caption_matching import (
    CaptionKeys,
    GivenCaptions,
    ReferenceTexts,
    read_stage,
    refuse,
)
from cicbench.scoring.reference_set import ReferenceSet
from cicbench.scoring.signature import benchmark_signature, metric_fields, signature
from cicbench.text.languages import check_script, check_spacing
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
    """Give each metric, and `signature`.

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
    keys = CaptionKeys(id_key, caption_key, reference_key, hypothesis_key)
    keys = keys.for_sources(references, hypotheses)
    scorer = Scorer(references, tokenizer, language=language, **keys._asdict())
    return scorer.score(hypotheses, metrics=metrics, images=images, subset=subset)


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
        keys = CaptionKeys(id_key, caption_key, reference_key, hypothesis_key)
        self._given = ReferenceTexts(references, keys, clean=tokenizer != "none")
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
        """Keys that are named here apply to these hypotheses only."""
        if caption_key and hypothesis_key:
            raise CicbenchError("caption_key and hypothesis_key both name the captions. Give one.")
        if subset and not self._given.have_ids:
            raise CicbenchError("--subset needs image ids, which these files lack. Leave it out.")
        chosen = _find_metrics(metrics, images)
        paired = self._given.pair(
            hypotheses, subset=subset, id_key=id_key, hypothesis_key=hypothesis_key or caption_key
        )
        if not self._language:
            check_spacing((texts[0] for texts in paired.references), paired.hypotheses)
        image_ids = paired.image_ids
        is_whole = len(image_ids) == len(self._given.by_image)
        prepared = self._whole if is_whole else self._prepare(image_ids)
        paths = dict(zip(image_ids, self._paths(image_ids, images), strict=True)) if images else {}
        scores = prepared.score(dict(zip(image_ids, paired.hypotheses, strict=True)), chosen, paths)
        counts = sorted(set(map(len, paired.references)))
        signed = signature(
            text=self._tokenizer,
            language=self._language or None,
            cleaned=paired.cleaned,
            images=len(image_ids),
            references=f"{counts[0]}-{counts[-1]}" if counts[1:] else counts[0],
        )
        return _with_signature(scores, signed, chosen)

    @cached_property
    def _whole(self) -> ReferenceSet:
        return self._prepare(list(self._given.by_image))

    def _prepare(self, image_ids: list[str]) -> ReferenceSet:
        texts, is_plain = self._given.by_image, self._tokenizer == "none"
        split = str.split if is_plain else self._protocol.tokenize
        hypothesis = str.split if is_plain else partial(self._protocol.hypothesis, vocabulary=())
        with without_garbage_collection():
            tokens = {key: [tuple(split(text)) for text in texts[key]] for key in image_ids}
            return ReferenceSet(texts, tokens, hypothesis)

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

    chosen, scored = _find_metrics(metrics, images), ScoredImages(task.benchmark, split)
    matched = read_stage(predictions, scored.wanted, f"The predictions for {task.name}")
    captions, problems = scored.whole_tasks(matched, [task.index])
    refuse(problems)
    paths = scored.paths_for(chosen, images, task.index)
    scores = scored.references(task.index).score(captions, chosen, paths)
    is_cleaned = matched.cleaned or scored.drops_full_stops(captions.values())
    signed = benchmark_signature(task.benchmark, split, is_cleaned, task=task.name)
    return _with_signature(scores, signed, chosen)


def _find_metrics(given: GivenMetrics, images: object) -> list[Metric]:
    metrics = find_metrics(given, ALWAYS_SCORED)
    if not needs_images(metrics, images) and images:
        raise CicbenchError("None of these metrics reads the images, so leave out --images.")
    return metrics


def _with_signature(scores: ByMetric, signed: str, metrics: list[Metric]) -> dict[str, Any]:
    """Every metric of the COCO caption server has a key, even if it was not scored."""
    signed += metric_fields({metric.key: describe(metric) for metric in metrics})
    return {**dict.fromkeys(COCO_KEYS), **scores, "signature": signed}
