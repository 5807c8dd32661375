"""Makes shards, each from its own blocks alone."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable, NamedTuple, Optional, TypeVar

import google_crc32c
import numpy as np

from tfpp.data import columns
from tfpp.data.failures import DATA_ERRORS
from tfpp.data.files import File
from tfpp.data.formats.base import Block
from tfpp.data.prepared import cutting
from tfpp.data.prepared.folder import RECEIPTS, DamagedRecordError, Folder, Record, sha256_of
from tfpp.data.prepared.job import WRITERS, Job, identity
from tfpp.data.prepared.ops import BlockOps
from tfpp.data.prepared.reading import shard_fault
from tfpp.data.schema import Needs, Object
from tfpp.data.source import Blocks, Source
from tfpp_registry import ConfigError

# Python's lock leaves nothing to gain from more.
_MOST_THREADS = 8
_MOST_OPEN_FILES = 4 * _MOST_THREADS

_Result = TypeVar("_Result")
# A file's blocks, the number of one, and its content if that has been read.
_Place = tuple[Blocks, int, Optional[Block]]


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

    def __init__(self, folder: Folder, job: Job) -> None:
        self._folder, self._identity, self._skips = folder, identity(job.record), job.skips

    def write(self, shard: int, receipt: Record) -> None:
        self._folder.write_record(self._name(shard), {"job": self._identity, "shard": receipt})

    def valid(self, shard: int) -> Record | None:
        try:
            record = self._folder.read_record(self._name(shard))
        except DamagedRecordError:
            return None
        if record is None or record["job"] != self._identity:
            return None
        if record["shard"]["skipped"] and not self._skips:
            return None
        return None if shard_fault(self._folder, record["shard"]) else record["shard"]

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


class _OneFile(Source):
    """A worker opens only its own files, and takes their types from the launcher."""

    def __init__(self, job: Job, file: int) -> None:
        self._types = job.types
        format_ = job.record["inputs"][file]["format"]
        super().__init__([job.paths[file]], dataclasses.replace(job.options, format=format_))

    def _learn(self, needs: Needs) -> Object:
        return self._types


class ShardMaker:
    def __init__(self, job: Job, ops: BlockOps, folder: Folder, threads: int | None = None) -> None:
        self._job, self._ops, self._folder = job, ops, folder
        self._threads = threads or min(_cores(), _MOST_THREADS)
        self._layout, self._receipts = Layout(job), Receipts(folder, job)
        self._writer = WRITERS[job.record["format"]]
        self._open: collections.OrderedDict[int, Blocks] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def make(self, shards: Sequence[int], advance: Callable[[int], None] = lambda _: None) -> None:
        """Makes those that are not done, and checks that the input of the others is the same.

        `advance` is told the bytes of input that each step has covered.
        """
        done = {shard: self._receipts.valid(shard) for shard in shards}
        # Threads work ahead, also across the end of a shard, while this one writes.
        reader = concurrent.futures.ThreadPoolExecutor(1, "prepare")
        work = (
            (pool, reader.submit(self._read_in_order, pool), done[shard] is None)
            for shard in shards
            for pool in self._layout.pools(shard)
        )
        with reader, contextlib.closing(_in_order(self._pool, work, self._threads)) as results:

            def results_of(shard: int) -> Iterator[_Made]:
                for pool in self._layout.pools(shard):
                    yield next(results)
                    advance(self._layout.input_bytes(pool))

            for shard in shards:
                if (receipt := done[shard]) is None:
                    self._write(shard, results_of(shard))
                else:
                    self._compare(shard, receipt, results_of(shard))

    def _write(self, shard: int, results: Iterator[_Made]) -> None:
        name, record = self._job.shard_name(shard), self._job.record
        totals = dict.fromkeys(("examples", "tokens", "skipped"), 0)
        checksums, first_skipped = [], None
        extra = [record["texts"]] if record["format"] == "parquet" else []
        try:
            with self._folder.publishing(name) as path:
                with _closing(self._writer(path, self._ops.fields, *extra)) as file:
                    for made in results:
                        if made.examples:
                            file.write(made.records)
                        checksums.append(made.input_checksum)
                        totals = {key: totals[key] + getattr(made, key) for key in totals}
                        first_skipped = first_skipped or made.first_skipped
                written = File(path)
                receipt = {
                    "name": name,
                    **totals,
                    "bytes": written.size,
                    "sha256": sha256_of(path),
                    "sample": written.digest,
                    "input_checksum": _joined(checksums),
                }
        except ConfigError:
            # Another attempt may have finished the folder, and swept up this one's file.
            if self._receipts.valid(shard) is None:
                raise
            collections.deque(results, 0)
            return
        self._receipts.write(shard, receipt)
        if first_skipped and not self._has_warned:
            self._has_warned = True
            self._job.options.warn(f"bad examples are skipped, such as {first_skipped()}")

    def _compare(self, shard: int, receipt: Record, results: Iterator[_Made]) -> None:
        if _joined([made.input_checksum for made in results]) != receipt["input_checksum"]:
            files = self._layout.files(self._layout.blocks(shard))
            others = " or a file after it" if len(files) > 1 else ""
            raise ConfigError(
                f"{self._folder.label} was prepared from other inputs: {self._job.paths[files[0]]}"
                f"{others} has changed since. Restore it, or prepare into a new folder."
            )

    def _read_in_order(self, pool: range) -> list[_Place]:
        """Threads that overtook each other in a compressed file would each start it again."""
        places = [(self._blocks(file), index) for file, index in map(self._layout.place, pool)]
        return [(one, i, one.content(i) if one.cuts[0].run > 1 else None) for one, i in places]

    def _pool(
        self, pool: range, reading: concurrent.futures.Future[list[_Place]], runs_ops: bool
    ) -> _Made:
        skips = self._job.skips
        read = Blocks.read if skips else Blocks.read_strictly
        try:
            places = reading.result()
            chunks = [read(*place) for place in places]
        except OSError as error:  # It would be taken for a failure to write.
            raise ConfigError(f"cannot read {error.filename}: {error.strerror}.") from error
        batch = columns.join([chunk.columns for chunk in chunks])
        checksum = _checksum(batch)
        if not runs_ops:
            return _Made(checksum)
        starts = np.cumsum([0, *(len(chunk.numbers) for chunk in chunks)])
        kept = np.arange(starts[-1])
        failed: list[tuple[int, str]] = []

        def first_bad() -> ConfigError:
            """Takes a pass over the file, for the number of the line."""
            if failed:
                which = int(np.searchsorted(starts, failed[0][0], "right")) - 1
            else:
                which = next(index for index, chunk in enumerate(chunks) if chunk.bad)
            blocks, index, _ = places[which]
            exact = blocks.read_from_start(index)
            if failed:
                number = exact.numbers[failed[0][0] - starts[which]]
                return blocks.source.error(0, number, failed[0][1])
            return blocks.source.error(0, *exact.bad[0])

        try:
            rows = self._ops(batch, pool.start, kept) if len(kept) else None
        except DATA_ERRORS:
            failed += self._ops.failures(batch, pool.start, None if skips else 1)
            if not failed:
                raise
            if not skips:
                raise first_bad() from None
            kept = np.delete(kept, [index for index, _ in failed])
            rows = self._ops(columns.take(batch, kept), pool.start, kept) if len(kept) else None
        skipped = len(failed) + sum(len(chunk.bad) for chunk in chunks)
        made = _Made(checksum, skipped=skipped, first_skipped=first_bad if skipped else None)
        if rows is None or not rows.examples:
            return made
        records = self._writer.records(self._ops.fields, rows.columns)
        return made._replace(records=records, examples=rows.examples, tokens=rows.tokens)

    def _blocks(self, file: int) -> Blocks:
        """They are kept, so that the next shard goes on in a compressed file where one ended."""
        with self._lock:
            if file not in self._open:
                stored = self._job.record["inputs"][file]
                blocks = _OneFile(self._job, file).blocks(self._job.record["block_bytes"])
                found = blocks.source.files[0].size, blocks.source.files[0].digest, len(blocks)
                if found != (stored["bytes"], stored["sample"], stored["blocks"]):
                    raise ConfigError(f"{self._job.paths[file]} has changed since the job began.")
                self._open[file] = blocks
                if len(self._open) > _MOST_OPEN_FILES:
                    self._open.popitem(last=False)
            return self._open[file]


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


def _checksum(batch: columns.Columns) -> int:
    parts = []
    for _, column in sorted(batch.items()):
        values = column.values
        if values.dtype == object:
            parts.append(b"".join(values.tolist()))
            values = np.fromiter(map(len, values), np.int64, len(values))
        parts += [values.tobytes(), column.bounds(len(column.axes)).tobytes()]
    return _joined(list(map(google_crc32c.value, parts)))


def _joined(checksums: list[int]) -> int:
    return google_crc32c.value(np.array(checksums, "<u4").tobytes())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_order(function: Callable[..., _Result], work: Iterable[Any], threads: int) -> Any:
    """Like Executor.map, but it holds only a few results, so that memory stays flat."""
    pending: collections.deque[concurrent.futures.Future[_Result]] = collections.deque()
    executor = concurrent.futures.ThreadPoolExecutor(threads, "prepare")
    try:
        for arguments in work:
            pending.append(executor.submit(function, *arguments))
            if len(pending) > 2 * threads + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
