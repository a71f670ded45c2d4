"""Notices. They go to standard error, which leaves standard output to results."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_is_quiet = ContextVar("quiet", default=False)


def notice(message: str) -> None:
    if not _is_quiet.get():
        console.print(message, soft_wrap=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Show bars, but no notices."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)
