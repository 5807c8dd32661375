"""A progress bar on standard error, drawn only for a terminal."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Callable

from rich import progress

from tfpp.cli import terminal

if TYPE_CHECKING:
    from tfpp.data.inputs import Inputs


@contextlib.contextmanager
def reading(inputs: Inputs, *, visible: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of examples done so far."""
    console = terminal.console(stderr=True)
    if not (visible and console.is_interactive):
        yield lambda _: None
        return
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[examples]:,} examples"),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = bar.add_task("", total=inputs.total_bytes(), examples=0)
    with bar:
        yield lambda examples: bar.update(task, completed=inputs.bytes_read, examples=examples)
