"""Parquet. A block is a range of rows, and only the columns in use are decoded."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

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

    def cut(self, file: File, block_bytes: int) -> Cut:
        with self._opened(file) as parquet:
            metadata = parquet.metadata
            groups = metadata.num_row_groups
            size = sum(metadata.row_group(index).total_byte_size for index in range(groups))
            size = size * self._share_in_use(metadata.row_group(0)) if groups else 0
        count = max(1, min(round(size / block_bytes), metadata.num_rows))
        # Starting inside a row group wastes the rows before, so a run spans a few groups.
        return Cut(count, -(-_GROUPS_IN_A_RUN * count // max(groups, 1)))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        with self._opened(file) as parquet:
            total = parquet.metadata.num_rows
            names = [n for n in parquet.schema_arrow.names if n in (self.fields or [n])]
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
                yield _Rows(_plain(table.slice(0, end - start)), start)

    def _count(self, file: File) -> int:
        with self._opened(file) as parquet:
            return parquet.metadata.num_rows

    def _share_in_use(self, group: Any) -> float:
        """Of the bytes of a row group."""
        columns = map(group.column, range(group.num_columns))
        sizes = [(column.path_in_schema, column.total_uncompressed_size) for column in columns]
        prefixes = tuple(f"{name}." for name in self.fields) if self.fields else ("",)
        used = sum(size for path, size in sizes if f"{path}.".startswith(prefixes))
        return used / max(1, sum(size for _, size in sizes))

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
    """Makes text of the columns that hold categories, dates or decimals."""
    schema = pa.schema(field.with_type(_plain_type(field.type)) for field in table.schema)
    return table if schema == table.schema else table.cast(schema)


def _plain_type(type_: Any) -> Any:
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
