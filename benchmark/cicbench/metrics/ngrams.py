"""Words and n-grams as integers, so that NumPy can count them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cicbench.text.protocols import Tokens

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Statistics = dict[str, Floats]
"""Named columns with one number for each image. Every metric is a function of their sums."""

ORDERS = (1, 2, 3, 4)


@dataclass(frozen=True)
class Counts:
    """One entry for each distinct n-gram of each caption."""

    caption: Integers
    gram: Integers
    count: Integers


@dataclass(frozen=True)
class NumberedCaptions:
    words: Integers
    """All captions' words, end to end."""
    lengths: Integers
    counts: list[Counts]
    """For each of ORDERS."""


class Numbering:
    """Numbers the n-grams of a first set of captions from 0, and later ones' new n-grams above."""

    def __init__(self, captions: Sequence[Tokens]):
        self._words: dict[str, int] = {}
        self._keys = [np.empty(0, np.int64) for _ in ORDERS[1:]]
        self.first, self._words, self._keys = self._number(captions)

    def __call__(self, captions: Sequence[Tokens]) -> NumberedCaptions:
        return self._number(captions)[0]

    def _number(
        self, captions: Sequence[Tokens]
    ) -> tuple[NumberedCaptions, dict[str, int], list[Integers]]:
        tokens = list(chain.from_iterable(captions))
        word_ids = dict(self._words)
        for word in dict.fromkeys(tokens):
            word_ids.setdefault(word, len(word_ids))
        words = np.fromiter(map(word_ids.__getitem__, tokens), np.int64, len(tokens))
        lengths = np.fromiter(map(len, captions), np.int64, len(captions))
        owner = np.repeat(np.arange(len(captions)), lengths)
        ends = np.cumsum(lengths)[owner]

        starts, grams = np.arange(len(words)), words
        counts, keys = [_count(owner, grams)], []
        for order, known in zip(ORDERS[1:], self._keys, strict=True):
            fits = starts + order <= ends[starts]
            starts = starts[fits]
            # An n-gram is a shorter one and a word, so its key never outgrows 64 bits.
            distinct, which = np.unique(
                pair(grams[fits], words[starts + order - 1]), return_inverse=True
            )
            place, is_known = look_up(known, distinct)
            grams = np.where(is_known, place, len(known) + np.arange(len(distinct)))[which]
            counts.append(_count(owner[starts], grams))
            keys.append(distinct)
        return NumberedCaptions(words, lengths, counts), word_ids, keys


def pair(high: Integers, low: Integers) -> Integers:
    return high << 32 | low


def unpair(keys: Integers) -> tuple[Integers, Integers]:
    return keys >> 32, keys & 0xFFFFFFFF


def look_up(ordered: Integers, keys: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """Give each key's place in a sorted array, and whether it is really there."""
    place = np.searchsorted(ordered, keys).astype(np.int64, copy=False)
    return place, (ordered.take(place, mode="clip") if len(ordered) else -1) == keys


def sum_by(group: Integers, values: Integers | Floats, groups: int) -> Floats:
    return np.bincount(group, weights=values, minlength=groups).astype(np.float64)


def _count(owner: Integers, grams: Integers) -> Counts:
    keys = np.sort(pair(owner, grams))
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    return Counts(*unpair(keys[firsts]), np.diff(firsts, append=len(keys)))


class ImageGrams:
    """The distinct n-grams of each image's references, of one order. Each is a slot."""

    def __init__(self, counts: Counts, image_of_reference: Integers):
        self.counts = counts
        keys = pair(image_of_reference[counts.caption], counts.gram)
        self._keys, _, self.slot_of_entry = np.unique(keys, return_index=True, return_inverse=True)
        self.image, self.gram = unpair(self._keys)
        self.most = np.zeros(len(self._keys), np.int64)
        """The highest count in any one of the image's references."""
        np.maximum.at(self.most, self.slot_of_entry, counts.count)

    def known(self, hypotheses: Counts) -> Counts:
        """Leave out the n-grams that no reference has, which cannot match for any image."""
        kept = hypotheses.gram <= self.gram.max(initial=-1)
        return Counts(hypotheses.caption[kept], hypotheses.gram[kept], hypotheses.count[kept])

    def clipped_matches(self, hypotheses: Counts, given: Integers) -> Floats:
        """BLEU's count of matches for each image, if image i has the hypothesis `given[i]`."""
        sizes = np.bincount(hypotheses.caption, minlength=len(given))
        image = np.repeat(np.arange(len(given)), sizes[given])
        # The entries are put in the images' order, since keys in order are quicker to look up.
        entry = (np.cumsum(sizes)[given] - np.cumsum(sizes[given]))[image] + np.arange(len(image))
        place, found = look_up(self._keys, pair(image, hypotheses.gram[entry]))
        matches = np.minimum(hypotheses.count[entry[found]], self.most[place[found]])
        return sum_by(image[found], matches, len(given))

    def shared_with(self, hypotheses: Counts) -> Integers:
        """How often the image's hypothesis has each slot's n-gram."""
        place, found = look_up(self._keys, pair(hypotheses.caption, hypotheses.gram))
        shared = np.zeros(len(self._keys), np.int64)
        shared[place[found]] = hypotheses.count[found]
        return shared
