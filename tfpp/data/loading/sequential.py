"""A source as the command reads it: once, in order, and from pipes too."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpp.data.failures import DATA_ERRORS, without_failures
from tfpp.data.files import names
from tfpp.data.formats.protos import ExampleReader
from tfpp.data.schema import arrays
from tfpp.data.sources import example_tables
from tfpp.data.sources.source import Source
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp.run.on_batch import run_batch
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError

# How far back to look for the example on which an op failed.
_BATCHES_IN_FLIGHT = 32
_LEAST_RECENT_BLOCKS = 4
_MOST_RECENT_BYTES = 2**26


class SequentialInput:
    """Iterates over batches of tensors. A bad example is an error with its file and line."""

    def __init__(self, source: Source, plan: Plan | None = None, batch_size: int = 1) -> None:
        self.source, self.spec, self._plan = source, source.spec, plan
        # The size of the examples that have been read.
        self.content_bytes = 0
        # Those that the ops may still be working on.
        self._recent: collections.deque[pa.Table] = collections.deque()
        self._most_recent = _BATCHES_IN_FLIGHT * batch_size

    def __enter__(self) -> SequentialInput:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.source.close()
        if isinstance(error, DATA_ERRORS) and self._plan:
            for table in list(self._recent):
                self._blame_an_example(self._plan, table)
        elif isinstance(error, UnknownNameError):
            with self.source.explaining_missing_text():
                raise error

    def __iter__(self) -> Iterator[Features]:
        recent, examples, size = self._recent, 0, 0
        for table in self._tables():
            self.content_bytes += example_tables.content_bytes(table)
            recent.append(table)
            examples, size = examples + len(table), size + table.nbytes
            while len(recent) > _LEAST_RECENT_BLOCKS:
                later = examples - len(recent[0]) - len(table)
                if later < self._most_recent and size < _MOST_RECENT_BYTES:
                    break
                examples, size = examples - len(recent[0]), size - recent.popleft().nbytes
            yield self._features(table)

    @property
    def bytes_read(self) -> int:
        return sum(min(file.bytes_read, file.size or 0) for file in self.source.files)

    def total_bytes(self) -> int | None:
        """What `bytes_read` will reach, where the files tell."""
        sizes = [file.size for file in self.source.files]
        return None if None in sizes else sum(filter(None, sizes))

    def _features(self, table: pa.Table) -> Features:
        return arrays.to_features(self.source.fields, self.source.checked_arrays(table))

    def _blame_an_example(self, plan: Plan, table: pa.Table) -> None:
        def run(rows: np.ndarray) -> None:
            # An op that runs only in a dataset cannot be tried here.
            with contextlib.suppress(ConfigError):
                run_batch(plan, self._features(table.take(rows)), tf.constant(rows))

        def fail(row: int, cause: str) -> None:
            raise self.source.error(table, row, cause)

        without_failures(run, len(table), fail)

    def _tables(self) -> Iterator[pa.Table]:
        source, reader = self.source, self.source.readers[0]
        is_ours = isinstance(reader, ExampleReader) and reader.layout is not None
        if is_ours and not source.holds_records:
            raise ConfigError("records that tfpp wrote cannot be mixed with other formats.")
        streams = map(source.tables, range(len(source.files)))
        is_dealt = is_ours and source.is_dealt and len(source.files) > 1 and not any(source.rows)
        if is_dealt and names.are_all_shards([file.path for file in source.files]):
            return _in_turn(list(streams))
        return itertools.chain.from_iterable(streams)


def _in_turn(streams: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Undoes the dealing of examples to shards."""
    held = [(table, stream) for stream in streams for table in itertools.islice(stream, 1)]
    while held:
        rounds = min(len(table) for table, _ in held)
        fronts = example_tables.joined([table[:rounds] for table, _ in held])
        yield fronts.take(np.arange(len(fronts)).reshape(-1, rounds).T.reshape(-1))
        rests = ((table[rounds:] or next(stream, None), stream) for table, stream in held)
        held = [(table, stream) for table, stream in rests if table]
