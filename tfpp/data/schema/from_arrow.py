"""From a reader's Arrow table to arrays, with no Python for each value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpp.data.schema import from_values
from tfpp.data.schema.arrays import Arrays, whole
from tfpp.data.schema.types import Message, Object, Type, innermost

_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class _IrregularError(Exception):
    """The values need a closer look, which `from_values` takes."""


def arrays(table: pa.Table, types: Object) -> Arrays | None:
    """Returns None unless all of the table is plainly right."""
    columns = {name: whole(table[index]) for index, name in enumerate(table.column_names)}
    try:
        return [table.num_rows, *_fields(columns, table.num_rows, types, ())]
    except _IrregularError:
        return None


def is_list(type_: Any) -> bool:
    return isinstance(type_, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _fields(
    columns: dict[str, pa.Array], size: int, types: Object, splits: tuple[Any, ...]
) -> Iterator[Any]:
    filled = {name for name, column in columns.items() if column.null_count < size}
    named = set(types) - ({"extra"} if isinstance(types, Message) else set())
    if filled & types.unseen or (types.closed and filled - named) or types.is_any_new(filled):
        raise _IrregularError
    for name, type_ in types.items():
        item, rank = innermost(type_)
        default = "" if type_ == "json" or name not in named else getattr(item, "default", None)
        if name not in filled and default in ("", []) and (rank or item in ("json", "string")):
            empty = pa.scalar([], _nested(pa.null(), rank)) if rank else pa.scalar(b"")
            yield from _leaves(pa.repeat(empty, size), type_ if rank else "string", splits)
        elif name in columns:
            yield from _leaves(columns[name], type_, splits)
        else:
            raise _IrregularError


def _nested(item: pa.DataType, rank: int) -> pa.DataType:
    return pa.list_(_nested(item, rank - 1)) if rank else item


def _leaves(array: pa.Array, type_: Type, splits: tuple[Any, ...]) -> Iterator[Any]:
    if array.null_count:
        raise _IrregularError
    if isinstance(type_, Object) and pa.types.is_struct(array.type):
        children = dict(zip((field.name for field in array.type), array.flatten()))
        yield from _fields(children, len(array), type_, splits)
    elif isinstance(type_, list) and is_list(array.type):
        size = getattr(array.type, "list_size", None)
        if type_[1:] and type_[1] != size:
            raise _IrregularError
        offsets = array.offsets.to_numpy() if size is None else np.arange(len(array) + 1) * size
        varying = () if type_[1:] else (offsets.astype(np.int64) - offsets[0],)
        yield from _leaves(array.flatten(), type_[0], (*splits, *varying))
    else:
        yield from (*splits, _flat(array, type_ or "string"))


def _flat(array: pa.Array, dtype: Type) -> Any:
    result = None
    if not isinstance(dtype, str):
        raise _IrregularError
    if not len(array):
        result = from_values.arrays([], Object(empty=dtype))[1]
    elif dtype == "string" and array.type in _BYTES:
        limit = from_values.MAX_TEXT_BYTES
        fits = array.nbytes <= limit or pc.max(pc.binary_length(array)).as_py() <= limit
        result = array.cast(pa.large_binary()) if fits else None
    elif (
        (dtype == "bool" and pa.types.is_boolean(array.type))
        or (("int" in dtype or "float" in dtype) and pa.types.is_integer(array.type))
        or ("float" in dtype and pa.types.is_floating(array.type))
    ):
        numbers = array.to_numpy(False)
        result = from_values.narrowed(numbers, dtype)
        if result is not None and result is not numbers and "float" in dtype:
            # Large integers may lose digits, and JSON's have been parsed as floats by now.
            exact = 2.0 ** (np.finfo(result.dtype).nmant + 1)
            result = None if (np.abs(result) >= exact).any() else result
    if result is None:
        raise _IrregularError
    return result
