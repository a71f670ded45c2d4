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
    """The generated captions to score, with one for each image of a task or of a whole file.

    These and the references are stored in tuples, so that a metric cannot modify them.

    Attributes:
        image_ids: The images. The references and the statistics are in the same order.
        texts: Each caption as it was written.
        tokens: Each caption's tokens, under the text protocol.
    """

    image_ids: tuple[str, ...]
    texts: tuple[str, ...]
    tokens: tuple[tuple[str, ...], ...]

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
    """The captions that people wrote for each image. Every image has at least one.

    Attributes:
        texts: Each image's references as they were written.
        tokens: The tokens of each image's references, under the text protocol.
    """

    texts: tuple[tuple[str, ...], ...]
    tokens: tuple[tuple[tuple[str, ...], ...], ...]

    def __init__(self, texts: Iterable[Iterable[str]], tokens: Iterable[Iterable[Tokens]]):
        self.texts = tuple(map(tuple, texts))
        self.tokens = tuple(tuple(map(tuple, of_image)) for of_image in tokens)


class Metric:
    """Computes numbers for each image, and pools their sums into a score.

    A subclass needs only a `key` and `statistics`. Its score is then the mean over the images.
    Results cannot share a board if the metric's code or its constructor's arguments differ.

    Attributes:
        key: Its name in files and for `--rank-by`: lower-case letters, digits and underscores.
        name: Its name in tables and plots. By default that is the key.
        version: Part of the signature. Scores of different versions are never compared.
        model: The name of the pretrained model that it uses, if any. It is part of the signature.
        needs_images: True if it reads the image files in `hypotheses.image_paths`.
        higher_is_better: False for an error rate. This sets the direction of ranking, tuning and
            forgetting.
        tolerance: How far an image's numbers may differ between machines and still pass `--verify`.
    """

    key: str = ""
    name: str = ""
    version: str = "1"
    model: str = ""
    needs_images: bool = False
    higher_is_better: bool = True
    tolerance: float = 1e-9

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]
    _revision = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        record_definition(cls)

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        """Record the constructor's arguments, which are part of the signature."""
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
        """Release whatever `start` loaded."""

    def statistics(
        self, hypotheses: Hypotheses, references: References
    ) -> ArrayLike | Mapping[str, ArrayLike]:
        """Return one number for each image or, for `pool`, a dict of several such lists.

        If the metric is undefined for this set of images, return NaN for all of them.
        """
        raise NotImplementedError("it has no method `statistics`")

    def pool(self, sums: Statistics, images: int) -> Floats:
        """Compute the score from each statistic's sum. `images` is the number of images.

        Each sum is a NumPy array with one value for each bootstrap resample, and so is the score.
        """
        if self.key not in sums:
            raise NotImplementedError("its `statistics` gives a dict, so it needs a method `pool`")
        return sums[self.key] / images

    def is_baseline(self, sums: Statistics, images: int) -> ArrayLike:
        """Return whether forgetting can be measured relative to this score.

        By default, the score must be positive.
        """
        return np.greater(self.pool(sums, images), 0)


GivenMetric = str | type[Metric] | Metric
"""A built-in metric's key, `module:Class`, a subclass of `Metric`, or an instance of one."""
GivenMetrics = GivenMetric | Iterable[GivenMetric]
