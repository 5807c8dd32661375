"""Parquet. A block is a range of rows, and only the columns in use are decoded."""

from __future__ import annotations

import contextlib
import functools
import re
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfpp.data.files import systems
from tfpp.data.files.file import File, ReadError
from tfpp.data.formats.base import Block, Cut, Numbered, Reader
from tfpp.data.schema import from_arrow
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.from_arrow import is_list
from tfpp.data.schema.types import Object, Type
from tfpp_registry import ConfigError, Registry

# Without a buffer, pyarrow reads a row group's whole column at once.
_BUFFER_BYTES = 2**18
_GROUPS_IN_A_RUN = 2
_VALUE_BYTES = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}
_PAGE_HEADER_BYTES = 32
_INTEGER = rb"[\x80-\xff]*[\x00-\x7f]"
# The page's type, its decoded and stored sizes, perhaps a checksum, and the number of its entries.
_DICTIONARY_HEADER = re.compile(
    rb"\x15\x04\x15(%b)(?:\x15%b){1,2}[\x3c\x4c]\x15(%b)" % (_INTEGER, _INTEGER, _INTEGER)
)


class _Rows(Block):
    def __init__(self, table: Any, before: int) -> None:
        self._table, self._before = table, before

    def examples(self) -> Iterator[Numbered]:
        for start in range(0, self._table.num_rows, 256):
            part = self._table.slice(start, 256)
            try:
                rows: list[Any] = _python_rows(part)
            except UnicodeError:
                rows = [_row(part.slice(index, 1)) for index in range(part.num_rows)]
            yield from enumerate(rows, self._before + start + 1)

    def _numbers(self) -> np.ndarray:
        return np.arange(self._table.num_rows) + self._before + 1

    def _types(self) -> Object:
        return Object((field.name, _type(field.type)) for field in self._table.schema)

    def _arrays(self, types: Object) -> Arrays | None:
        return from_arrow.arrays(self._table, types)


@Registry.register("formats.parquet")
class ParquetReader(Reader):
    extensions = ("parquet", "parq", "pq")
    _knows_numbers = True
    _types = Object()

    def _use(self, first: File, types: Object) -> None:
        super()._use(first, types)
        self._types = types

    def cut(self, file: File, block_bytes: int) -> Cut:
        with self._opened(file) as parquet:
            groups, rows = _groups(parquet), _row_count(parquet)
        former = self._former_cut(file, block_bytes).blocks
        parts = round(self._row_bytes(file, groups) * rows / block_bytes / former)
        return _cut(former * max(1, min(parts, rows // former)), len(groups))

    def _former_cut(self, file: File, block_bytes: int) -> Cut:
        """It goes by the size of the encoded pages, in which a repeated value counts once."""
        with self._opened(file) as parquet:
            groups, rows = _groups(parquet), _row_count(parquet)
        size = sum(group.total_byte_size for group in groups)
        size = size * self._share_in_use(groups[0]) if groups else 0
        return _cut(max(1, min(round(size / block_bytes), rows)), len(groups))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        with self._opened(file) as parquet:
            total, stored = _row_count(parquet), parquet.schema_arrow.names
            names = [n for n in stored if self._is_read(n)]
            partitions = self.options.partitions.get(systems.absolute(file.path), {})
            batches = _batches(parquet, names or None, total * first // count, -(-total // count))
            held: list[Any] = []
            for index in range(first, count):
                start, end = total * index // count, total * (index + 1) // count
                while sum(batch.num_rows for batch in held) < end - start:
                    held.append(next(batches))
                if not held:
                    yield Block()
                    continue
                table = pa.Table.from_batches(held)
                held = table.slice(end - start).to_batches()
                table = _plain(table.slice(0, end - start))
                for name in (name for name in partitions if name not in stored):
                    table = table.append_column(name, pa.repeat(partitions[name], end - start))
                yield _Rows(table, start)

    def _is_read(self, name: str) -> bool:
        return name in (self.fields or [name]) or self._types.is_any_new([name])

    def _count(self, file: File) -> int:
        with self._opened(file) as parquet:
            return _row_count(parquet)

    def _columns_in_use(self, group: Any) -> list[Any]:
        prefixes = tuple(f"{name}." for name in self.fields) if self.fields else ("",)
        columns = map(group.column, range(group.num_columns))
        return [column for column in columns if f"{column.path_in_schema}.".startswith(prefixes)]

    def _share_in_use(self, group: Any) -> float:
        """Of the bytes of a row group."""
        sizes = (group.column(i).total_uncompressed_size for i in range(group.num_columns))
        used = sum(column.total_uncompressed_size for column in self._columns_in_use(group))
        return used / max(1, sum(sizes))

    def _row_bytes(self, file: File, groups: list[Any]) -> float:
        """The decoded size of a row, judged by the middle one of the groups that have any."""
        filled = [group for group in groups if group.num_rows]
        if not filled:
            return 0
        group, size = filled[len(filled) // 2], 0.0
        for column in self._columns_in_use(group):
            each: float = _VALUE_BYTES.get(column.physical_type, 0)
            if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
                each = _entry_bytes(file.read(column.dictionary_page_offset, _PAGE_HEADER_BYTES))
            size += max(each * column.num_values, column.total_uncompressed_size)
        return size / group.num_rows

    @contextlib.contextmanager
    def _opened(self, file: File) -> Iterator[Any]:
        with file.open() as stream:
            try:
                yield pyarrow.parquet.ParquetFile(
                    stream,
                    metadata=_footer(file),
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            except ReadError:
                raise
            except (pa.ArrowException, OSError) as error:
                raise ConfigError(
                    f"{file.label} is damaged, cut short or not a Parquet file ({error})."
                ) from None


@functools.lru_cache(maxsize=128)
def _footer(file: File) -> Any:
    with file.open() as stream:
        return pyarrow.parquet.read_metadata(stream)


def _groups(parquet: Any) -> list[Any]:
    return list(map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups)))


def _row_count(parquet: Any) -> int:
    """Some writers leave the footer's total at 0."""
    return sum(group.num_rows for group in _groups(parquet))


def _cut(count: int, groups: int) -> Cut:
    # Starting inside a row group wastes the rows before, so a run spans a few groups.
    return Cut(count, -(-_GROUPS_IN_A_RUN * count // max(groups, 1)))


def _entry_bytes(header: bytes) -> float:
    """The mean size of a dictionary's entries, from the start of its page. pyarrow does not tell.

    The header is in Thrift's compact form, where an integer has 7 bits in each byte and is doubled.
    """
    match = _DICTIONARY_HEADER.match(header)
    if match is None:
        return 0
    size, count = (sum((b & 127) << 7 * i for i, b in enumerate(n)) for n in match.groups())
    return size / max(count, 1)


def _batches(parquet: Any, names: list[str] | None, skipped: int, size: int) -> Iterator[Any]:
    for group in range(parquet.metadata.num_row_groups):
        rows = parquet.metadata.row_group(group).num_rows
        if skipped >= rows:
            skipped -= rows
            continue
        for batch in parquet.iter_batches(size, [group], names, use_threads=False):
            if skipped < batch.num_rows:
                yield batch.slice(skipped)
            skipped = max(0, skipped - batch.num_rows)


def _python_rows(table: pa.Table) -> list[dict[str, Any]]:
    rows = table.to_pylist(maps_as_pydicts="lossy")
    for name in (field.name for field in table.schema if _has_struct(field.type)):
        for row in rows:
            row[name] = _without_nulls(row[name])
    return rows


def _has_struct(type_: pa.DataType) -> bool:
    return _has_struct(type_.value_type) if is_list(type_) else pa.types.is_nested(type_)


def _without_nulls(value: Any) -> Any:
    """A struct has every field that any of its rows has, with null in the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _row(table: Any) -> dict[str, Any] | Exception:
    try:
        return _python_rows(table)[0]
    except UnicodeError:
        return ValueError("a string column holds bytes that are not UTF-8.")


def _plain(table: Any) -> Any:
    """Turns categories, dates, decimals and UUIDs into text, and tensors into lists."""
    for index, field in enumerate(table.schema):
        if getattr(field.type, "extension_name", None) == "arrow.uuid":
            stored = table[index].cast(field.type.storage_type).to_pylist()
            texts = [value and str(uuid.UUID(bytes=value)) for value in stored]
            table = table.set_column(index, field.name, pa.array(texts, pa.string()))
        elif isinstance(field.type, pa.FixedShapeTensorType) and len(table):
            table = table.set_column(index, field.name, _as_lists(table[index].combine_chunks()))
    schema = pa.schema(field.with_type(_plain_type(field.type)) for field in table.schema)
    return table if schema == table.schema else table.cast(schema)


def _as_lists(tensors: Any) -> pa.Array:
    present = tensors.filter(tensors.is_valid())
    dense = present.to_numpy_ndarray() if len(present) else np.zeros((0, *tensors.type.shape))
    lists = pa.array(dense.reshape(-1), tensors.type.value_type)
    for length in reversed(dense.shape[1:]):
        lists = pa.FixedSizeListArray.from_arrays(lists, length)
    is_null = tensors.is_null().to_numpy(zero_copy_only=False)
    return lists.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))


def _plain_type(type_: Any) -> Any:
    if isinstance(type_, pa.BaseExtensionType):
        return _plain_type(type_.storage_type)
    if pa.types.is_dictionary(type_):
        return _plain_type(type_.value_type)
    if pa.types.is_struct(type_):
        return pa.struct(field.with_type(_plain_type(field.type)) for field in type_)
    if is_list(type_) and (item := _plain_type(type_.value_type)) != type_.value_type:
        return pa.list_(item, getattr(type_, "list_size", -1))
    is_text = pa.types.is_temporal(type_) or pa.types.is_decimal(type_)
    return pa.string() if is_text else type_


def _type(type_: Any) -> Type:
    if pa.types.is_struct(type_):
        return Object((field.name, _type(field.type)) for field in type_)
    if is_list(type_):
        size = [type_.list_size] if pa.types.is_fixed_size_list(type_) else []
        return [_type(type_.value_type), *size]
    if pa.types.is_floating(type_):
        return f"float{type_.bit_width}"
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        return str(type_)
    return "json" if pa.types.is_nested(type_) else "string"
