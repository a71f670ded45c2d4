"""Image use: the part of BLEU-4 that is lost when each image is given other images' captions."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from cicbench.metrics import bleu
from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.metrics.overlap import numbered

_SHIFTS = 5
_SHIFTED = "shifted_"


class ImageUse(Metric):
    """It is undefined for one image, and exactly 0 if all images have the same caption."""

    key, name = "image_use", "image use"

    def statistics(self, hypotheses: Hypotheses, references: References) -> Statistics:
        own, ids = bleu.counts_of(hypotheses, references), hypotheses.image_ids
        digests = [hashlib.sha256(f"0:{image_id}".encode()).digest() for image_id in ids]
        order = np.array(sorted(range(len(ids)), key=digests.__getitem__))
        sides, places = numbered(hypotheses, references), np.argsort(order)
        rotations = (np.roll(order, k)[places] for k in range(1, min(_SHIFTS + 1, len(ids))))
        shifts = [bleu.counts_for(*sides, images) for images in rotations]
        shifts = shifts or [{name: np.full(1, np.nan) for name in own}]
        # Means pool as the sums would, and for a constant caption equal its own counts to the bit.
        return own | {_SHIFTED + name: np.mean([s[name] for s in shifts], axis=0) for name in own}

    def pool(self, sums: Statistics, images: int) -> Floats:
        shifted = {name: sums[_SHIFTED + name] for name in sums if _SHIFTED + name in sums}
        return bleu.score(sums) - bleu.score(shifted)

    def is_baseline(self, sums: Statistics, images: int) -> ArrayLike:
        """As for BLEU-4, a score that smoothing alone has made is no baseline."""
        return (sums["matches4"] > 0) & (self.pool(sums, images) > 0)
