"""A source as the command reads it: once, in order, and from pipes too."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfpp.data import columns, paths
from tfpp.data.formats.examples import ExampleReader
from tfpp.data.source import Chunk, Source
from tfpp_registry import ConfigError


class Batch(NamedTuple):
    columns: columns.Columns
    # For each example, the index of its file and the number of its line, row or record.
    origins: np.ndarray


class Inputs:
    """Iterates over batches of tensors. A bad example is an error with its file and line."""

    def __init__(self, source: Source) -> None:
        self.source, self.spec = source, source.spec
        # The bytes in the strings that have been read.
        self.text_bytes = 0

    def __enter__(self) -> Inputs:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self.tensors(batch.columns) for batch in self.batches())

    def tensors(self, batch: columns.Columns) -> dict[str, Any]:
        return columns.tensors(self.source.fields, columns.arrays(self.source.fields, batch))

    def batches(self) -> Iterator[Batch]:
        files = self.source.files
        reader = self.source.readers[0]
        is_ours = isinstance(reader, ExampleReader) and reader.layout is not None
        if is_ours and any(other is not reader for other in self.source.readers):
            raise ConfigError("records that tfpp wrote cannot be mixed with other formats.")
        streams = map(self._batches_of, range(len(files)))
        if is_ours and len(files) > 1 and paths.are_all_shards([file.path for file in files]):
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
            for column in chunk.columns.values():
                if column.values.dtype == object:
                    self.text_bytes += sum(map(len, column.values))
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
