"""Converts a reader's Arrow table to flat arrays, without making a Python value of each cell.

This is a fast path with no errors of its own. If anything is unusual, it gives up, and
`from_values` converts the same examples or says what is wrong with them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpp.data.schema import from_values
from tfpp.data.schema.arrays import Arrays, as_one_array
from tfpp.data.schema.types import MessageType, ObjectType, Type, innermost

_STRING_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class _UnusualValueError(Exception):
    """Ends the fast path from any depth."""


def to_arrays(table: pa.Table, types: ObjectType) -> Arrays | None:
    """Returns the table as `Arrays`, or None unless all of it plainly fits the types."""
    columns = {name: as_one_array(table[index]) for index, name in enumerate(table.column_names)}
    try:
        return [table.num_rows, *_flatten_fields(columns, table.num_rows, types, ())]
    except _UnusualValueError:
        return None


def is_list(type_: Any) -> bool:
    """Whether an Arrow type is any of the kinds of list."""
    return isinstance(type_, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _flatten_fields(
    columns: dict[str, pa.Array], size: int, types: ObjectType, splits: tuple[Any, ...]
) -> Iterator[Any]:
    filled = {name for name, column in columns.items() if column.null_count < size}
    # A message's "extra" is not in the file. It is empty if the message has no other fields.
    named = set(types) - ({"extra"} if isinstance(types, MessageType) else set())
    if (
        filled & types.absent_from_sample
        or (types.is_closed and filled - named)
        or types.has_new_field(filled)
    ):
        raise _UnusualValueError
    for name, type_ in types.items():
        item, rank = innermost(type_)
        default = "" if type_ == "json" or name not in named else getattr(item, "default", None)
        has_empty_default = default in ("", []) and (rank or item in ("json", "string"))
        if name not in filled and has_empty_default:
            empty = pa.scalar([], _list_type(pa.null(), rank)) if rank else pa.scalar(b"")
            yield from _flatten(pa.repeat(empty, size), type_ if rank else "string", splits)
        elif name in columns:
            yield from _flatten(columns[name], type_, splits)
        else:
            raise _UnusualValueError


def _list_type(item: pa.DataType, rank: int) -> pa.DataType:
    return pa.list_(_list_type(item, rank - 1)) if rank else item


def _flatten(array: pa.Array, type_: Type, splits: tuple[Any, ...]) -> Iterator[Any]:
    if array.null_count:
        raise _UnusualValueError
    if isinstance(type_, ObjectType) and pa.types.is_struct(array.type):
        children = dict(zip((field.name for field in array.type), array.flatten()))
        yield from _flatten_fields(children, len(array), type_, splits)
    elif isinstance(type_, list) and is_list(array.type):
        size = getattr(array.type, "list_size", None)
        if type_[1:] and type_[1] != size:
            raise _UnusualValueError
        offsets = array.offsets.to_numpy() if size is None else np.arange(len(array) + 1) * size
        varying = () if type_[1:] else (offsets.astype(np.int64) - offsets[0],)
        yield from _flatten(array.flatten(), type_[0], (*splits, *varying))
    else:
        yield from (*splits, _to_flat_array(array, type_ or "string"))


def _to_flat_array(array: pa.Array, dtype: Type) -> Any:
    result = None
    if not isinstance(dtype, str):
        raise _UnusualValueError
    if not len(array):
        result = from_values.to_arrays([], ObjectType(empty=dtype))[1]
    elif dtype == "string" and array.type in _STRING_TYPES:
        limit = from_values.MAX_TEXT_BYTES
        fits = array.nbytes <= limit or pc.max(pc.binary_length(array)).as_py() <= limit
        result = array.cast(pa.large_binary()) if fits else None
    elif (
        (dtype == "bool" and pa.types.is_boolean(array.type))
        or (("int" in dtype or "float" in dtype) and pa.types.is_integer(array.type))
        or ("float" in dtype and pa.types.is_floating(array.type))
    ):
        numbers = array.to_numpy(False)
        result = from_values.narrow_numbers(numbers, dtype)
        if result is not None and result is not numbers and "float" in dtype:
            # A large integer would lose digits here. One from JSON is a float by now, so every
            # large number is left to `from_values`.
            exact = 2.0 ** (np.finfo(result.dtype).nmant + 1)
            result = None if (np.abs(result) >= exact).any() else result
    if result is None:
        raise _UnusualValueError
    return result
