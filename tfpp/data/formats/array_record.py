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
from tfpp.data.formats.base import Block, Cut, Records, cut_by_size
from tfpp.data.formats.protos import ExampleReader
from tfpp_registry import ConfigError, Registry

_NO_THREADS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 2**15
# Reading one record decodes its whole group, so files with larger groups are streamed.
_MOST_BYTES_IN_AN_INDEXED_GROUP = 2**14


@Registry.register("formats.array_record")
class ArrayRecordReader(ExampleReader):
    extensions = ("array_record", "arrayrecord")
    _knows_numbers = True

    @functools.cached_property
    def _files(self) -> dict[File, _RecordFile]:
        return {}

    def cut(self, file: File, block_bytes: int) -> Cut:
        found = self._file(file)
        count = cut_by_size(file, block_bytes, compressed=found.is_compressed).blocks
        count = max(1, min(count, found.count))
        return Cut(count, max(1, min(count, found.group_size * count // (found.count or 1))))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        found = self._file(file)
        for index in range(first, count):
            indices = np.arange(found.count * index // count, found.count * (index + 1) // count)
            records, numbers = found.read(indices)
            yield Records(self, pa.array(records, pa.large_binary()), numbers, numbers)

    def _count(self, file: File) -> int:
        return self._file(file).count

    def _index(self, file: File) -> _RecordFile | None:
        found = self._file(file)
        group_bytes = (file.size or 0) * found.group_size // max(found.count, found.group_size)
        is_fine = found.group_size == 1 or group_bytes <= _MOST_BYTES_IN_AN_INDEXED_GROUP
        return found if is_fine or not found.count else None

    def _file(self, file: File) -> _RecordFile:
        if file not in self._files:
            found = self._files[file] = _RecordFile(file)
            if found.count:
                self.check_first_record(file, pa.array(found.read(np.arange(1))[0]))
        return self._files[file]


class _RecordFile:
    def __init__(self, file: File) -> None:
        self._file, self.path, self._lock = file, file.path, threading.Lock()
        # The library opens only local files and Cloud Storage, so any other is copied.
        if file.is_remote and not file.path.startswith("gs://"):
            self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(file.open(), self._copy, 2**24)
            self._copy.flush()
            self.path = self._copy.name
        with self._opened() as records:
            self.count, options = records.num_records(), records.writer_options_string() or ""
        group = re.search(r"group_size:(\d+)", options)
        self.group_size = int(group[1]) if group else 1
        self.is_compressed = "uncompressed" not in options

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        found = []
        with self._opened() as records:
            for index in indices.tolist():
                # Unlike a read of several records, this keeps the decoded group for the next.
                if records.seek(index) is False:
                    raise RuntimeError(f"at record {index + 1}")
                found.append(records.read())
            if not records.ok():
                raise RuntimeError(f"near record {indices[-1] + 1}")
        return found, indices + 1

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with self._lock:
                yield _library_reader(self)
        except (RuntimeError, IndexError) as error:
            self._file.check_unchanged()
            raise ConfigError(
                f"{self._file.label} is damaged, cut short or not an ArrayRecord file ({error})."
            ) from None


@functools.lru_cache(maxsize=256)
def _library_reader(file: _RecordFile) -> Any:
    """They are kept, since opening one reads an entry for each group."""
    name = "array_record.python.array_record_module"
    library = import_extra(name, "array_record", "Reading ArrayRecord")
    records = library.ArrayRecordReader(
        file.path, _NO_THREADS, file_reader_buffer_size=_BUFFER_BYTES
    )
    if not records.ok():
        records.close()  # It raises the cause.
    return records
