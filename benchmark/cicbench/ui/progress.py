"""Progress bars, on standard error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cicbench.notices import console

if TYPE_CHECKING:
    from rich import progress


@dataclass
class Bar:
    _display: progress.Progress
    _task: progress.TaskID

    def advance(self, steps: int = 1) -> None:
        self._display.advance(self._task, steps)

    def describe(self, description: str) -> None:
        self._display.update(self._task, description=description)


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Bar]:
    """Show a bar with the time left, on a terminal only."""
    from rich import progress  # slow to import, and `score` seldom needs a bar

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console(),
        transient=True,
        redirect_stdout=False,
        disable=not console().is_terminal,
    ) as display:
        yield Bar(display, display.add_task(description, total=total))
