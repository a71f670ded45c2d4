"""The extension point for a user's own checkpoints."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol


class Captioner(Protocol):
    """What the factory named by `--model` returns.

    It may also have the attribute `decoding`, such as "beam 3", which the result then declares.
    """

    def caption(self, image_paths: Sequence[Path], task: str | None) -> list[str]:
        """One caption for each image. `task` is a learned one, or None if it is not told."""
        ...


Factory = Callable[[Path, str], Captioner]
"""Takes a stage's file or folder, and a device's name."""
