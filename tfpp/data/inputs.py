"""A source as the command reads it: once, in order, and from pipes too."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data import columns, paths
from tfpp.data.failures import DATA_ERRORS, failures
from tfpp.data.formats.examples import ExampleReader
from tfpp.data.source import Chunk, Source
from tfpp.plan.plan import Plan
from tfpp.run.block import run_block
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError

# How far back to look for the example on which an op failed.
_BATCHES_IN_FLIGHT = 32
_LEAST_RECENT_BLOCKS = 4
_MOST_RECENT_BYTES = 2**26


class Batch(NamedTuple):
    columns: columns.Columns
    # For each example, the index of its file and the number of its line, row or record.
    origins: np.ndarray


class Inputs:
    """Iterates over batches of tensors. A bad example is an error with its file and line."""

    def __init__(self, source: Source, plan: Plan | None = None, batch_size: int = 1) -> None:
        self.source, self.spec, self._plan = source, source.spec, plan
        # The bytes in the strings that have been read.
        self.text_bytes = 0
        # Those that the ops may still be working on, each with its size.
        self._recent: collections.deque[tuple[Batch, int]] = collections.deque()
        self._most_recent = _BATCHES_IN_FLIGHT * batch_size

    def __enter__(self) -> Inputs:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.source.close()
        if isinstance(error, DATA_ERRORS):
            self._blame_an_example()
        elif isinstance(error, UnknownNameError):
            with self.source.explaining_missing_text():
                raise error

    def __iter__(self) -> Iterator[dict[str, Any]]:
        examples = size = 0
        for batch in self.batches():
            text = sum(
                sum(map(len, c.values)) for c in batch.columns.values() if c.values.dtype == object
            )
            self.text_bytes += text
            self._recent.append(
                (batch, text + sum(c.values.nbytes for c in batch.columns.values()))
            )
            examples, size = examples + len(batch.origins), size + self._recent[-1][1]
            while len(self._recent) > _LEAST_RECENT_BLOCKS:
                oldest, oldest_size = self._recent[0]
                later = examples - len(oldest.origins) - len(batch.origins)
                if later < self._most_recent and size < _MOST_RECENT_BYTES:
                    break
                self._recent.popleft()
                examples, size = examples - len(oldest.origins), size - oldest_size
            yield self.tensors(batch.columns)

    def _blame_an_example(self) -> None:
        if self._plan is None:
            return
        run = functools.partial(run_block, self._plan)
        for batch, _ in list(self._recent):
            seeds = tf.range(len(batch.origins), dtype=tf.int64)
            try:
                failure = next(failures(run, self.tensors(batch.columns), seeds), None)
            except (ValueError, TypeError):
                return  # Some op runs only in a dataset.
            if failure:
                file, number = batch.origins[failure[0]].tolist()
                raise self.source.error(file, number, failure[1])

    def tensors(self, batch: columns.Columns) -> dict[str, Any]:
        return columns.tensors(self.source.fields, columns.arrays(self.source.fields, batch))

    def batches(self) -> Iterator[Batch]:
        files = self.source.files
        reader = self.source.readers[0]
        is_ours = isinstance(reader, ExampleReader) and reader.layout is not None
        if is_ours and any(other is not reader for other in self.source.readers):
            raise ConfigError("records that tfpp wrote cannot be mixed with other formats.")
        streams = map(self._batches_of, range(len(files)))
        is_dealt = is_ours and self.source.is_dealt
        if is_dealt and len(files) > 1 and paths.are_all_shards([file.path for file in files]):
            return _in_turn(list(streams))
        return itertools.chain.from_iterable(streams)

    @property
    def bytes_read(self) -> int:
        return sum(min(file.bytes_read, file.size or 0) for file in self.source.files)

    def total_bytes(self) -> int | None:
        """What `bytes_read` will reach, where the files tell."""
        sizes = [file.size for file in self.source.files]
        return None if None in sizes else sum(filter(None, sizes))

    def _batches_of(self, file: int) -> Iterator[Batch]:
        for block in self.source.stream(file):
            chunk: Chunk = self.source.decode(file, block)
            if chunk.bad:
                raise self.source.error(file, *chunk.bad[0])
            if len(chunk.numbers):
                origins = np.stack(np.broadcast_arrays(file, np.asarray(chunk.numbers)), 1)
                yield Batch(chunk.columns, origins)


def _in_turn(streams: list[Iterator[Batch]]) -> Iterator[Batch]:
    """Undoes the dealing of examples to shards."""
    held = [(batch, 0, stream) for stream in streams for batch in itertools.islice(stream, 1)]
    while held:
        rounds = min(len(batch.origins) - used for batch, used, _ in held)
        fronts = [_take(batch, np.arange(used, used + rounds)) for batch, used, _ in held]
        joined = Batch(
            columns.join([front.columns for front in fronts]),
            np.concatenate([front.origins for front in fronts]),
        )
        yield _take(joined, np.arange(rounds * len(held)).reshape(-1, rounds).T.reshape(-1))
        before, held = held, []
        for batch, used, stream in before:
            if used + rounds < len(batch.origins):
                held.append((batch, used + rounds, stream))
            else:
                held += [(batch, 0, stream) for batch in itertools.islice(stream, 1)]


def _take(batch: Batch, indices: np.ndarray) -> Batch:
    return Batch(columns.take(batch.columns, indices), batch.origins[indices])
