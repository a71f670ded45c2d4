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
_LARGE_PRIME = 2_654_435_761


@dataclass(frozen=True)
class Counts:
    """One entry for each distinct n-gram of each caption, in the order of the n-grams."""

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
    word_ids: dict[str, int]
    keys: list[Integers]
    """For each order above 1, the distinct n-grams as sorted pairs of a word and a shorter one."""


def number(captions: Sequence[Tokens], like: NumberedCaptions | None = None) -> NumberedCaptions:
    """Number words and n-grams from 0, or as in `like` and with any new ones above those."""
    tokens, word_ids = list(chain.from_iterable(captions)), dict(like.word_ids if like else {})
    for word in dict.fromkeys(tokens):
        word_ids.setdefault(word, len(word_ids))
    words = np.fromiter(map(word_ids.__getitem__, tokens), np.int64, len(tokens))
    lengths = np.fromiter(map(len, captions), np.int64, len(captions))
    owner = np.repeat(np.arange(len(captions)), lengths)
    is_first = np.diff(owner, prepend=-1) > 0

    # An n-gram is a word before a shorter one. Those are in order, so a stable sort by the
    # word puts the n-grams in order, and the uses of each in the order of the captions.
    narrow = words.astype(np.min_scalar_type(len(word_ids)))  # 16 bits sort in linear time
    starts = np.argsort(narrow, kind="stable")
    grams = words[starts]
    counts, keys = [_count(grams, owner[starts])], []
    for known in like.keys if like else [np.empty(0, np.int64) for _ in ORDERS[1:]]:
        shorter = np.flatnonzero(~is_first[starts])
        shorter = shorter[np.argsort(narrow[starts[shorter] - 1], kind="stable")]
        starts = starts[shorter] - 1
        distinct, _, uses = _runs(pair(words[starts], grams[shorter]))
        place, is_known = look_up(known, distinct)
        grams = np.where(is_known, place, len(known) + np.arange(len(distinct))).repeat(uses)
        counts.append(_count(grams, owner[starts]))
        keys.append(distinct)
    return NumberedCaptions(words, lengths, counts, word_ids, keys)


def pair(high: Integers, low: Integers) -> Integers:
    return high << 32 | low


def unpair(keys: Integers) -> tuple[Integers, Integers]:
    return keys >> 32, keys & 0xFFFFFFFF


def look_up(ordered: Integers, keys: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """Find each key's index in a sorted array, and whether it is really there."""
    place = np.searchsorted(ordered, keys).astype(np.int64, copy=False)
    return place, np.equal(ordered.take(place, mode="clip") if len(ordered) else -1, keys)


def sum_by(group: Integers, values: Integers | Floats, groups: int) -> Floats:
    return np.bincount(group, weights=values, minlength=groups).astype(np.float64)


def _runs(keys: Integers) -> tuple[Integers, Integers, Integers]:
    """Return the key, the start and the length of each run of equal keys."""
    starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    return keys[starts], starts, np.diff(starts, append=len(keys))


def _count(grams: Integers, owner: Integers) -> Counts:
    keys, _, count = _runs(pair(grams, owner))
    gram, caption = unpair(keys)
    return Counts(caption, gram, count)


class ImageGrams:
    """The distinct n-grams of each image's references, of one order. Each is a slot."""

    def __init__(self, counts: Counts, image_of_reference: Integers):
        self.counts = counts
        self._keys, starts, entries = _runs(pair(counts.gram, image_of_reference[counts.caption]))
        self.slot_of_entry = np.arange(len(starts)).repeat(entries)
        self.gram, self.image = unpair(self._keys)
        self.most = np.zeros(len(starts), np.int64)
        """The highest count in any one of the image's references."""
        np.maximum.at(self.most, self.slot_of_entry, counts.count)
        # Most n-grams that are looked up are absent, and this table spares those the search.
        self._may_have = np.zeros(8 << len(starts).bit_length(), bool)
        self._may_have[self._hashed(self.gram, self.image)] = True

    def find(self, grams: Integers, images: Integers) -> tuple[Integers, Integers]:
        """Find the indices of the n-grams that their image's references have, and their slots."""
        entry = np.flatnonzero(self._may_have[self._hashed(grams, images)])
        place, found = look_up(self._keys, pair(grams[entry], images[entry]))
        return entry[found], place[found]

    def _hashed(self, grams: Integers, images: Integers) -> Integers:
        return (grams * _LARGE_PRIME + images) & (len(self._may_have) - 1)
