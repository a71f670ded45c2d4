"""The interface of every metric, built in or a user's own, and what a metric is given."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cicbench.code_digests import record_definition
from cicbench.errors import CicbenchError
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.text.protocols import Tokens


class Hypotheses:
    """The captions to score: one for each image of a task, or of a whole file.

    These and the references are all in tuples, so that no metric can change them for the next.
    """

    image_ids: tuple[str, ...]
    """The images, in the order of all that a metric is given and gives back."""
    texts: tuple[str, ...]
    """Each caption as it was written."""
    tokens: tuple[tuple[str, ...], ...]
    """Each caption's tokens, under the text protocol."""

    def __init__(
        self,
        image_ids: Iterable[str],
        texts: Iterable[str],
        tokens: Iterable[Tokens],
        image_paths: Sequence[Path] = (),
    ):
        self.image_ids, self.texts = tuple(image_ids), tuple(texts)
        self.tokens, self._image_paths = tuple(map(tuple, tokens)), tuple(image_paths)

    @property
    def image_paths(self) -> tuple[Path, ...]:
        """Each image's file, for a metric that sets `needs_images`."""
        if not self._image_paths:
            raise CicbenchError("A metric that reads `image_paths` must set needs_images = True.")
        return self._image_paths


class References:
    """The captions that people wrote for each image. Every image has at least one."""

    texts: tuple[tuple[str, ...], ...]
    """Each image's references as they were written."""
    tokens: tuple[tuple[tuple[str, ...], ...], ...]
    """The tokens of each image's references, under the text protocol."""

    def __init__(self, texts: Iterable[Iterable[str]], tokens: Iterable[Iterable[Tokens]]):
        self.texts = tuple(map(tuple, texts))
        self.tokens = tuple(tuple(map(tuple, of_image)) for of_image in tokens)


class Metric:
    """Computes numbers for each image, and pools their sums into a score.

    A subclass needs only a `key` and `statistics`. Its score is then the mean over the images.
    """

    key: str = ""
    """Its name in files and for `--rank-by`: lower-case letters, digits and underscores."""
    name: str = ""
    """Its name in tables and plots. By default that is the key."""
    version: str = "1"
    """Goes into the signature. Scores of different versions are never compared."""
    model: str = ""
    """The pretrained model that it uses, if any. This too goes into the signature."""
    needs_images: bool = False
    """Whether it reads `hypotheses.image_paths`. Tokens and raw text are always there."""
    higher_is_better: bool = True
    """Decides the order of a board, the pick of a sweep, and the sign of forgetting."""
    tolerance: float = 1e-9
    """How far an image's numbers may differ between machines and still pass `--verify`."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]
    _revision = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        record_definition(cls)

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        """Keep its arguments, which go into the signature."""
        metric = super().__new__(cls)
        vars(metric)["_made_with"] = args, keywords
        return metric

    def check(self) -> None:
        """Raise a `CicbenchError` if a program or a package is missing, and load nothing.

        A sweep calls this before it trains anything.
        """

    def start(self) -> None:
        """Load a model or start a program, once for all the captions that a command scores."""

    def stop(self) -> None:
        """Let go of what `start` took."""

    def statistics(
        self, hypotheses: Hypotheses, references: References
    ) -> ArrayLike | Mapping[str, ArrayLike]:
        """Return one number for each image or, for `pool`, a dict of several such lists.

        If the metric is undefined for this set of images, give NaN for all of them.
        """
        raise NotImplementedError("it has no method `statistics`")

    def pool(self, sums: Statistics, images: int) -> Floats:
        """Return the score from each statistic's sum over so many images.

        Each sum is a NumPy array with one value for each bootstrap resample, and so is the score.
        """
        if self.key not in sums:
            raise NotImplementedError("its `statistics` gives a dict, so it needs a method `pool`")
        return sums[self.key] / images

    def is_baseline(self, sums: Statistics, images: int) -> ArrayLike:
        """Say where forgetting can be measured from this score. By default it must be above 0."""
        return np.greater(self.pool(sums, images), 0)


GivenMetric = str | type[Metric] | Metric
"""A built-in metric's key, `module:Class`, a subclass of `Metric`, or an instance of one."""
GivenMetrics = GivenMetric | Iterable[GivenMetric]
