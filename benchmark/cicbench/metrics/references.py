"""References, prepared once and then scored against any number of times."""

from collections.abc import Sequence

import numpy as np

from cicbench.metrics import bleu
from cicbench.metrics.cider import Cider
from cicbench.metrics.meteor import Meteor
from cicbench.metrics.ngrams import ImageGrams, Numbering, Statistics
from cicbench.metrics.rouge import Rouge
from cicbench.text.protocols import Tokens


class References:
    """The tokens of each image's references. Every image has at least one."""

    def __init__(self, by_image: Sequence[Sequence[Tokens]]):
        self.by_image = by_image
        sizes = np.array([len(references) for references in by_image])
        self._image = np.repeat(np.arange(len(sizes)), sizes)
        self._first = np.cumsum(sizes) - sizes
        self._number = Numbering([tokens for references in by_image for tokens in references])
        captions = self._number.first
        self._slots = [ImageGrams(counts, self._image) for counts in captions.counts]
        self._cider = Cider(captions, self._slots, self._image)
        self._rouge = Rouge(captions, self._image, self._first)

    def statistics(self, hypotheses: Sequence[Tokens], meteor: Meteor | None = None) -> Statistics:
        """Each image's statistics, for one hypothesis an image, in the references' order."""
        if len(hypotheses) != len(self.by_image):
            raise ValueError(f"{len(hypotheses)} hypotheses for {len(self.by_image)} images")
        captions = self._number(hypotheses)
        shared = [
            slots.shared_with(counts)
            for slots, counts in zip(self._slots, captions.counts, strict=True)
        ]
        matches = [
            bleu.clipped_matches(slots, counts, len(hypotheses))
            for slots, counts in zip(self._slots, shared, strict=True)
        ]
        closest = bleu.closest_lengths(
            captions.lengths[self._image], self._number.first.lengths, self._first
        )
        return {
            **bleu.statistics(captions.lengths, closest, matches),
            "rouge_l": self._rouge.scores(captions),
            "cider": self._cider.scores(captions, shared),
            **(meteor.statistics(hypotheses, self.by_image) if meteor else {}),
        }
