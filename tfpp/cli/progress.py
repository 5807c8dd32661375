"""Progress on standard error."""

from __future__ import annotations

import contextlib
import datetime
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Callable

from rich import progress
from rich.filesize import decimal

from tfpp.cli import terminal

if TYPE_CHECKING:
    from tfpp.data.loading.sequential import SequentialInput

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def reading(inputs: SequentialInput, *, visible: bool = True) -> Iterator[Callable[[int], None]]:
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


@contextlib.contextmanager
def of_bytes(total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each further amount. A log gets a line now and then."""
    console = terminal.console(stderr=True)
    started = last_line = time.monotonic()
    done = 0
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = bar.add_task("", total=total)

    def advance(size: int) -> None:
        nonlocal done, last_line
        done, now = done + size, time.monotonic()
        text = f"{decimal(done)} of {decimal(total)}"
        if rate := done / max(now - started, 1e-3):
            left = datetime.timedelta(seconds=round((total - done) / rate))
            text += f", {decimal(round(rate))}/s, {left} left"
        bar.update(task, completed=done, description=text)
        if not console.is_interactive and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            terminal.note(text)

    with bar if console.is_interactive else contextlib.nullcontext():
        yield advance
