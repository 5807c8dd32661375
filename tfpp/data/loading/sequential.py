"""Reads a source for the command: once, in order, and from pipes too.

`tfpp.read` cannot do this job, since its checkpoints need blocks that can be read again.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpp.data.failures import DATA_ERRORS, run_on_good_examples
from tfpp.data.files import names
from tfpp.data.formats.helpers.protos import ExampleReader
from tfpp.data.schema import arrays
from tfpp.data.sources import example_tables
from tfpp.data.sources.source import Source
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp.run.on_batch import run_batch
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError

# The ops run in a dataset, which fails without saying on which example. So the latest tables are
# kept, to be searched after an error. These say how many.
_BATCHES_IN_FLIGHT = 32
_LEAST_RECENT_BLOCKS = 4
_MOST_RECENT_BYTES = 2**26


class SequentialInput:
    """Iterates over a source's examples, in batches of tensors of any size.

    If an op fails inside its `with` block, it finds the example, and names its file and line.

    Args:
        source: The files.
        plan: The ops that will run on the examples.
        batch_size: How many examples the ops take at once.

    Attributes:
        spec: The specs of its batches.
        content_bytes: The size of the examples that have been read.
    """

    def __init__(self, source: Source, plan: Plan | None = None, batch_size: int = 1) -> None:
        self.source, self.spec, self._plan = source, source.spec, plan
        self.content_bytes = 0
        self._recent: collections.deque[pa.Table] = collections.deque()
        self._examples_in_flight = _BATCHES_IN_FLIGHT * batch_size

    def __enter__(self) -> SequentialInput:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.source.close()
        if isinstance(error, DATA_ERRORS) and self._plan:
            for table in list(self._recent):
                self._raise_for_bad_example(self._plan, table)
        elif isinstance(error, UnknownNameError):
            with self.source.explain_missing_text():
                raise error

    def __iter__(self) -> Iterator[Features]:
        recent, examples, size = self._recent, 0, 0
        for table in self._read_tables():
            self.content_bytes += example_tables.content_bytes(table)
            recent.append(table)
            examples, size = examples + len(table), size + table.nbytes
            while len(recent) > _LEAST_RECENT_BLOCKS:
                since_oldest = examples - len(recent[0]) - len(table)
                if since_oldest < self._examples_in_flight and size < _MOST_RECENT_BYTES:
                    break
                examples, size = examples - len(recent[0]), size - recent.popleft().nbytes
            yield self._to_features(table)

    @property
    def bytes_read(self) -> int:
        """How many of the files' stored bytes have been read."""
        return sum(min(file.bytes_read, file.size or 0) for file in self.source.files)

    def total_bytes(self) -> int | None:
        """Returns what `bytes_read` will reach, or None if an input is a pipe."""
        sizes = [file.size for file in self.source.files]
        return None if None in sizes else sum(filter(None, sizes))

    def _to_features(self, table: pa.Table) -> Features:
        return arrays.to_features(self.source.fields, self.source.checked_arrays(table))

    def _raise_for_bad_example(self, plan: Plan, table: pa.Table) -> None:
        def run(rows: np.ndarray) -> None:
            # An op that runs only in a dataset cannot be tried here.
            with contextlib.suppress(ConfigError):
                run_batch(plan, self._to_features(table.take(rows)), tf.constant(rows))

        def fail(row: int, cause: str) -> None:
            raise self.source.error(table, row, cause)

        run_on_good_examples(run, len(table), fail)

    def _read_tables(self) -> Iterator[pa.Table]:
        source, reader = self.source, self.source.readers[0]
        is_from_tfpp = isinstance(reader, ExampleReader) and reader.layout is not None
        if is_from_tfpp and not source.holds_records:
            raise ConfigError("records that tfpp wrote cannot be mixed with other formats.")
        streams = map(source.tables, range(len(source.files)))
        is_interleaved = (
            is_from_tfpp and source.is_dealt and len(source.files) > 1 and not any(source.rows)
        )
        if is_interleaved and names.are_all_shards([file.path for file in source.files]):
            return _interleave(list(streams))
        return itertools.chain.from_iterable(streams)


def _interleave(streams: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Takes one example of each shard in turn, which restores the order that `tfpp run` wrote."""
    current = [(table, stream) for stream in streams for table in itertools.islice(stream, 1)]
    while current:
        turns = min(len(table) for table, _ in current)
        joined = example_tables.concatenate([table[:turns] for table, _ in current])
        yield joined.take(np.arange(len(joined)).reshape(-1, turns).T.reshape(-1))
        rests = ((table[turns:] or next(stream, None), stream) for table, stream in current)
        current = [(table, stream) for table, stream in rests if table]
