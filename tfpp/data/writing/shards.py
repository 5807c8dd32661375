"""Makes the shards of a prepared folder.

A shard depends only on its own blocks of the input, or under --shuffle on its own part of the
permutation. Several processes may make the same shard at once, since they write the same bytes.
"""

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

from tfpp.data.failures import run_on_good_examples
from tfpp.data.files.file import File
from tfpp.data.formats.base import join_records
from tfpp.data.formats.helpers.tokens.headers import megatron_index_path
from tfpp.data.formats.readers.tfrecord import TFRecordReader
from tfpp.data.schema import arrays
from tfpp.data.schema.columns import Column
from tfpp.data.sources import example_tables
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.index import write_index
from tfpp.data.sources.prepared_folder import PreparedFolder, Record, file_sha256
from tfpp.data.sources.source import Source
from tfpp.data.workers import Workers, thread_count
from tfpp.data.writing.block_ops import BlockOps, RowsToStore
from tfpp.data.writing.job import TOKEN_COUNT, WRITERS, Job
from tfpp.data.writing.megatron import MegatronWriter
from tfpp.data.writing.receipts import Receipts
from tfpp.data.writing.shard_layout import ShardLayout
from tfpp.data.writing.shuffling import SecondPass
from tfpp.data.writing.writers import ParquetWriter, TFRecordWriter
from tfpp_registry import ConfigError

# Python's lock leaves nothing to gain from more.
_MOST_THREADS = 8
_MOST_OPEN_FILES = 4 * _MOST_THREADS

# The examples of one block, after a source that holds only the block's file.
_ReadBlock = tuple[Source, pa.Table]


class _ChunkResult(NamedTuple):
    """What came of one chunk. If it was read only for its checksum, it has no records."""

    input_checksum: int
    records: Any = None
    examples: int = 0
    tokens: int = 0
    skipped: int = 0
    # Names the file, the line and the cause of the first skipped example, which takes a pass.
    describe_skipped: Callable[[], ConfigError] | None = None


class ShardMaker:
    """Makes any shards of a job in its folder, on `threads` threads or one for each core."""

    def __init__(
        self, job: Job, ops: BlockOps, folder: PreparedFolder, threads: int | None = None
    ) -> None:
        self._job, self._ops, self._folder = job, ops, folder
        self._threads = threads or min(thread_count(), _MOST_THREADS)
        self._layout, self._receipts = ShardLayout(job.record), Receipts(folder, job)
        self._writer_class, self._fields = WRITERS[job.record["format"]], job.fields
        self._open_files: collections.OrderedDict[int, Blocks] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def make(self, shards: Sequence[int], advance: Callable[[int], None] = lambda _: None) -> None:
        """Makes the shards that are not done, and checks that the others' input has not changed.

        `advance` is called with the bytes of input that each piece of work has covered.
        """
        receipts = {shard: self._receipts.read_if_valid(shard, thorough=True) for shard in shards}
        to_shuffle = [n for n in shards if self._job.record["shuffle"] and not receipts[n]]
        to_read = [n for n in shards if receipts[n] or not self._job.record["shuffle"]]
        # Threads work ahead, also across the end of a shard, while this one writes. Only one reads,
        # since threads that overtook each other in a compressed file would each start it again.
        reader, workers = Workers(1), Workers(self._threads)

        def submit_chunks() -> Iterator[Future[_ChunkResult]]:
            for shard in to_read:
                for chunk in self._layout.chunks(shard):
                    reading = reader.submit(self._read_chunk, chunk)
                    yield workers.submit(self._process_chunk, chunk, reading, not receipts[shard])

        results = _await_in_order(submit_chunks(), ahead=2 * self._threads + 2)

        def take_results(shard: int) -> Iterator[_ChunkResult]:
            for chunk in self._layout.chunks(shard):
                yield next(results)
                advance(self._layout.input_bytes(chunk))

        with contextlib.closing(reader), contextlib.closing(workers):
            for shard in to_read:
                if receipt := receipts[shard]:
                    self._check_same_input(shard, receipt, take_results(shard))
                else:
                    self._write_shard(shard, take_results(shard))
            for shard in to_shuffle:
                self._write_shuffled_shard(shard, workers)
                advance(self._layout.input_bytes(self._layout.blocks(shard)))

    @functools.cached_property
    def _second_pass(self) -> SecondPass:
        return SecondPass(self._job, self._folder)

    def _write_shuffled_shard(self, shard: int, workers: Workers) -> None:
        try:
            second_pass = self._second_pass
        except ConfigError:
            # Another process may have finished the folder, and removed the first pass.
            if self._receipts.read_if_valid(shard, thorough=True) is None:
                raise
            return
        futures = (
            workers.submit(lambda part: self._serialize(second_pass.read(part)), part)
            for part in second_pass.divide(shard)
        )
        # Its receipt describes the input of the unshuffled shard with the same number.
        unshuffled = second_pass.receipts[shard]
        about_input = {key: unshuffled[key] for key in ("input_checksum", "skipped")}
        self._write_shard(shard, _await_in_order(futures, ahead=self._threads + 1), about_input)

    def _write_shard(
        self, shard: int, results: Iterator[_ChunkResult], about_input: Record | None = None
    ) -> None:
        name = self._job.shard_name(shard)
        chunks: list[_ChunkResult] = []
        try:
            with self._folder.publishing(name) as path:
                with _closing_writer(self._open_writer(path)) as writer:
                    for result in results:
                        if result.examples:
                            writer.write(result.records)
                        self._warn_once(result.describe_skipped)
                        chunks.append(result._replace(records=None, describe_skipped=None))
                written = File(path)
                receipt: Record = {
                    "name": name,
                    "examples": sum(chunk.examples for chunk in chunks),
                    "tokens": sum(chunk.tokens for chunk in chunks),
                    "skipped": sum(chunk.skipped for chunk in chunks),
                    "bytes": written.size,
                    "sha256": file_sha256(written),
                    "sample": written.digest,
                    "input_checksum": _join_checksums([chunk.input_checksum for chunk in chunks]),
                    **(about_input or {}),
                    **self._write_index(shard, writer, written),
                }
        except ConfigError:
            # Another process may have finished the folder, and removed this one's partial file.
            if self._receipts.read_if_valid(shard, thorough=True) is None:
                raise
            collections.deque(results, 0)  # The next shard's results come after these.
            return
        self._receipts.write(shard, receipt)

    def _warn_once(self, describe_skipped: Callable[[], ConfigError] | None) -> None:
        if describe_skipped and not self._has_warned:
            self._has_warned = True
            self._job.options.warn(f"bad examples are skipped, such as {describe_skipped()}")

    def _open_writer(self, path: str) -> Any:
        if self._writer_class is ParquetWriter:
            return ParquetWriter(path, self._fields, self._job.record["texts"])
        if self._writer_class is MegatronWriter:
            return MegatronWriter(path, self._job.record["dtype"])
        return self._writer_class(path, self._fields)

    def _write_index(self, shard: int, writer: Any, written: File) -> Record:
        """Writes a shard's index, unless its format has one inside. Returns its receipt entries."""
        if isinstance(writer, MegatronWriter):
            name = megatron_index_path(self._job.shard_name(shard))
        elif isinstance(writer, TFRecordWriter):
            name = f"_index/{shard:05}"
        else:
            return {}
        with self._folder.publishing(name) as path:
            with open(path, "wb") as output:
                if isinstance(writer, MegatronWriter):
                    writer.write_index(output)
                else:
                    write_index([written], [TFRecordReader(self._job.options)], output)
            return {"index": name, "index_sha256": file_sha256(File(path))}

    def _serialize(self, rows: RowsToStore) -> _ChunkResult:
        columns = rows.columns
        if TOKEN_COUNT in self._fields:
            columns = {**columns, TOKEN_COUNT.path: Column(rows.tokens, rows.size, ())}
        records = self._writer_class.serialize(self._fields, columns) if rows.size else None
        return _ChunkResult(0, records, rows.size, int(rows.tokens.sum()))

    def _check_same_input(
        self, shard: int, receipt: Record, results: Iterator[_ChunkResult]
    ) -> None:
        checksum = _join_checksums([result.input_checksum for result in results])
        if checksum != receipt["input_checksum"]:
            files = self._layout.files(shard)
            others = " or a file after it" if len(files) > 1 else ""
            raise ConfigError(
                f"{self._folder.label} was prepared from other inputs: {self._job.paths[files[0]]}"
                f"{others} has changed since. Restore it, or prepare into a new folder."
            )

    def _read_chunk(self, chunk: range) -> list[_ReadBlock]:
        read = []
        for file, index in map(self._layout.locate, chunk):
            blocks = self._open_file(file)
            read.append((blocks.source, blocks.read(index)))
        return read

    def _process_chunk(
        self, chunk: range, reading: Future[list[_ReadBlock]], runs_ops: bool
    ) -> _ChunkResult:
        blocks = reading.result()
        checksum = _join_checksums([_checksum_table(table) for _, table in blocks])
        # The index in the chunk of each block's first example, and then the number of examples.
        starts = np.cumsum([0, *(len(table) for _, table in blocks)])
        if not runs_ops or not starts[-1]:
            return _ChunkResult(checksum)
        fields = blocks[0][0].fields

        def run(indices: np.ndarray) -> RowsToStore:
            by_block = np.split(indices, np.searchsorted(indices, starts[1:-1]))
            parsed = [
                source.arrays(example_tables.take(table, rows - start))
                for (source, table), rows, start in zip(blocks, by_block, starts)
            ]
            if len(parsed) > 1:
                joined = example_tables.concatenate(
                    [arrays.to_table(fields, part) for part in parsed]
                )
                parsed = [arrays.from_table(fields, joined)]
            return self._ops(parsed[0], chunk.start, indices)

        def make_error(index: int, cause: str) -> ConfigError:
            block = int(np.searchsorted(starts, index, "right")) - 1
            source, table = blocks[block]
            return source.error(table, index - starts[block], cause)

        def on_failure(index: int, cause: str) -> None:
            if not self._job.skips_errors:
                raise make_error(index, cause)

        rows, causes = run_on_good_examples(run, starts[-1], on_failure)
        describe = functools.partial(make_error, *min(causes.items())) if causes else None
        return self._serialize(rows)._replace(
            input_checksum=checksum, skipped=len(causes), describe_skipped=describe
        )

    def _open_file(self, file: int) -> Blocks:
        """Open files are kept, so that a shard goes on in a compressed file where one ended."""
        with self._lock:
            if file not in self._open_files:
                stored = self._job.record["inputs"][file]
                # A worker opens only its own files, and takes their types from the launcher.
                options = dataclasses.replace(self._job.options, format=stored["format"])
                source = Source([self._job.paths[file]], options, types=self._job.types)
                source.rows = [stored["rows"] and range(*stored["rows"])]
                blocks = Blocks(source, self._job.record["block_bytes"])
                found = source.files[0].size, source.files[0].digest, len(blocks)
                if found != (stored["bytes"], stored["sample"], stored["blocks"]):
                    raise ConfigError(f"{self._job.paths[file]} has changed since the job began.")
                self._open_files[file] = blocks
                if len(self._open_files) > _MOST_OPEN_FILES:
                    self._open_files.popitem(last=False)
            return self._open_files[file]


def _await_in_order(futures: Iterator[Future[_ChunkResult]], ahead: int) -> Iterator[_ChunkResult]:
    """Yields the results of lazily submitted work, and keeps `ahead` pieces of it submitted."""
    waiting = collections.deque(itertools.islice(futures, ahead))
    while waiting:
        waiting.extend(itertools.islice(futures, 1))
        yield waiting.popleft().result()


@contextlib.contextmanager
def _closing_writer(writer: Any) -> Iterator[Any]:
    """Like `contextlib.closing`, except that a failure to close does not hide an earlier error."""
    try:
        yield writer
    except BaseException:
        with contextlib.suppress(OSError):
            writer.close()
        raise
    writer.close()


def _checksum_table(table: pa.Table) -> int:
    """Returns a checksum of the examples' content. Receipts store it, so it may not change."""
    parts = []
    for name in sorted(set(table.column_names) - {example_tables.ERROR, *example_tables.ORIGIN}):
        column = arrays.as_one_array(table[name])
        while pa.types.is_nested(column.type):
            parts.append(column.value_lengths().fill_null(-1).to_numpy().tobytes())
            column = column.flatten()
        column = column.drop_null()
        if pa.types.is_large_binary(column.type):
            data, bounds = join_records(column) if len(column) else (b"", np.zeros(1))
            parts += [bytes(data), bounds.tobytes()]
        else:
            parts.append(arrays.to_numpy(column).tobytes())
    return _join_checksums([google_crc32c.value(part) for part in parts])


def _join_checksums(checksums: list[int]) -> int:
    return google_crc32c.value(np.array(checksums, "<u4").tobytes())
