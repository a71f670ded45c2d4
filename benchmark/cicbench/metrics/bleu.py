"""BLEU (Papineni et al., 2002), with the smoothing and reference length of pycocoevalcap."""

import numpy as np
from numpy.typing import ArrayLike

from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import ORDERS, Floats, Integers, NumberedCaptions, Statistics, sum_by
from cicbench.metrics.overlap import ReferenceGrams, numbered, once

_TINY, _SMALL = 1e-15, 1e-9


class Bleu(Metric):
    """BLEU up to n-grams of one order. All four orders have the same statistics."""

    def __init__(self, order: int):
        self.key, self.name, self._order = f"bleu{order}", f"BLEU-{order}", order

    def statistics(self, hypotheses: Hypotheses, references: References) -> Statistics:
        return counts_of(hypotheses, references)

    def pool(self, sums: Statistics, images: int) -> Floats:
        return score(sums, self._order)

    def is_baseline(self, sums: Statistics, images: int) -> ArrayLike:
        """With no match, smoothing alone makes the score, which is then tiny but not 0."""
        return sums[f"matches{self._order}"] > 0


@once
def counts_of(hypotheses: Hypotheses, references: References) -> Statistics:
    return counts_for(*numbered(hypotheses, references), np.arange(len(hypotheses.tokens)))


def counts_for(captions: NumberedCaptions, grams: ReferenceGrams, image: Integers) -> Statistics:
    """Compute each image's statistics, if caption i is given to `image[i]`."""
    lengths, matches = captions.lengths[np.argsort(image)], []
    for slots, counts in zip(grams.slots, captions.counts, strict=True):
        entry, slot = slots.find(counts.gram, image[counts.caption])
        clipped = np.minimum(counts.count[entry], slots.most[slot])
        matches.append(sum_by(slots.image[slot], clipped, grams.images))
    closest = closest_lengths(lengths[grams.image], grams.captions.lengths, grams.first)
    return statistics(lengths, closest, matches)


def closest_lengths(lengths: Integers, reference_lengths: Integers, first: Integers) -> Integers:
    """Each image's reference length nearest to its hypothesis's; the shorter on a tie.

    `lengths` has the hypothesis's length for each reference; `first` each image's first reference.
    """
    ranked = np.abs(reference_lengths - lengths) << 32 | reference_lengths
    return np.minimum.reduceat(ranked, first) & 0xFFFFFFFF


def statistics(lengths: Integers, closest: Integers | Floats, matches: list[Floats]) -> Statistics:
    columns = {"length": lengths.astype(np.float64), "reference_length": closest.astype(np.float64)}
    for order, matched in zip(ORDERS, matches, strict=True):
        columns[f"matches{order}"] = matched
        columns[f"ngrams{order}"] = np.maximum(lengths - order + 1, 0).astype(np.float64)
    return columns


def score(sums: Statistics, order: int = 4) -> Floats:
    """Compute BLEU from statistics that are summed over the images."""
    ratio = (sums["length"] + _TINY) / (sums["reference_length"] + _SMALL)
    product = np.ones_like(ratio)
    for each in ORDERS[:order]:
        product = product * (sums[f"matches{each}"] + _TINY) / (sums[f"ngrams{each}"] + _SMALL)
    scores: Floats = product ** (1 / order) * np.exp(np.minimum(0, 1 - 1 / ratio))
    return scores
