"""The progress display, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event
from rich import progress as bars
from rich.console import Console

Advance = Callable[[float], None]
Progress = Callable[[str, int], Advance]  # a step's name and size → a function that counts finished work, or a part
QUIET_SECONDS = 10  # between the lines of a log


class _Step:
    def __init__(self, size: int) -> None:
        self.size, self.done, self.started = size, 0.0, time.monotonic()

    def outlook(self) -> str:
        """At the pace so far."""
        if self.done < self.size / 100:
            return ""
        left = (time.monotonic() - self.started) * max(self.size / self.done - 1, 0)
        amount = f"{left:.0f} s" if left < 90 else f"{left / 60:.0f} min" if left < 5400 else f"{left / 3600:.1f} h"
        return f"{self.done / self.size:.0%} done, about {amount} left"


class _CompileNotice(event.Listener):
    def __init__(self, console: Console) -> None:
        self.console: Console | None = console

    def on_start(self, _: Any) -> None:
        if self.console:
            self.console.print(
                "Compiling. This happens once after installing, and once for each new model.", highlight=False
            )
            self.console = None

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def display(shown: bool) -> Iterator[Progress]:
    """Bars in a terminal. Anywhere else, a line as each step begins, and more while it lasts."""
    if not shown:
        yield lambda name, size: lambda done: None
        return
    console = Console(stderr=True, markup=False)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[outlook]}", markup=False),
    )
    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", _CompileNotice(console)))
        live = console.is_terminal and stack.enter_context(
            bars.Progress(*columns, console=console, transient=True, refresh_per_second=4)
        )

        def begin(name: str, size: int) -> Advance:
            if not size:
                return lambda done: None
            step, title = _Step(size), f"{name}: {size:,}"
            last_line = step.started
            if live:
                task = live.add_task(title, total=size, outlook="")
            else:
                console.print(title, highlight=False)

            def advance(done: float) -> None:
                nonlocal last_line
                step.done += done
                if live:
                    live.update(task, completed=step.done, outlook=step.outlook())
                elif time.monotonic() > last_line + QUIET_SECONDS and step.outlook():
                    last_line = time.monotonic()
                    console.print(f"{name}: {step.outlook()}", highlight=False)

            return advance

        yield begin
