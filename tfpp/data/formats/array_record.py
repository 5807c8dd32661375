"""ArrayRecord files of tf.train.Example. A block is a range of records."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from tfpp.data import paths
from tfpp.data.extras import import_extra
from tfpp.data.files import File
from tfpp.data.formats.base import Block, Cut, cut_by_size
from tfpp.data.formats.examples import ExampleReader, Records
from tfpp.data.options import ReadOptions
from tfpp_registry import ConfigError, Registry

_NO_THREADS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 2**16


@Registry.register("formats.array_record")
class ArrayRecordReader(ExampleReader):
    extensions = ("array_record", "arrayrecord")

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._copies: dict[File, Any] = {}
        self._copying = threading.Lock()

    def cut(self, file: File, block_bytes: int) -> Cut:
        with self._opened(file) as records:
            total = records.num_records()
            group = re.search(r"group_size:(\d+)", records.writer_options_string() or "")
            is_compressed = "uncompressed" not in (records.writer_options_string() or "")
            if total:
                self.check_first_record(file, records.read(0, 1)[0])
        count = max(1, min(cut_by_size(file, block_bytes, compressed=is_compressed).blocks, total))
        # Reading one record decodes its whole group.
        return Cut(count, max(1, min(count, int(group[1] if group else 1) * count // (total or 1))))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        with self._opened(file) as records:
            total = records.num_records()
            for index in range(first, count):
                start, end = total * index // count, total * (index + 1) // count
                block = []
                if start < end and records.seek(start) is not False:
                    # Unlike a read of a range, this keeps the decoded group for the next block.
                    block = [records.read() for _ in range(start, end)]
                if len(block) < end - start or not records.ok():
                    raise RuntimeError(f"at record {start + 1}")
                yield Records(self, block, start)

    @contextlib.contextmanager
    def _opened(self, file: File) -> Iterator[Any]:
        module = import_extra(
            "array_record.python.array_record_module", "array_record", "Reading ArrayRecord"
        )
        try:
            records = module.ArrayRecordReader(
                self._readable_path(file), _NO_THREADS, file_reader_buffer_size=_BUFFER_BYTES
            )
            if not records.ok():
                records.close()  # It raises the cause.
            yield records
        except (RuntimeError, IndexError) as error:
            raise ConfigError(
                f"{file.label} is damaged, cut short or not an ArrayRecord file ({error})."
            ) from None

    def _readable_path(self, file: File) -> str:
        """The library opens only local files and Cloud Storage, so any other is copied."""
        if not paths.is_remote(file.path) or file.path.startswith("gs://"):
            return file.path
        with self._copying:
            if file not in self._copies:
                copy = self._copies[file] = tempfile.NamedTemporaryFile()  # noqa: SIM115
                with file.open() as stream:
                    shutil.copyfileobj(stream, copy)
                copy.flush()
            return self._copies[file].name
