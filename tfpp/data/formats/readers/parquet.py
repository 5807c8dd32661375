"""Parquet. A block is a range of rows, and only the columns in use are decoded."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfpp.data.files import systems
from tfpp.data.files.file import File, ReadError, equal_part
from tfpp.data.formats.base import Block, Cut, NumberedExample, Reader
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import from_arrow
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.from_arrow import is_list
from tfpp.data.schema.types import ObjectType, Type
from tfpp_registry import ConfigError, Registry

# Without a buffer, pyarrow reads a row group's whole column at once.
_BUFFER_BYTES = 2**18
_GROUPS_IN_A_RUN = 2
_ROWS_CONVERTED_AT_ONCE = 256
_VALUE_BYTES = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}
_PAGE_HEADER_BYTES = 32
_INTEGER = rb"[\x80-\xff]*[\x00-\x7f]"
# The page's type, its decoded and stored sizes, perhaps a checksum, and the number of its entries.
_DICTIONARY_HEADER = re.compile(
    rb"\x15\x04\x15(%b)(?:\x15%b){1,2}[\x3c\x4c]\x15(%b)" % (_INTEGER, _INTEGER, _INTEGER)
)


class _ParquetBlock(Block):
    def __init__(self, table: Any, rows_before: int) -> None:
        self._table, self._rows_before = table, rows_before

    def examples(self) -> Iterator[NumberedExample]:
        for start in range(0, self._table.num_rows, _ROWS_CONVERTED_AT_ONCE):
            part = self._table.slice(start, _ROWS_CONVERTED_AT_ONCE)
            try:
                rows: list[Any] = _to_python(part)
            except UnicodeError:
                rows = [_to_python_or_error(part.slice(index, 1)) for index in range(part.num_rows)]
            yield from enumerate(rows, self._rows_before + start + 1)

    def example_numbers(self) -> np.ndarray:
        return np.arange(self._table.num_rows) + self._rows_before + 1

    def stored_types(self) -> ObjectType:
        return ObjectType((field.name, _convert_type(field.type)) for field in self._table.schema)

    def to_arrays(self, types: ObjectType) -> Arrays | None:
        return from_arrow.to_arrays(self._table, types)


@Registry.register("formats.parquet")
class ParquetReader(Reader):
    extensions = ("parquet", "parq", "pq")
    has_exact_numbers = True

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._types = ObjectType()

    def set_types(self, first_file: File, types: ObjectType) -> None:
        super().set_types(first_file, types)
        self._types = types

    def cut(self, file: File, block_bytes: int) -> Cut:
        """Divides each of 0.2.0's blocks evenly, until a block has the right size when decoded."""
        with self._open(file) as parquet:
            groups, rows = _row_groups(parquet), _count_rows(parquet)
        former = self.legacy_cut(file, block_bytes).blocks
        parts = round(self._estimate_row_bytes(file, groups) * rows / block_bytes / former)
        return _make_cut(former * max(1, min(parts, rows // former)), len(groups))

    def legacy_cut(self, file: File, block_bytes: int) -> Cut:
        """0.2.0 went by the size of the encoded pages, in which a repeated value counts once."""
        with self._open(file) as parquet:
            groups, rows = _row_groups(parquet), _count_rows(parquet)
        size = sum(group.total_byte_size for group in groups)
        size = size * self._share_in_use(groups[0]) if groups else 0
        return _make_cut(max(1, min(round(size / block_bytes), rows)), len(groups))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        with self._open(file) as parquet:
            total, stored = _count_rows(parquet), parquet.schema_arrow.names
            names = [n for n in stored if self._is_read(n)]
            partitions = self.options.partitions.get(systems.absolute(file.path), {})
            first_row, most_rows = equal_part(total, first, count).start, math.ceil(total / count)
            batches = _read_batches(parquet, names or None, first_row, most_rows)
            pending: list[Any] = []
            for index in range(first, count):
                rows = equal_part(total, index, count)
                while sum(batch.num_rows for batch in pending) < len(rows):
                    pending.append(next(batches))
                if not pending:
                    yield Block()
                    continue
                table = pa.Table.from_batches(pending)
                pending = table.slice(len(rows)).to_batches()
                table = _simplify_types(table.slice(0, len(rows)))
                for name, value in partitions.items():
                    if name not in stored:
                        table = table.append_column(name, pa.repeat(value, len(rows)))
                yield _ParquetBlock(table, rows.start)

    def _is_read(self, name: str) -> bool:
        """A column that the first examples lacked is read too, so that it can be reported."""
        return not self.fields or name in self.fields or self._types.has_new_field([name])

    def stated_count(self, file: File) -> int:
        with self._open(file) as parquet:
            return _count_rows(parquet)

    def _columns_in_use(self, group: Any) -> list[Any]:
        prefixes = tuple(f"{name}." for name in self.fields) if self.fields else ("",)
        columns = map(group.column, range(group.num_columns))
        return [column for column in columns if f"{column.path_in_schema}.".startswith(prefixes)]

    def _share_in_use(self, group: Any) -> float:
        """Returns the share of a row group's bytes that belongs to the columns in use."""
        sizes = (group.column(i).total_uncompressed_size for i in range(group.num_columns))
        used = sum(column.total_uncompressed_size for column in self._columns_in_use(group))
        return used / max(1, sum(sizes))

    def _estimate_row_bytes(self, file: File, groups: list[Any]) -> float:
        """Returns the decoded size of a row, judged by the middle row group that has rows."""
        filled = [group for group in groups if group.num_rows]
        if not filled:
            return 0
        group, size = filled[len(filled) // 2], 0.0
        for column in self._columns_in_use(group):
            value_bytes: float = _VALUE_BYTES.get(column.physical_type, 0)
            if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
                value_bytes = _mean_entry_bytes(
                    file.read(column.dictionary_page_offset, _PAGE_HEADER_BYTES)
                )
            size += max(value_bytes * column.num_values, column.total_uncompressed_size)
        return size / group.num_rows

    @contextlib.contextmanager
    def _open(self, file: File) -> Iterator[Any]:
        with file.open() as stream:
            try:
                yield pyarrow.parquet.ParquetFile(
                    stream,
                    metadata=_read_footer(file),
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
def _read_footer(file: File) -> Any:
    with file.open() as stream:
        return pyarrow.parquet.read_metadata(stream)


def _row_groups(parquet: Any) -> list[Any]:
    return list(map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups)))


def _count_rows(parquet: Any) -> int:
    """Adds up the row groups, because some writers leave the footer's total at 0."""
    return sum(group.num_rows for group in _row_groups(parquet))


def _make_cut(count: int, groups: int) -> Cut:
    # Starting inside a row group wastes the rows before, so a run spans a few groups.
    return Cut(count, run=math.ceil(_GROUPS_IN_A_RUN * count / max(groups, 1)))


def _mean_entry_bytes(header: bytes) -> float:
    """Returns the mean size of a dictionary's entries, which pyarrow does not tell.

    `header` is the start of the dictionary's page. It is in Thrift's compact form, where an integer
    has 7 bits in each byte and is doubled. The doubling cancels out in the mean.
    """
    match = _DICTIONARY_HEADER.match(header)
    if match is None:
        return 0
    size, count = map(_decode_varint, match.groups())
    return size / max(count, 1)


def _decode_varint(data: bytes) -> int:
    return sum((byte & 127) << (7 * index) for index, byte in enumerate(data))


def _read_batches(parquet: Any, names: list[str] | None, skipped: int, size: int) -> Iterator[Any]:
    """Yields the rows after the first `skipped`, in batches of at most `size`."""
    for group in range(parquet.metadata.num_row_groups):
        rows = parquet.metadata.row_group(group).num_rows
        if skipped >= rows:
            skipped -= rows
            continue
        for batch in parquet.iter_batches(size, [group], names, use_threads=False):
            if skipped < batch.num_rows:
                yield batch.slice(skipped)
            skipped = max(0, skipped - batch.num_rows)


def _to_python(table: pa.Table) -> list[dict[str, Any]]:
    rows = table.to_pylist(maps_as_pydicts="lossy")
    for name in (field.name for field in table.schema if _has_struct(field.type)):
        for row in rows:
            row[name] = _drop_nulls(row[name])
    return rows


def _has_struct(type_: pa.DataType) -> bool:
    return _has_struct(type_.value_type) if is_list(type_) else pa.types.is_nested(type_)


def _drop_nulls(value: Any) -> Any:
    """Parquet gives a struct every field that any of its rows has, with null in the others."""
    if isinstance(value, dict):
        return {key: _drop_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_drop_nulls, value)) if isinstance(value, list) else value


def _to_python_or_error(table: Any) -> dict[str, Any] | Exception:
    try:
        return _to_python(table)[0]
    except UnicodeError:
        return ValueError("a string column holds bytes that are not UTF-8.")


def _simplify_types(table: Any) -> Any:
    """Turns categories, dates, decimals and UUIDs into text, and tensors into lists."""
    for index, field in enumerate(table.schema):
        if getattr(field.type, "extension_name", None) == "arrow.uuid":
            stored = table[index].cast(field.type.storage_type).to_pylist()
            texts = [value and str(uuid.UUID(bytes=value)) for value in stored]
            table = table.set_column(index, field.name, pa.array(texts, pa.string()))
        elif isinstance(field.type, pa.FixedShapeTensorType) and len(table):
            table = table.set_column(
                index, field.name, _tensors_to_lists(table[index].combine_chunks())
            )
    schema = pa.schema(field.with_type(_simplify_type(field.type)) for field in table.schema)
    return table if schema == table.schema else table.cast(schema)


def _tensors_to_lists(tensors: Any) -> pa.Array:
    present = tensors.filter(tensors.is_valid())
    dense = present.to_numpy_ndarray() if len(present) else np.zeros((0, *tensors.type.shape))
    lists = pa.array(dense.reshape(-1), tensors.type.value_type)
    for length in reversed(dense.shape[1:]):
        lists = pa.FixedSizeListArray.from_arrays(lists, length)
    is_null = tensors.is_null().to_numpy(zero_copy_only=False)
    # This puts the nulls back in their rows.
    return lists.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))


def _simplify_type(type_: Any) -> Any:
    if isinstance(type_, pa.BaseExtensionType):
        return _simplify_type(type_.storage_type)
    if pa.types.is_dictionary(type_):
        return _simplify_type(type_.value_type)
    if pa.types.is_struct(type_):
        return pa.struct(field.with_type(_simplify_type(field.type)) for field in type_)
    if is_list(type_) and (item := _simplify_type(type_.value_type)) != type_.value_type:
        return pa.list_(item, getattr(type_, "list_size", -1))
    is_text = pa.types.is_temporal(type_) or pa.types.is_decimal(type_)
    return pa.string() if is_text else type_


def _convert_type(type_: Any) -> Type:
    """Returns tfpp's type for one of Arrow's."""
    if pa.types.is_struct(type_):
        return ObjectType((field.name, _convert_type(field.type)) for field in type_)
    if is_list(type_):
        size = [type_.list_size] if pa.types.is_fixed_size_list(type_) else []
        return [_convert_type(type_.value_type), *size]
    if pa.types.is_floating(type_):
        return f"float{type_.bit_width}"
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        return str(type_)
    return "json" if pa.types.is_nested(type_) else "string"
