"""ROUGE-L (Lin, 2004), as pycocoevalcap computes it."""

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cpdist

from cicbench.metrics.ngrams import Captions, Floats, Integers

_BETA = 1.2


class Rouge:
    def __init__(self, references: Captions, image_of_reference: Integers, first: Integers):
        self._texts = _one_letter_a_word(references)
        self._lengths = np.maximum(references.lengths, 1)
        self._image, self._first = image_of_reference, first

    def scores(self, hypotheses: Captions) -> Floats:
        texts = _one_letter_a_word(hypotheses)
        paired = [texts[image] for image in self._image.tolist()]
        common = cpdist(paired, self._texts, scorer=LCSseq.similarity, dtype=np.int32)
        precision = np.maximum.reduceat(common, self._first) / np.maximum(hypotheses.lengths, 1)
        recall = np.maximum.reduceat(common / self._lengths, self._first)
        weighted = np.where(recall == 0, 1, recall + _BETA**2 * precision)
        scores: Floats = (1 + _BETA**2) * precision * recall / weighted
        return scores


def _one_letter_a_word(captions: Captions) -> list[str]:
    """rapidfuzz is quickest on strings. As in pycocoevalcap, an empty caption is one empty word."""
    letters = (captions.words + 1).astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    ends = np.cumsum(captions.lengths).tolist()
    return [letters[start:end] or "\0" for start, end in zip([0, *ends], ends, strict=False)]
