"""BLEU (Papineni et al., 2002), with the smoothing and reference length of pycocoevalcap."""

import numpy as np

from cicbench.metrics.ngrams import ORDERS, Floats, ImageGrams, Integers, Statistics, sum_by

_TINY, _SMALL = 1e-15, 1e-9


def closest_lengths(lengths: Integers, reference_lengths: Integers, first: Integers) -> Integers:
    """Each image's reference length nearest to its hypothesis's; the shorter on a tie.

    `lengths` has the hypothesis's length for each reference; `first` each image's first reference.
    """
    ranked = np.abs(reference_lengths - lengths) << 32 | reference_lengths
    return np.minimum.reduceat(ranked, first) & 0xFFFFFFFF


def clipped_matches(slots: ImageGrams, shared: Integers, images: int) -> Floats:
    return sum_by(slots.image, np.minimum(shared, slots.most), images)


def statistics(lengths: Integers, closest: Integers | Floats, matches: list[Floats]) -> Statistics:
    columns = {"length": lengths.astype(np.float64), "reference_length": closest.astype(np.float64)}
    for order, matched in zip(ORDERS, matches, strict=True):
        columns[f"matches{order}"] = matched
        columns[f"ngrams{order}"] = np.maximum(lengths - order + 1, 0).astype(np.float64)
    return columns


def pool(totals: Statistics) -> Statistics:
    """BLEU-1 to 4 from statistics summed over the images."""
    ratio = (totals["length"] + _TINY) / (totals["reference_length"] + _SMALL)
    brevity = np.exp(np.minimum(0, 1 - 1 / ratio))
    scores, product = {}, np.ones_like(ratio)
    for order in ORDERS:
        product = (
            product * (totals[f"matches{order}"] + _TINY) / (totals[f"ngrams{order}"] + _SMALL)
        )
        scores[f"bleu{order}"] = product ** (1 / order) * brevity
    return scores
