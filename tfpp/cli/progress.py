"""Shows a command's progress on standard error."""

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
def track_examples(
    inputs: SequentialInput, *, visible: bool = True
) -> Iterator[Callable[[int], None]]:
    """Shows how much of the input is read. Yields a function that takes the examples so far."""
    bar = _make_bar(
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[examples]:,} examples"),
        progress.TimeElapsedColumn(),
    )
    if not (visible and bar.console.is_interactive):
        yield lambda _: None
        return
    task = bar.add_task("", total=inputs.total_bytes(), examples=0)
    with bar:
        yield lambda examples: bar.update(task, completed=inputs.bytes_read, examples=examples)


@contextlib.contextmanager
def track_bytes(total: int) -> Iterator[Callable[[int], None]]:
    """Shows the bytes done and the time left. Yields a function that takes each further amount.

    Where standard error is not a terminal, as in a job's log, it prints a line now and then.
    """
    bar = _make_bar(progress.TextColumn("{task.description}"))
    task = bar.add_task("", total=total)
    started = last_line = time.monotonic()
    done = 0

    def advance(size: int) -> None:
        nonlocal done, last_line
        done, now = done + size, time.monotonic()
        text = f"{decimal(done)} of {decimal(total)}"
        if rate := done / max(now - started, 1e-3):
            left = datetime.timedelta(seconds=round((total - done) / rate))
            text += f", {decimal(round(rate))}/s, {left} left"
        bar.update(task, completed=done, description=text)
        if not bar.console.is_interactive and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            terminal.note(text)

    with bar if bar.console.is_interactive else contextlib.nullcontext():
        yield advance


def _make_bar(*columns: progress.ProgressColumn) -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(),
        *columns,
        console=terminal.console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
