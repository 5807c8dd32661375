"""From Arrow's arrays to columns, with no Python for each value. Import it only with pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data import values
from tfpp.data.columns import Column, Columns, Path
from tfpp.data.schema import Message, Object, Type

_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class _IrregularError(Exception):
    """The values need a closer look, which `values.columns` takes."""


def columns(table: Any, types: Object) -> Columns | None:
    """Converts a Table or RecordBatch, or returns None unless all of it is plainly right."""
    unseen = [table.column(name) for name in types.unseen if name in table.schema.names]
    if any(column.null_count < len(column) for column in unseen):
        return None
    try:
        leaves = [
            leaf
            for name, type_ in types.items()
            for leaf in _leaves(_column(table, name), type_, (name,), ())
        ]
    except _IrregularError:
        return None
    return {path: Column(array, table.num_rows, axes) for path, array, axes in leaves}


def is_list(type_: Any) -> bool:
    return isinstance(type_, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _column(table: Any, name: str) -> Any:
    if table.schema.get_field_index(name) < 0:
        raise _IrregularError
    column = table.column(name)
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _leaves(array: Any, type_: Type, path: Path, axes: tuple[Any, ...]) -> Iterator[Any]:
    if array.null_count or isinstance(type_, Message):
        raise _IrregularError
    if isinstance(type_, Object) and pa.types.is_struct(array.type):
        children = dict(zip((field.name for field in array.type), array.flatten()))
        unread = [child for name, child in children.items() if name not in type_]
        if set(type_) - set(children) or (
            type_.closed and any(child.null_count < len(child) for child in unread)
        ):
            raise _IrregularError
        for name, item in type_.items():
            yield from _leaves(children[name], item, (*path, name), axes)
    elif isinstance(type_, list) and is_list(array.type):
        size = getattr(array.type, "list_size", None)
        if type_[1:] and type_[1] != size:
            raise _IrregularError
        offsets = array.offsets.to_numpy() if size is None else np.arange(len(array) + 1) * size
        axis = size if type_[1:] else offsets.astype(np.int64) - offsets[0]
        yield from _leaves(array.flatten(), type_[0], path, (*axes, axis))
    else:
        yield path, _flat(array, type_ or "string"), axes


def _flat(array: Any, dtype: Type) -> np.ndarray:
    result = None
    if dtype == "string" and array.type in _BYTES and array.nbytes <= values.MAX_TEXT_BYTES:
        is_large = array.type in (pa.large_string(), pa.large_binary())
        result = array.view(pa.large_binary() if is_large else pa.binary()).to_numpy(False)
    elif isinstance(dtype, str):
        is_integer = pa.types.is_integer(array.type)
        if (
            (dtype == "bool" and pa.types.is_boolean(array.type))
            or ("int" in dtype and is_integer)
            or ("float" in dtype and (is_integer or pa.types.is_floating(array.type)))
        ):
            result = values.narrowed(array.to_numpy(False), dtype)
    if result is None:
        raise _IrregularError
    return result
