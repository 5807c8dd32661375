"""The threads that make one host's batches.

One thread draws the rows of a few steps at a time, in order. The others each take such a draw, pick
this host's rows, run the second half of the ops on them, and cut the result into batches.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data.failures import DATA_ERRORS
from tfpp.data.loading import position
from tfpp.data.loading.loader import MASK_KEY, Loader
from tfpp.data.loading.mixture import Draw, Mixer
from tfpp.data.loading.order import SEED
from tfpp.data.loading.pipeline import SourcePipeline, row_bytes
from tfpp.data.loading.position import Position
from tfpp.data.loading.randomness import hashed
from tfpp.data.loading.span import Span
from tfpp.data.schema import arrays
from tfpp.data.schema.fields import Field, Path, nested
from tfpp.data.sources import example_tables
from tfpp.data.workers import Workers, thread_count

Batch = dict[str, Any]

# None of these sizes changes a batch. A draw is large enough that a call of the ops costs little.
_BYTES_FOR_EACH_SOURCE = 2**24
_MOST_BYTES_IN_A_DRAW = 2**25
_MOST_ROWS_IN_A_DRAW = 2**16
_MOST_OWN_ROWS_IN_A_DRAW = 2**12
_MOST_BYTES_AHEAD = 2**29
_MOST_STAND_INS_TRIED = 64


class Batches(Iterator[Batch]):
    """An iterator over one host's batches, each a dict of NumPy arrays that may be read-only.

    After an exception, `next` tries the same batch again. Its threads end with `close`, at the end
    of a `with` block, or once nothing refers to it.

    Attributes:
        skipped: For each source, how many different bad examples this process has skipped so far.
    """

    def __init__(self, loader: Loader, places: np.ndarray, start: Position) -> None:
        self._loader, self._places, self.skipped = loader, places, Skipped(loader.pipelines)
        # That after the last batch.
        self.position, self._is_closed = start.encode(), False
        self._running: Generator[tuple[Batch, np.ndarray], None, None] | None = None

    def __next__(self) -> Batch:
        if self._is_closed:
            raise StopIteration
        if self._running is None:
            start = Position.decode(self.position[None])
            self._running = _batches(self._loader, self._places, start)
        try:
            batch, self.position = next(self._running)
        except BaseException:
            self._running = None
            raise
        return batch

    def close(self) -> None:
        self._is_closed, self._running = True, None

    def __enter__(self) -> Batches:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Skipped(Mapping):
    """For each source, how many different examples this process has skipped so far."""

    def __init__(self, pipelines: Sequence[SourcePipeline]) -> None:
        self._counters = {pipeline.name: pipeline.bad for pipeline in pipelines}

    def __getitem__(self, name: str) -> int:
        return self._counters[name].count

    def __iter__(self) -> Iterator[str]:
        return iter(self._counters)

    def __len__(self) -> int:
        return len(self._counters)

    def __repr__(self) -> str:
        return repr(dict(self))


def batch_fields(loader: Loader, start: Position) -> list[Field]:
    """The features of a batch, with the loader's own."""
    mask = [Field((MASK_KEY,), "bool", ())] if loader.is_finite else []
    vector = [Field((position.KEY,), "int32", start.encode().shape)]
    return [*loader.fields, *mask, *([] if loader.config.in_turn else vector)]


def _batches(
    loader: Loader, places: np.ndarray, start: Position
) -> Generator[tuple[Batch, np.ndarray], None, None]:
    size, threads = loader.config.batch_size, thread_count()
    batch_bytes = max(1, len(places) * row_bytes(loader.fields))
    wanted_bytes = min(_BYTES_FOR_EACH_SOURCE * len(loader.pipelines), _MOST_BYTES_IN_A_DRAW)
    limits = _MOST_ROWS_IN_A_DRAW // size, _MOST_OWN_ROWS_IN_A_DRAW // len(places)
    most_steps = max(1, min(wanted_bytes // batch_bytes, *limits))
    drawing, finishing = Workers(1), Workers(threads)

    def draw(mixer: Mixer, steps: int) -> Future[Any] | None:
        first_row, before = mixer.row, [stream.cursor for stream in mixer.streams]
        drawn = mixer.draw(steps * size)
        if not len(drawn.sources):
            return None
        state = first_row, before, mixer.ended_at.copy()
        return finishing.submit(_finished, loader, places, start, drawn, state)

    depth = max(2, min(threads + 1, _MOST_BYTES_AHEAD // (most_steps * batch_bytes)))
    try:
        with loader.mixing(start) as mixer:
            # The first draws are small, so that the first batch comes soon.
            growing = (2**n for n in range(most_steps.bit_length()))
            sizes = itertools.chain(growing, itertools.repeat(most_steps))
            ahead = collections.deque(
                drawing.submit(draw, mixer, next(sizes)) for _ in range(depth)
            )
            while finished := ahead.popleft().result():
                batches = finished.result()
                ahead.append(drawing.submit(draw, mixer, next(sizes)))
                del finished
                while batches:
                    yield batches.popleft()
    finally:
        drawing.close()
        finishing.close()


def _finished(
    loader: Loader, places: np.ndarray, start: Position, draw: Draw, state: Any
) -> collections.deque[tuple[Batch, np.ndarray]]:
    size, count = loader.config.batch_size, len(places)
    steps = -(-len(draw.sources) // size)
    rows = (np.arange(steps)[:, None] * size + places).reshape(-1)
    is_real = np.zeros(len(rows), bool)
    parts = []
    for source, pipeline in enumerate(loader.pipelines):
        slots, table, spans = own_rows(draw, source, rows)
        if len(slots):
            values, good, _ = second_half(pipeline, table, spans, fills=not loader.config.in_turn)
            is_real[slots[good]] = True
            parts.append((slots[good], values))
    features: dict[Path, np.ndarray] = {}
    for index, field in enumerate(loader.fields):
        shaped = [
            (slots, values[index].reshape(len(slots), *field.shape)) for slots, values in parts
        ]
        if len(parts) == 1 and is_real.all():
            features[field.path] = shaped[0][1]
            continue
        merged = blank([len(rows), *field.shape], field.dtype)
        for slots, some in shaped:
            merged[slots] = some
        features[field.path] = merged
    if loader.is_finite:
        features[MASK_KEY,] = is_real
    vectors = _positions(loader, start, draw, *state)
    repeated = np.broadcast_to(vectors[:, None], (steps, count, vectors.shape[1]))
    batches: collections.deque[tuple[Batch, np.ndarray]] = collections.deque()
    for step in range(steps):
        part = slice(step * count, (step + 1) * count)
        batch = nested((path, feature[part]) for path, feature in features.items())
        if not loader.config.in_turn:
            batch[position.KEY] = repeated[step]
        batches.append((batch, vectors[step]))
    return batches


def blank(shape: Sequence[int | None], dtype: str) -> np.ndarray:
    """Returns zeros or empty strings. An axis that varies has no items."""
    sizes = [size or 0 for size in shape]
    if dtype == "string":
        return np.full(sizes, b"", np.object_)
    return np.zeros(sizes, Field((), dtype, ()).numpy_dtype)


def own_rows(draw: Draw, source: int, rows: np.ndarray) -> tuple[np.ndarray, pa.Table, list[Span]]:
    """Reads those of some rows of a draw that one source gives.

    Returns their indices in `rows`, their table, and the span that each is from.
    """
    theirs = np.flatnonzero(draw.sources == source)
    slots = np.flatnonzero(np.isin(rows, theirs)) if len(theirs) else theirs
    slots = slots[np.argsort(rows[slots], kind="stable")]
    ranks, parts, spans, before = np.searchsorted(theirs, rows[slots]), [], [], 0
    for span in draw.spans[source] if len(slots) else ():
        first, stop = np.searchsorted(ranks, [before, before + span.stop - span.start]).tolist()
        if first < stop:
            parts.append(span.take(ranks[first:stop] + (span.start - before)))
            spans += [span] * (stop - first)
        before += span.stop - span.start
    return slots, example_tables.joined(parts) if parts else None, spans


def second_half(
    pipeline: SourcePipeline, table: pa.Table, spans: Sequence[Span], *, fills: bool
) -> tuple[list[np.ndarray], np.ndarray, pa.Table]:
    """Returns each feature's flat values, the rows that they are for, and those rows' table.

    With `fills`, a stand-in takes the row of each example that is skipped.
    """
    ops = pipeline.halves.second
    result, good = pipeline.run(ops, table)
    if fills and len(good) < len(table):
        order = np.arange(len(table))
        bad = np.delete(order, good)
        order[bad] = len(table) + np.arange(len(bad))
        stand_ins = [
            _stand_in(pipeline, spans[row], table[SEED][row].as_py()) for row in bad.tolist()
        ]
        table = example_tables.joined([table, *stand_ins]).take(order)
        result, good = pipeline.call(ops, table), np.arange(len(table))
    return list(map(arrays.to_numpy, result.arrays[1:])), good, table


def _stand_in(pipeline: SourcePipeline, span: Span, seed: int) -> pa.Table:
    """Another row of the same window or group, which depends only on the bad row's seed."""
    for attempt in range(_MOST_STAND_INS_TRIED):
        table = span.take((hashed(seed, attempt) % np.uint64(span.count)).astype(np.int64))
        try:
            pipeline.call(pipeline.halves.second, table)
        except DATA_ERRORS:
            continue
        return table
    raise pipeline.bad.too_many(f"{_MOST_STAND_INS_TRIED} examples in a row are bad")


def _positions(
    loader: Loader, start: Position, draw: Draw, first_row: int, before: Any, ended_at: np.ndarray
) -> np.ndarray:
    """Returns the position after each step of a draw."""
    size = loader.config.batch_size
    step_ends = np.arange(size, len(draw.sources) + size, size)
    cursors = np.tile(np.array([state.cursor for state in start.sources]), (len(step_ends), 1, 1))
    for source, pipeline in enumerate(loader.pipelines):
        own = cursors[:, pipeline.number]
        own[:] = before[source]
        taken, done = np.searchsorted(np.flatnonzero(draw.sources == source), step_ends), 0
        for span in draw.spans[source]:
            later = np.searchsorted(taken, done, "right")
            own[later:] = span.cursors(np.minimum(span.start + taken[later:] - done, span.stop))
            done += span.stop - span.start
        own[:, -1] = ended_at[source] < first_row + step_ends
    return start.encode_steps(first_row // size + 1, cursors)
