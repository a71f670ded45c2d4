"""Notices and progress bars. Both go to standard error, which leaves standard output to results."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from rich import progress
from rich.console import Console

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_is_quiet = ContextVar("quiet", default=False)


def notice(message: str) -> None:
    if not _is_quiet.get():
        _console.print(message, soft_wrap=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Show bars, but no notices."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@dataclass
class Bar:
    _display: progress.Progress
    _task: progress.TaskID

    def advance(self, steps: int = 1) -> None:
        self._display.advance(self._task, steps)

    def describe(self, description: str) -> None:
        self._display.update(self._task, description=description)

    def resize(self, total: int) -> None:
        self._display.update(self._task, total=total)


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Bar]:
    """Show a bar with the time left, on a terminal only."""
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not _console.is_terminal,
    ) as display:
        yield Bar(display, display.add_task(description, total=total))
