"""Scoring any captions against any references, with no benchmark."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, unknown
from cicbench.io.files import StrPath, without_garbage_collection
from cicbench.metrics.calls import started
from cicbench.metrics.description import describe
from cicbench.metrics.inputs import Hypotheses, References
from cicbench.metrics.meteor import with_meteor
from cicbench.metrics.metric import GivenMetrics
from cicbench.metrics.pooling import measure, pool
from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics, needs_images
from cicbench.scoring.caption_input import CaptionKeys, GivenCaptions, ReferenceTexts
from cicbench.scoring.signature import metric_fields, signature
from cicbench.text.languages import check_script
from cicbench.text.protocols import text_protocol

_TOKENIZERS = ("standard", "none")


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
    ):
        if tokenizer not in _TOKENIZERS:
            raise unknown("tokenizer", tokenizer, _TOKENIZERS)
        if language and tokenizer == "none":
            raise CicbenchError("--language and --tokenizer none are two tokenizers. Give one.")
        self._tokenizer, self._language = tokenizer, (language or "").lower()
        self._protocol = text_protocol("standard", language=self._language)
        keys = CaptionKeys(id_key, caption_key)
        split = self._protocol.tokenize if tokenizer == "standard" else str.split
        with without_garbage_collection():
            self._given = ReferenceTexts(references, keys, clean=tokenizer != "none")
            by_image = self._given.by_image
            self._tokens = {
                image_id: [tuple(split(text)) for text in texts]
                for image_id, texts in by_image.items()
            }
        if not language:
            check_script([text for texts in by_image.values() for text in texts], "The references")
        self._prepared: References | None = None

    def score(
        self,
        hypotheses: GivenCaptions,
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
        paired = self._given.pair(
            hypotheses, subset=subset, id_key=id_key, hypothesis_key=caption_key
        )
        image_ids = paired.image_ids
        if len(image_ids) < len(self._tokens):
            references = self._references(image_ids)
        else:
            references = self._prepared = self._prepared or self._references(image_ids)
        tokens = [
            self._protocol.hypothesis(text, ()) if self._tokenizer == "standard" else text.split()
            for text in paired.hypotheses
        ]
        paths = self._paths(image_ids, images) if needs_images(chosen, images) else []
        scored = Hypotheses(image_ids, paired.hypotheses, tokens, paths)
        with started(chosen):
            statistics = measure(scored, references, chosen)
            scores = pool(statistics, chosen)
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


def score(
    references: GivenCaptions,
    hypotheses: GivenCaptions,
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
    keys = CaptionKeys(id_key, caption_key).for_sources(references, hypotheses)
    scorer = Scorer(
        references, tokenizer, language=language, id_key=id_key, caption_key=keys.caption_key
    )
    wanted = with_meteor(metrics, meteor)
    return scorer.score(
        hypotheses, metrics=wanted, images=images, subset=subset, caption_key=keys.hypothesis_key
    )
