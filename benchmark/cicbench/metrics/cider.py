"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the references being scored."""

import numpy as np

from cicbench.metrics.ngrams import Captions, Counts, Floats, ImageGrams, Integers, sum_by

_SIGMA = 6.0


class Cider:
    def __init__(self, references: Captions, slots: list[ImageGrams], image_of_reference: Integers):
        self._lengths, self._image = references.lengths, image_of_reference
        self._references_per_image = np.bincount(image_of_reference)
        self._orders = [
            _Order(order, len(self._references_per_image), image_of_reference) for order in slots
        ]

    def scores(self, hypotheses: Captions, shared: list[Integers]) -> Floats:
        """Each image's score. With one image every weight is 0, so it is undefined (NaN)."""
        images = len(self._references_per_image)
        if images == 1:
            return np.full(1, np.nan)
        by_order = zip(self._orders, hypotheses.counts, shared, strict=True)
        similarity = np.mean([order.similarity(own, both) for order, own, both in by_order], axis=0)
        difference = hypotheses.lengths[self._image] - self._lengths
        penalised = similarity * np.exp(-(difference**2) / (2 * _SIGMA**2))
        return 10 * sum_by(self._image, penalised, images) / self._references_per_image


class _Order:
    """The references' tf-idf vectors over the n-grams of one order."""

    def __init__(self, slots: ImageGrams, images: int, image_of_reference: Integers):
        self._slots, self._images, self._image = slots, images, image_of_reference
        # The last weight is for n-grams that no reference has.
        self._idf = np.log(images) - np.log(np.append(np.bincount(slots.gram), 1))
        self._norms = self._norms_of(slots.counts, len(image_of_reference))
        self._weights = slots.counts.count * self._idf[slots.counts.gram] ** 2

    def similarity(self, hypotheses: Counts, shared: Integers) -> Floats:
        """The clipped cosine of each reference and its image's hypothesis."""
        entries = self._slots.counts
        clipped = np.minimum(shared[self._slots.slot_of_entry], entries.count)
        dot = sum_by(entries.caption, clipped * self._weights, len(self._image))
        norms = self._norms * self._norms_of(hypotheses, self._images)[self._image]
        return dot / np.where(norms == 0, 1, norms)

    def _norms_of(self, counts: Counts, captions: int) -> Floats:
        weights = counts.count * self._idf.take(counts.gram, mode="clip")
        return np.sqrt(sum_by(counts.caption, weights**2, captions))
