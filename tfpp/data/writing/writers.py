"""The writers of the output formats.

Each has a static `serialize`, which turns a batch into records and may run on several threads. An
instance writes such records to one file, with `write` and `close`. Equal batches always give equal
bytes.
"""

from __future__ import annotations

import contextlib
import functools
import gzip
import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfpp.data.extras import import_extra
from tfpp.data.files.names import STANDARD_STREAM
from tfpp.data.formats.helpers import example_encoding, record_layout
from tfpp.data.formats.readers.tfrecord import masked_checksum, masked_checksums
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Field, Path, nest_features
from tfpp_registry import ConfigError

# On token ids, higher levels take several times as long and save little.
_GZIP_LEVEL = 1
# JSON allows these raw, but terminals act on them and some readers end a line at them.
_TO_ESCAPE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _ExampleWriter:
    """A base for files of tf.train.Example, whose first record also holds the features' layout."""

    serialize = staticmethod(record_layout.serialize)

    def __init__(self, fields: Sequence[Field]) -> None:
        self._layout: example_encoding.EncodedFeature | None = record_layout.encode_layout(fields)

    def _add_layout_once(self, records: list[bytes]) -> list[bytes]:
        if records and self._layout:
            records = [example_encoding.add_feature(records[0], self._layout), *records[1:]]
            self._layout = None
        return records


class TFRecordWriter(_ExampleWriter):
    """TensorFlow's writer takes a call for each record, so whole batches are framed here."""

    def __init__(self, path: str, fields: Sequence[Field], *, compress: bool = False) -> None:
        super().__init__(fields)
        self._stack = contextlib.ExitStack()
        self._file: Any = self._stack.enter_context(open(path, "wb"))  # noqa: SIM115
        if compress:
            packer = gzip.GzipFile("", "wb", _GZIP_LEVEL, self._file, mtime=0)
            self._file = self._stack.enter_context(packer)

    def write(self, records: list[bytes]) -> None:
        records = self._add_layout_once(records)
        sizes = example_encoding.measure_sizes(records)
        # Each record has a header before it and a checksum after it.
        pieces = records * 3
        pieces[0::3] = example_encoding.make_headers(_record_header, sizes)[0]
        pieces[1::3] = records
        pieces[2::3] = masked_checksums(records).astype("<u4").view("V4").tolist()
        self._file.write(b"".join(pieces))

    def close(self) -> None:
        self._stack.close()


@functools.lru_cache(maxsize=2**14)
def _record_header(size: int) -> bytes:
    length = size.to_bytes(8, "little")
    return length + masked_checksum(length).to_bytes(4, "little")


class ArrayRecordWriter(_ExampleWriter):
    def __init__(self, path: str, fields: Sequence[Field]) -> None:
        super().__init__(fields)
        # Grain reads at random, and wants each record in a group of its own.
        self._writer = self.import_library().ArrayRecordWriter(path, "group_size:1,uncompressed")

    @staticmethod
    def import_library() -> Any:
        module = "array_record.python.array_record_module"
        return import_extra(module, "array_record", "Writing ArrayRecord")

    def write(self, records: list[bytes]) -> None:
        with _as_os_error():
            for record in self._add_layout_once(records):
                self._writer.write(record)

    def close(self) -> None:
        with _as_os_error():
            self._writer.close()


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """ArrayRecord raises RuntimeError for a full disk, where the other writers raise OSError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(None, str(error).split(";")[0]) from error


class ParquetWriter:
    """Writes each batch as a row group. Strings are binary, except for the fields in `texts`."""

    def __init__(self, path: str, fields: Sequence[Field], texts: Collection[str] = ()) -> None:
        empty = self.serialize(fields, {field.path: _empty_column(field) for field in fields})
        self._schema = pa.schema(
            field.with_type(_to_text_type(field.type)) if field.name in texts else field
            for field in empty.schema
        )
        self._writer = pyarrow.parquet.ParquetWriter(path, self._schema, write_page_checksum=True)

    @staticmethod
    def serialize(fields: Sequence[Field], columns: Mapping[Path, Column]) -> Any:
        def to_struct(item: Any) -> Any:
            if not isinstance(item, dict):
                return item
            return pa.StructArray.from_arrays(list(map(to_struct, item.values())), list(item))

        arrays = nest_features(
            (field.path, _to_arrow(field, columns[field.path])) for field in fields
        )
        return pa.table({name: to_struct(item) for name, item in arrays.items()})

    def write(self, records: Any) -> None:
        if records.num_rows:
            self._writer.write_table(records.cast(self._schema))

    def close(self) -> None:
        self._writer.close()


def _empty_column(field: Field) -> Column:
    axes = tuple(np.zeros(1, np.int64) if size is None else size for size in field.shape)
    dtype = {"string": "object", "bfloat16": "float32"}.get(field.dtype, field.dtype)
    return Column(np.zeros(0, dtype), 0, axes)


def _to_arrow(field: Field, column: Column) -> Any:
    values = column.values.astype(np.float32) if field.dtype == "bfloat16" else column.values
    array = pa.array(values, pa.binary() if field.dtype == "string" else None)
    for axis, size in reversed(list(enumerate(field.shape))):
        if size:
            array = pa.FixedSizeListArray.from_arrays(array, size)
        else:
            array = pa.ListArray.from_arrays(pa.array(column.splits(axis), pa.int32()), array)
    return array


def _to_text_type(type_: Any) -> Any:
    if pa.types.is_struct(type_):
        return pa.struct(field.with_type(_to_text_type(field.type)) for field in type_)
    if isinstance(type_, (pa.ListType, pa.FixedSizeListType)):
        return pa.list_(_to_text_type(type_.value_type), getattr(type_, "list_size", -1))
    return pa.string() if type_ == pa.binary() else type_


class JsonLinesWriter:
    def __init__(self, path: str, fields: Sequence[Field], *, compress: bool) -> None:
        self._file: IO[str] = sys.stdout
        if compress:
            self._file = gzip.open(path, "wt", _GZIP_LEVEL, encoding="utf-8")  # noqa: SIM115
        elif path != STANDARD_STREAM:
            self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115

    @staticmethod
    def serialize(fields: Sequence[Field], columns: Mapping[Path, Column]) -> list[Any]:
        paths = [field.path for field in fields]
        by_field = [
            columns[f.path].lists(_to_json_values(f, columns[f.path].values)) for f in fields
        ]
        encode = json.JSONEncoder(ensure_ascii=False).encode
        lines = (encode(nest_features(zip(paths, values))) + "\n" for values in zip(*by_field))
        return [_TO_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", line) for line in lines]

    def write(self, records: list[Any]) -> None:
        self._file.write("".join(records))

    def close(self) -> None:
        if self._file is sys.stdout:
            self._file.flush()
        else:
            self._file.close()


def _to_json_values(field: Field, values: np.ndarray) -> list[Any]:
    if field.dtype in ("float32", "float16", "bfloat16"):
        # Through its shortest spelling, 0.1 stays 0.1 and does not become 0.10000000149011612.
        return values.astype(np.float32).astype(str).astype(float).tolist()
    if field.dtype != "string":
        return values.tolist()
    try:
        return [value.decode() for value in values.tolist()]
    except UnicodeDecodeError:
        raise ConfigError(
            f"{field.name!r} holds bytes that are not UTF-8, which JSON cannot hold. "
            "Drop the feature, or write a .tfrecord file."
        ) from None
