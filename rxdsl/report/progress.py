"""Progress bars that leave no trace."""

from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from rxdsl.report.text import one_line

SECONDS_PER_LINE = 30


class Bars:
    """One bar per running analysis. Without a terminal, a line now and then."""

    def __init__(self, console: Console) -> None:
        self._tasks: dict[str, TaskID] = {}
        self._last_line = monotonic()
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,  # results printed meanwhile must not move to the bars' stream
            disable=not console.is_terminal or console.is_dumb_terminal,
        )

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._progress.disable:  # older Rich prints a newline even when disabled
            self._progress.stop()

    def say(self, text: str) -> None:
        self._progress.console.print(Text(one_line(text), "dim"), soft_wrap=True)

    def update(self, name: str, fraction: float) -> None:
        if name not in self._tasks:
            self._last_line = monotonic()
            self._tasks[name] = self._progress.add_task(one_line(name), total=1)
        if self._progress.disable and monotonic() > self._last_line + SECONDS_PER_LINE:
            self._last_line = monotonic()
            self.say(f"`{name}` is {fraction:.0%} done.")
        self._progress.update(self._tasks[name], completed=fraction, visible=fraction < 1)
