"""For commands that never use torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_torch() -> Iterator[None]:
    """spaCy imports torch if it can, for seconds and 500 MB, and its tokenizer has no use for it.

    Only a command may hide it: in a user's own program, spaCy would then lack torch for good.
    """
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["torch"]
