"""Notices. They go to standard error, which leaves standard output to results."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_is_quiet = ContextVar("quiet", default=False)


@cache
def console() -> "Console":
    from rich.console import Console  # slow to import, and `score` seldom has anything to say

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def notice(message: str) -> None:
    if not _is_quiet.get():
        console().print(message, soft_wrap=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Show bars, but no notices."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)
