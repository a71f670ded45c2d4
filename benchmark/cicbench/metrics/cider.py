"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the references being scored."""

import numpy as np

from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Counts, Floats, ImageGrams, Integers, sum_by
from cicbench.metrics.overlap import ReferenceGrams, numbered, once

_SIGMA = 6.0


class Cider(Metric):
    """With one image every weight is 0, so it is undefined."""

    key, name = "cider", "CIDEr"

    def statistics(self, hypotheses: Hypotheses, references: References) -> Floats:
        captions, grams = numbered(hypotheses, references)
        if grams.images == 1:
            return np.full(1, np.nan)
        by_order = zip(_orders(grams), captions.counts, strict=True)
        similarity = np.mean([order.similarity(counts) for order, counts in by_order], axis=0)
        difference = captions.lengths[grams.image] - grams.captions.lengths
        penalised = similarity * np.exp(-(difference**2) / (2 * _SIGMA**2))
        return 10 * sum_by(grams.image, penalised, grams.images) / np.bincount(grams.image)


@once
def _orders(grams: ReferenceGrams) -> list["_Order"]:
    return [_Order(slots, grams.images, grams.image) for slots in grams.slots]


class _Order:
    """The references' tf-idf vectors over the n-grams of one order."""

    def __init__(self, slots: ImageGrams, images: int, image_of_reference: Integers):
        self._slots, self._images, self._image = slots, images, image_of_reference
        # The last weight is for n-grams that no reference has.
        self._idf = np.log(images) - np.log(np.append(np.bincount(slots.gram), 1))
        self._norms = self._norms_of(slots.counts, len(image_of_reference))
        self._weights = slots.counts.count * self._idf[slots.counts.gram] ** 2

    def similarity(self, hypotheses: Counts) -> Floats:
        """The clipped cosine of each reference and its image's hypothesis."""
        entries, shared = self._slots.counts, np.zeros_like(self._slots.most)
        found, slot = self._slots.find(hypotheses.gram, hypotheses.caption)
        shared[slot] = hypotheses.count[found]
        clipped = np.minimum(shared[self._slots.slot_of_entry], entries.count)
        dot = sum_by(entries.caption, clipped * self._weights, len(self._image))
        norms = self._norms * self._norms_of(hypotheses, self._images)[self._image]
        return dot / np.where(norms == 0, 1, norms)

    def _norms_of(self, counts: Counts, captions: int) -> Floats:
        weights = counts.count * self._idf.take(counts.gram, mode="clip")
        return np.sqrt(sum_by(counts.caption, weights**2, captions))
