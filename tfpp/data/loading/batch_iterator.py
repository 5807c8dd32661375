"""The iterator over one host's batches, and the threads that work ahead of it.

One thread draws the rows of a few steps at a time from the mixture, in order. Each of the others
takes such a draw, and assembles this host's batches of it.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import numpy as np

from tfpp.data.loading import position
from tfpp.data.loading.assembly import assemble_batches
from tfpp.data.loading.batch_checks import MASK_KEY
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.mixture import Mixer
from tfpp.data.loading.pipeline import row_bytes
from tfpp.data.loading.position import Position
from tfpp.data.schema.fields import Field
from tfpp.data.workers import Workers, thread_count

NumpyBatch = dict[str, Any]

# None of these sizes changes a batch. A draw is large enough that a call of the ops costs little.
_BYTES_FOR_EACH_SOURCE = 2**24
_MOST_BYTES_IN_A_DRAW = 2**25
_MOST_ROWS_IN_A_DRAW = 2**16
_MOST_HOST_ROWS_IN_A_DRAW = 2**12
_MOST_BYTES_AHEAD = 2**29


class BatchIterator(Iterator[NumpyBatch]):
    """An iterator over one host's batches, each a dict of NumPy arrays that may be read-only.

    After an exception, `next` tries the same batch again. The iterator's threads end with `close`,
    at the end of a `with` block, or once nothing refers to it.

    Args:
        loader: The run.
        host_rows: The ascending rows of each global batch that this host takes.
        start: The position before the first batch.

    Attributes:
        position: The encoded position after the last batch.
        skipped: For each source, how many different bad examples this process has skipped so far.
    """

    def __init__(self, loader: Loader, host_rows: np.ndarray, start: Position) -> None:
        self.position, self.skipped = start.encode(), loader.skipped
        self._loader, self._host_rows, self._is_closed = loader, host_rows, False
        # Dropping this generator ends its threads.
        self._running: Iterator[tuple[NumpyBatch, np.ndarray]] | None = None

    def __next__(self) -> NumpyBatch:
        if self._is_closed:
            raise StopIteration
        if self._running is None:
            start = Position.decode(self.position[None])
            self._running = _generate_batches(self._loader, self._host_rows, start)
        try:
            batch, self.position = next(self._running)
        except BaseException:
            self._running = None
            raise
        return batch

    def close(self) -> None:
        """Ends the iterator and its threads."""
        self._is_closed, self._running = True, None

    def __enter__(self) -> BatchIterator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def batch_fields(loader: Loader, start: Position) -> list[Field]:
    """Returns the features of a batch, including any `_mask` and `_position`."""
    fields = list(loader.fields)
    if loader.is_finite:
        fields.append(Field((MASK_KEY,), "bool", ()))
    if not loader.config.is_evaluation:
        fields.append(Field((position.KEY,), "int32", start.encode().shape))
    return fields


def _generate_batches(
    loader: Loader, host_rows: np.ndarray, start: Position
) -> Iterator[tuple[NumpyBatch, np.ndarray]]:
    """Yields each batch with the encoded position after it."""
    most_steps, draws_ahead = _choose_draw_sizes(loader, len(host_rows))
    # The first draws are small, so that the first batch comes soon.
    growing = (2**power for power in range(most_steps.bit_length()))
    step_counts = itertools.chain(growing, itertools.repeat(most_steps))
    drawer, assemblers = Workers(1), Workers(thread_count())

    def draw_and_assemble(mixer: Mixer, steps: int) -> Future[Any] | None:
        draw = mixer.draw(steps * loader.config.batch_size)
        if not len(draw.sources):
            return None
        return assemblers.submit(assemble_batches, loader, host_rows, start, draw)

    with closing(assemblers), closing(drawer), loader.open_mixer(start) as mixer:
        draws = (drawer.submit(draw_and_assemble, mixer, steps) for steps in step_counts)
        pending = collections.deque(itertools.islice(draws, draws_ahead))
        while assembling := pending.popleft().result():
            batches = assembling.result()
            pending.append(next(draws))
            while batches:
                yield batches.popleft()


def _choose_draw_sizes(loader: Loader, host_size: int) -> tuple[int, int]:
    """Returns the most steps in a draw, and how many draws to keep ahead of the trainer."""
    batch_bytes = max(1, host_size * row_bytes(loader.fields))
    draw_bytes = min(_BYTES_FOR_EACH_SOURCE * len(loader.pipelines), _MOST_BYTES_IN_A_DRAW)
    limits = [
        draw_bytes // batch_bytes,
        _MOST_ROWS_IN_A_DRAW // loader.config.batch_size,
        _MOST_HOST_ROWS_IN_A_DRAW // host_size,
    ]
    steps = max(1, min(limits))
    return steps, max(2, min(thread_count() + 1, _MOST_BYTES_AHEAD // (steps * batch_bytes)))
