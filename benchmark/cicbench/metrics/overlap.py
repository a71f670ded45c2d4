"""The n-grams of hypotheses and of their references, counted once for all metrics."""

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from cicbench.metrics.metric import Hypotheses, References
from cicbench.metrics.ngrams import ImageGrams, NumberedCaptions, number

Value = TypeVar("Value")


def once(compute: Callable[..., Value]) -> Callable[..., Value]:
    """Cache a function by its first argument, for as long as that argument is alive."""
    known: WeakKeyDictionary[object, Value] = WeakKeyDictionary()

    def cached(owner: object, *others: object) -> Value:
        if owner not in known:
            known[owner] = compute(owner, *others)
        return known[owner]

    return cached


class ReferenceGrams:
    """The references as numbered n-grams."""

    def __init__(self, references: References):
        sizes = np.array([len(of_image) for of_image in references.tokens])
        self.images = len(sizes)
        self.image = np.repeat(np.arange(len(sizes)), sizes)
        """The image of each reference."""
        self.first = np.cumsum(sizes) - sizes
        """The first reference of each image."""
        self.captions = number([tokens for of_image in references.tokens for tokens in of_image])
        self.slots = [ImageGrams(counts, self.image) for counts in self.captions.counts]


_reference_grams = once(ReferenceGrams)


@once
def numbered(
    hypotheses: Hypotheses, references: References
) -> tuple[NumberedCaptions, ReferenceGrams]:
    """Return both sides' n-grams under one numbering."""
    grams = _reference_grams(references)
    return number(hypotheses.tokens, like=grams.captions), grams
