"""What a metric is given. It is all in tuples, so that no metric can change it for the next."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cicbench.errors import CicbenchError
from cicbench.text.protocols import Tokens


class Hypotheses:
    """The captions to score: one for each image of a task, or of a whole file."""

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
