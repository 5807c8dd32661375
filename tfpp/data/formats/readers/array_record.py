"""ArrayRecord files of tf.train.Example. A block is a range of records."""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data.extras import import_extra
from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, cut_by_size
from tfpp.data.formats.helpers.protos import ExampleReader
from tfpp.data.formats.options import ReadOptions
from tfpp_registry import ConfigError, Registry

_NO_THREADS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 2**15
# Reading one record decodes its whole group, so files with larger groups are streamed.
_MOST_BYTES_IN_AN_INDEXED_GROUP = 2**14


@Registry.register("formats.array_record")
class ArrayRecordReader(ExampleReader):
    extensions = ("array_record", "arrayrecord")
    has_exact_numbers = True

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._files: dict[File, _ArrayRecordIndex] = {}

    def cut(self, file: File, block_bytes: int) -> Cut:
        opened = self._open(file)
        count = cut_by_size(file, block_bytes, compressed=opened.is_compressed).blocks
        count = max(1, min(count, opened.count))
        blocks_in_a_group = opened.group_size * count // (opened.count or 1)
        return Cut(count, run=max(1, min(count, blocks_in_a_group)))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        return self._read_blocks_by_index(self._open(file), count, first)

    def stated_count(self, file: File) -> int:
        return self._open(file).count

    def open_index(self, file: File) -> _ArrayRecordIndex | None:
        opened = self._open(file)
        group_bytes = (file.size or 0) * opened.group_size // max(opened.count, opened.group_size)
        has_small_groups = opened.group_size == 1 or group_bytes <= _MOST_BYTES_IN_AN_INDEXED_GROUP
        return opened if has_small_groups or not opened.count else None

    def _open(self, file: File) -> _ArrayRecordIndex:
        if file not in self._files:
            opened = self._files[file] = _ArrayRecordIndex(file)
            if opened.count:
                self.check_first_record(file, pa.array(opened.read(np.arange(1))[0]))
        return self._files[file]


class _ArrayRecordIndex:
    """One file, as a `FileIndex`. Its records are compressed in groups of `group_size`."""

    def __init__(self, file: File) -> None:
        self._file, self.path, self._lock = file, file.path, threading.Lock()
        # The library opens only local files and Cloud Storage, so any other is copied.
        if file.is_remote and not file.path.startswith("gs://"):
            self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(file.open(), self._copy, 2**24)
            self._copy.flush()
            self.path = self._copy.name
        with self._use_library() as reader:
            self.count, options = reader.num_records(), reader.writer_options_string() or ""
        group = re.search(r"group_size:(\d+)", options)
        self.group_size = int(group[1]) if group else 1
        self.is_compressed = "uncompressed" not in options

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        records = []
        with self._use_library() as reader:
            for index in indices.tolist():
                # Unlike a read of several records, this keeps the decoded group for the next.
                if reader.seek(index) is False:
                    raise RuntimeError(f"at record {index + 1}")
                records.append(reader.read())
            if not reader.ok():
                raise RuntimeError(f"near record {indices[-1] + 1}")
        return records, indices + 1

    @contextlib.contextmanager
    def _use_library(self) -> Iterator[Any]:
        """Lends the library's reader to one thread at a time, and rewords its errors."""
        try:
            with self._lock:
                yield _open_library_reader(self)
        except (RuntimeError, IndexError) as error:
            self._file.check_unchanged()
            raise ConfigError(
                f"{self._file.label} is damaged, cut short or not an ArrayRecord file ({error})."
            ) from None


@functools.lru_cache(maxsize=256)
def _open_library_reader(file: _ArrayRecordIndex) -> Any:
    """Opens a file. The result is cached, because opening reads an entry for each group."""
    name = "array_record.python.array_record_module"
    library = import_extra(name, "array_record", "Reading ArrayRecord")
    reader = library.ArrayRecordReader(
        file.path, _NO_THREADS, file_reader_buffer_size=_BUFFER_BYTES
    )
    if not reader.ok():
        reader.close()  # It raises the cause.
    return reader
