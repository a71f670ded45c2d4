"""What a model lost of a task, in words and in images."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

import msgspec
import numpy as np

from cicbench.metrics.ngrams import Floats
from cicbench.scoring.scorer import TaskScorer

_IMAGES_KEPT = 10


class Fall(msgspec.Struct, frozen=True):
    image_id: str
    before: str
    after: str
    cider_before: float
    cider_after: float


class Forgotten(msgspec.Struct, frozen=True):
    words: dict[str, int]
    """Used rightly when the task was just learned, and for none of its images at the end. With
    the number of images for which a reference had the word too, most first."""
    images: list[Fall]
    """Those whose CIDEr fell most."""


def what_was_forgotten(
    scorer: TaskScorer,
    before: Mapping[str, str],
    after: Mapping[str, str],
    cider_before: Floats,
    cider_after: Floats,
) -> Forgotten:
    ids = scorer.image_ids
    still_used = set(chain.from_iterable(scorer.tokens([after[image_id] for image_id in ids])))
    lost = Counter[str]()
    earlier = scorer.tokens([before[image_id] for image_id in ids])
    for tokens, references in zip(earlier, scorer.references.tokens, strict=True):
        lost.update((set(tokens) - still_used).intersection(chain.from_iterable(references)))

    change = cider_after - cider_before
    falls = [
        Fall(ids[i], before[ids[i]], after[ids[i]], float(cider_before[i]), float(cider_after[i]))
        for i in np.argsort(change, kind="stable")[:_IMAGES_KEPT]
        if change[i] < 0
    ]
    return Forgotten(dict(sorted(lost.items(), key=lambda word: (-word[1], word[0]))), falls)
