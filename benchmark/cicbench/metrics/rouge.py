"""ROUGE-L (Lin, 2004), as pycocoevalcap computes it."""

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cpdist

from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Floats, NumberedCaptions
from cicbench.metrics.overlap import ReferenceGrams, numbered, once

_BETA = 1.2


class RougeL(Metric):
    """An F-measure of the longest common subsequence, with the best reference for each side."""

    key, name = "rouge_l", "ROUGE-L"

    def statistics(self, hypotheses: Hypotheses, references: References) -> Floats:
        captions, grams = numbered(hypotheses, references)
        texts = _as_strings(captions)
        paired = [texts[image] for image in grams.image.tolist()]
        common = cpdist(paired, _reference_texts(grams), scorer=LCSseq.similarity, dtype=np.int32)
        precision = np.maximum.reduceat(common, grams.first) / np.maximum(captions.lengths, 1)
        recall = np.maximum.reduceat(common / np.maximum(grams.captions.lengths, 1), grams.first)
        weighted = np.where(recall == 0, 1, recall + _BETA**2 * precision)
        scores: Floats = (1 + _BETA**2) * precision * recall / weighted
        return scores


@once
def _reference_texts(grams: ReferenceGrams) -> list[str]:
    return _as_strings(grams.captions)


def _as_strings(captions: NumberedCaptions) -> list[str]:
    """Encode each word as one character, since rapidfuzz is fastest on strings."""
    letters = (captions.words + 1).astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    ends = np.cumsum(captions.lengths).tolist()
    # As in pycocoevalcap, an empty caption is one empty word.
    return [letters[start:end] or "\0" for start, end in zip([0, *ends], ends, strict=False)]
