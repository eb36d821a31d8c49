"""The progress display, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event
from rich import progress as bars
from rich.console import Console

Advance = Callable[[int], None]
Progress = Callable[[str, int], Advance]  # a step's name and size → a function that counts finished work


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
    """Bars in a terminal, and one line for each step anywhere else."""
    if not shown:
        yield lambda name, size: lambda done: None
        return
    console = Console(stderr=True, markup=False)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", _CompileNotice(console)))
        live = console.is_terminal and stack.enter_context(
            bars.Progress(*columns, console=console, transient=True, refresh_per_second=4)
        )

        def begin(name: str, size: int) -> Advance:
            if size and not live:
                console.print(f"{name}: {size:,}", highlight=False)
            if not size or not live:
                return lambda done: None
            task = live.add_task(name, total=size)
            return lambda done: live.advance(task, done)

        yield begin
