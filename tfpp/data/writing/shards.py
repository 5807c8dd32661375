"""Makes shards, each from its own blocks alone, or from its own part of a shuffle."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Callable, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from tfpp.data.failures import without_failures
from tfpp.data.files.file import File
from tfpp.data.formats.base import end_to_end
from tfpp.data.formats.tfrecord import TFRecordReader
from tfpp.data.formats.tokens.headers import megatron_index_path
from tfpp.data.schema import arrays
from tfpp.data.schema.columns import Column
from tfpp.data.sources import example_tables
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.index import write_index
from tfpp.data.sources.prepared import shard_fault
from tfpp.data.sources.prepared_folder import (
    RECEIPTS,
    DamagedRecordError,
    PreparedFolder,
    Record,
    sha256_of,
)
from tfpp.data.sources.source import Source
from tfpp.data.workers import Workers, thread_count
from tfpp.data.writing import cutting
from tfpp.data.writing.job import TOKEN_COUNT, WRITERS, Job, identity
from tfpp.data.writing.megatron import MegatronFile
from tfpp.data.writing.ops import BlockOps, Rows
from tfpp.data.writing.shuffling import SecondPass
from tfpp.data.writing.writers import TFRecordFile
from tfpp_registry import ConfigError

# Python's lock leaves nothing to gain from more.
_MOST_THREADS = 8
_MOST_OPEN_FILES = 4 * _MOST_THREADS

# The examples of one block, with the source that holds only its file.
_Part = tuple[Source, pa.Table]


class Layout:
    """Where a job's blocks lie among its files and shards."""

    def __init__(self, job: Job) -> None:
        self._record = job.record
        inputs = job.record["inputs"]
        self._starts = np.cumsum([0, *(file["blocks"] for file in inputs)])
        self._bytes_before = np.cumsum([0, *(file["bytes"] for file in inputs)])

    def blocks(self, shard: int) -> range:
        return range(*self._record["shard_starts"][shard : shard + 2])

    def place(self, block: int) -> tuple[int, int]:
        """Its file, and its number there."""
        file = int(np.searchsorted(self._starts, block, "right")) - 1
        return file, int(block - self._starts[file])

    def files(self, blocks: range) -> range:
        return range(self.place(blocks[0])[0], self.place(blocks[-1])[0] + 1)

    def input_bytes(self, blocks: range) -> int:
        start, end = np.interp([blocks.start, blocks.stop], self._starts, self._bytes_before)
        return round(end) - round(start)

    def pools(self, shard: int) -> list[range]:
        files = (self._record["inputs"][self.place(block)[0]] for block in self.blocks(shard))
        sizes = (file["content_bytes"] / file["blocks"] for file in files)
        return list(cutting.pools(self.blocks(shard), sizes, self._record["block_bytes"]))


class Receipts:
    """A shard is done once it has a receipt that it matches."""

    def __init__(self, folder: PreparedFolder, job: Job) -> None:
        self._folder, self._identity, self._skips = folder, identity(job.record), job.skips

    def write(self, shard: int, receipt: Record) -> None:
        self._folder.write_record(self._name(shard), {"job": self._identity, "shard": receipt})

    def valid(self, shard: int, *, thorough: bool = False) -> Record | None:
        try:
            record = self._folder.read_record(self._name(shard))
        except DamagedRecordError:
            return None
        if record is None or record["job"] != self._identity:
            return None
        if record["shard"]["skipped"] and not self._skips:
            return None
        fault = shard_fault(self._folder, record["shard"], thorough=thorough)
        return None if fault else record["shard"]

    @staticmethod
    def _name(shard: int) -> str:
        return f"{RECEIPTS}/{shard:05}.json"


class _Made(NamedTuple):
    """The result of one pool. If it was only read, it has no records."""

    input_checksum: int
    records: Any = None
    examples: int = 0
    tokens: int = 0
    skipped: int = 0
    # Gives the file, the line and the cause of one of those.
    first_skipped: Callable[[], ConfigError] | None = None


class ShardMaker:
    def __init__(
        self, job: Job, ops: BlockOps, folder: PreparedFolder, threads: int | None = None
    ) -> None:
        self._job, self._ops, self._folder = job, ops, folder
        self._threads = threads or min(thread_count(), _MOST_THREADS)
        self._layout, self._receipts = Layout(job), Receipts(folder, job)
        self._writer, self._fields = WRITERS[job.record["format"]], job.fields
        self._open: collections.OrderedDict[int, Blocks] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def make(self, shards: Sequence[int], advance: Callable[[int], None] = lambda _: None) -> None:
        """Makes those that are not done, and checks that the input of the others is the same.

        `advance` is told the bytes of input that each step has covered.
        """
        done = {shard: self._receipts.valid(shard, thorough=True) for shard in shards}
        is_shuffled = self._job.record["shuffle"]
        from_input = [shard for shard in shards if done[shard] or not is_shuffled]
        # Threads work ahead, also across the end of a shard, while this one writes. One of them
        # reads, since threads that overtook each other in a compressed file would each start again.
        reader, makers = Workers(1), Workers(self._threads)
        results = _in_order(
            (
                makers.submit(self._pool, pool, reader.submit(self._read, pool), not done[shard])
                for shard in from_input
                for pool in self._layout.pools(shard)
            ),
            2 * self._threads + 2,
        )

        def results_of(shard: int) -> Iterator[_Made]:
            for pool in self._layout.pools(shard):
                yield next(results)
                advance(self._layout.input_bytes(pool))

        with contextlib.closing(reader), contextlib.closing(makers):
            for shard in from_input:
                if (receipt := done[shard]) is None:
                    self._write(shard, results_of(shard))
                else:
                    self._compare(shard, receipt, results_of(shard))
            for shard in (shard for shard in shards if is_shuffled and not done[shard]):
                self._write_shuffled(shard, makers)
                advance(self._layout.input_bytes(self._layout.blocks(shard)))

    @functools.cached_property
    def _second_pass(self) -> SecondPass:
        return SecondPass(self._job, self._folder)

    def _write_shuffled(self, shard: int, makers: Workers) -> None:
        try:
            second = self._second_pass
        except ConfigError:
            # Another attempt may have finished the folder, and removed the first pass.
            if self._receipts.valid(shard, thorough=True) is None:
                raise
            return
        submitted = (
            makers.submit(lambda part: self._made(second.rows(part)), part)
            for part in second.parts(shard)
        )
        # The receipt speaks for the part of the input that has this shard's number.
        of_input = {key: second.receipts[shard][key] for key in ("input_checksum", "skipped")}
        self._write(shard, _in_order(submitted, self._threads + 1), of_input)

    def _write(self, shard: int, results: Iterator[_Made], of_input: Record | None = None) -> None:
        name, record = self._job.shard_name(shard), self._job.record
        totals = dict.fromkeys(("examples", "tokens", "skipped"), 0)
        checksums, first_skipped = [], None
        setting = {"parquet": "texts", "megatron": "dtype"}.get(record["format"])
        extra = [record[setting]] if setting else []
        try:
            with self._folder.publishing(name) as path:
                with _closing(self._writer(path, self._fields, *extra)) as file:
                    for made in results:
                        if made.examples:
                            file.write(made.records)
                        checksums.append(made.input_checksum)
                        totals = {key: totals[key] + getattr(made, key) for key in totals}
                        first_skipped = first_skipped or made.first_skipped
                written = File(path)
                receipt: Record = {
                    "name": name,
                    **totals,
                    "bytes": written.size,
                    "sha256": sha256_of(written),
                    "sample": written.digest,
                    "input_checksum": _joined(checksums),
                    **(of_input or {}),
                    **self._write_index(shard, file, written),
                }
        except ConfigError:
            # Another attempt may have finished the folder, and swept up this one's file.
            if self._receipts.valid(shard, thorough=True) is None:
                raise
            collections.deque(results, 0)
            return
        self._receipts.write(shard, receipt)
        if first_skipped and not self._has_warned:
            self._has_warned = True
            self._job.options.warn(f"bad examples are skipped, such as {first_skipped()}")

    def _write_index(self, shard: int, writer: Any, written: File) -> Record:
        """Returns what the receipt says of it. The other formats have an index inside."""
        if isinstance(writer, MegatronFile):
            name, write = megatron_index_path(self._job.shard_name(shard)), writer.write_index
        elif isinstance(writer, TFRecordFile):
            name, reader = f"_index/{shard:05}", TFRecordReader(self._job.options)
            write = functools.partial(write_index, [written], [reader])  # type: ignore[assignment]
        else:
            return {}
        with self._folder.publishing(name) as path:
            with open(path, "wb") as index:
                write(index)
            return {"index": name, "index_sha256": sha256_of(File(path))}

    def _made(self, rows: Rows) -> _Made:
        columns = rows.columns
        if TOKEN_COUNT in self._fields:
            columns = {**columns, TOKEN_COUNT.path: Column(rows.tokens, rows.examples, ())}
        records = self._writer.records(self._fields, columns) if rows.examples else None
        return _Made(0, records, rows.examples, int(rows.tokens.sum()))

    def _compare(self, shard: int, receipt: Record, results: Iterator[_Made]) -> None:
        if _joined([made.input_checksum for made in results]) != receipt["input_checksum"]:
            files = self._layout.files(self._layout.blocks(shard))
            others = " or a file after it" if len(files) > 1 else ""
            raise ConfigError(
                f"{self._folder.label} was prepared from other inputs: {self._job.paths[files[0]]}"
                f"{others} has changed since. Restore it, or prepare into a new folder."
            )

    def _read(self, pool: range) -> list[_Part]:
        places = [(self._blocks(file), index) for file, index in map(self._layout.place, pool)]
        return [(blocks.source, blocks.read(index)) for blocks, index in places]

    def _pool(self, pool: range, reading: Future[list[_Part]], runs_ops: bool) -> _Made:
        parts = reading.result()
        checksum = _joined([_checksum(table) for _, table in parts])
        starts = np.cumsum([0, *(len(table) for _, table in parts)])
        if not runs_ops or not starts[-1]:
            return _Made(checksum)
        inputs = parts[0][0].fields

        def run(places: np.ndarray) -> Rows:
            some = np.split(places, np.searchsorted(places, starts[1:-1]))
            parsed = [
                source.arrays(example_tables.take(table, rows - start))
                for (source, table), rows, start in zip(parts, some, starts)
            ]
            if len(parsed) > 1:
                whole = example_tables.joined([arrays.to_table(inputs, part) for part in parsed])
                parsed = [arrays.from_table(inputs, whole)]
            return self._ops(parsed[0], pool.start, places)

        def error(place: int, cause: str) -> ConfigError:
            """Takes a pass over the file, for the number of the line."""
            part = int(np.searchsorted(starts, place, "right")) - 1
            return parts[part][0].error(parts[part][1], place - starts[part], cause)

        def fail(place: int, cause: str) -> None:
            if not self._job.skips:
                raise error(place, cause)

        rows, causes = without_failures(run, starts[-1], fail)
        first_skipped = (lambda: error(*min(causes.items()))) if causes else None
        return self._made(rows)._replace(
            input_checksum=checksum, skipped=len(causes), first_skipped=first_skipped
        )

    def _blocks(self, file: int) -> Blocks:
        """They are kept, so that the next shard goes on in a compressed file where one ended."""
        with self._lock:
            if file not in self._open:
                stored = self._job.record["inputs"][file]
                # A worker opens only its own files, and takes their types from the launcher.
                options = dataclasses.replace(self._job.options, format=stored["format"])
                source = Source([self._job.paths[file]], options, types=self._job.types)
                source.rows = [stored["rows"] and range(*stored["rows"])]
                blocks = Blocks(source, self._job.record["block_bytes"])
                found = blocks.source.files[0].size, blocks.source.files[0].digest, len(blocks)
                if found != (stored["bytes"], stored["sample"], stored["blocks"]):
                    raise ConfigError(f"{self._job.paths[file]} has changed since the job began.")
                self._open[file] = blocks
                if len(self._open) > _MOST_OPEN_FILES:
                    self._open.popitem(last=False)
            return self._open[file]


def _in_order(submitted: Iterator[Future[_Made]], ahead: int) -> Iterator[_Made]:
    """Yields the results, and meanwhile keeps some later work submitted."""
    waiting = collections.deque(itertools.islice(submitted, ahead))
    while waiting:
        waiting.extend(itertools.islice(submitted, 1))
        yield waiting.popleft().result()


@contextlib.contextmanager
def _closing(file: Any) -> Iterator[Any]:
    """After one failure, that of closing would only hide it."""
    try:
        yield file
    except BaseException:
        with contextlib.suppress(OSError):
            file.close()
        raise
    file.close()


def _checksum(table: pa.Table) -> int:
    parts = []
    for name in sorted(set(table.column_names) - {example_tables.ERROR, *example_tables.ORIGIN}):
        column = arrays.whole(table[name])
        while pa.types.is_nested(column.type):
            parts.append(column.value_lengths().fill_null(-1).to_numpy().tobytes())
            column = column.flatten()
        if pa.types.is_large_binary(column.type):
            data, bounds = (
                end_to_end(column.drop_null()) if len(column.drop_null()) else (b"", np.zeros(1))
            )
            parts += [bytes(data), bounds.tobytes()]
        else:
            parts.append(arrays.to_numpy(column.drop_null()).tobytes())
    return _joined(list(map(google_crc32c.value, parts)))


def _joined(checksums: list[int]) -> int:
    return google_crc32c.value(np.array(checksums, "<u4").tobytes())
