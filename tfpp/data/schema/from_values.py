"""Converts examples of Python values to flat arrays, and refuses whatever does not fit its type.

This defines what is valid in every format, and words the errors. `from_arrow` is only a faster way
to the same result. Both work on one field at a time, for all the examples together.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.fields import Path, column_name
from tfpp.data.schema.types import (
    BadExampleError,
    Declared,
    FeatureValues,
    MessageType,
    ObjectType,
    Type,
    innermost,
)
from tfpp.data.schema.value_types import infer_type
from tfpp_registry.errors import did_you_mean

MAX_TEXT_BYTES = 64 * 2**20

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}

# For each list around some values, its fixed length or its row splits.
_Axes = tuple[Any, ...]


class DuplicateField:
    """The value of a field that appears twice in one object. It is an error if it is read."""


def to_arrays(examples: Sequence[dict[str, Any]], types: ObjectType) -> Arrays:
    """Returns the examples as `Arrays`, or raises BadExampleError if any of them is bad."""
    return [len(examples), *_flatten(list(examples), types, (), ())]


def _flatten(values: list[Any], type_: Type, path: Path, axes: _Axes) -> Iterator[np.ndarray]:
    """Yields the row splits and then the values of each field inside `type_`."""
    kinds = set(map(type, values))
    splits = [axis for axis in axes if not isinstance(axis, int)]
    if any(issubclass(kind, (np.ndarray, np.generic)) for kind in kinds):
        if joined := _join_numpy_arrays(values, type_):
            yield from (*splits, *joined)
            return
        values = [_unwrap_numpy(value, type_) for value in values]
        kinds = set(map(type, values))
    if isinstance(type_, ObjectType):
        _check_kinds(values, kinds, (dict,), type_, path, axes)
        if isinstance(type_, MessageType):
            values = [_normalize_message(value, type_, path) for value in values]
        for name, column in _split_by_field(values, type_, path).items():
            yield from _flatten(column, type_[name], (*path, name), axes)
    elif isinstance(type_, list):
        _check_kinds(values, kinds, (list,), type_, path, axes)
        lengths = list(map(len, values))
        if type_[1:] and set(lengths) - {type_[1]}:
            raise BadExampleError(f"{'/'.join(path)!r} must have {type_[1]} items.")
        axis = type_[1] if type_[1:] else np.cumsum([0, *lengths], dtype=np.int64)
        items = list(itertools.chain.from_iterable(values))
        if type_[0] != "json" and type(None) in set(map(type, items)):
            name = "/".join(path)
            raise BadExampleError(
                f"{name!r} holds a list with a null in it. Remove that, or read the field as JSON "
                f"text, as in --fields {name}:json."
            )
        yield from _flatten(items, type_[0], path, (*axes, axis))
    else:
        if FeatureValues in kinds:
            values = [v[0] if type(v) is FeatureValues and len(v) == 1 else v for v in values]
        yield from splits
        yield _to_flat_array(values, type_ or "string", path, axes)


def _join_numpy_arrays(values: list[Any], type_: Type) -> list[np.ndarray] | None:
    """Returns the row splits and values of arrays that have exactly this type, or else None."""
    sizes = []
    while isinstance(type_, list):
        sizes.append(type_[1] if type_[1:] else None)
        type_ = type_[0]
    forms = {(v.dtype.name, v.ndim) if hasattr(v, "dtype") else None for v in values}
    if not isinstance(type_, str) or forms != {(type_, len(sizes))}:
        return None
    shapes = np.array([value.shape for value in values], np.int64).reshape(len(values), len(sizes))
    splits = []
    for axis, size in enumerate(sizes):
        if size is None:
            lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(1))
            splits.append(np.concatenate([[0], np.cumsum(lengths)]))
        elif (shapes[:, axis] != size).any():
            return None
    return [*splits, np.concatenate([value.reshape(-1) for value in values], dtype=str(type_))]


def _unwrap_numpy(value: Any, type_: Type) -> Any:
    """Takes one level of NumPy's types off a value, or all of them where no list is expected."""
    if isinstance(value, np.ndarray) and value.ndim > 1 and isinstance(type_, list):
        return list(value)
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def _split_by_field(
    values: list[dict[str, Any]], types: ObjectType, path: Path
) -> dict[str, list[Any]]:
    """Returns each field's value in each of some objects, with defaults in the gaps."""
    result = {}
    for name, type_ in types.items():
        default = getattr(innermost(type_)[0], "default", None)
        try:
            if type_ == "json":
                result[name] = [v.get(name) for v in values]
            elif default is None:
                result[name] = [v[name] for v in values]
            else:
                result[name] = [default if _is_gap(v.get(name), type_) else v[name] for v in values]
        except KeyError:
            present = next(list(value) for value in values if name not in value)
            unused = [key for key in present if key not in types]
            raise BadExampleError(
                f"the field {'/'.join([*path, name])!r} is missing; there are {present}."
                f"{did_you_mean(name, unused) or did_you_mean(column_name(name), unused)} "
                "If it is not needed, list those that are with --fields. To fill its gaps, "
                f"put {_declare_with_default((*path, name), type_)} in that list."
            ) from None
    _check_no_other_fields(values, types, path)
    return result


def _check_no_other_fields(objects: list[dict[str, Any]], types: ObjectType, path: Path) -> None:
    for name in sorted(types.absent_from_sample):
        value = next((item[name] for item in objects if item.get(name) is not None), None)
        if value is not None:
            fields = ",".join([*types, _declare_with_default((name,), infer_type([value]))])
            raise BadExampleError(
                f"an op reads the field {name!r}, which is not in the first examples. Give it to "
                f"every example, or declare it with a default, as in --fields {fields}."
            )
    # The other fields of a message are kept in "extra".
    is_closed = types.is_closed and not isinstance(types, MessageType)
    if not is_closed or set().union(*objects) <= types.keys():
        return
    for name, value in itertools.chain.from_iterable(item.items() for item in objects):
        if name not in types and value is not None:
            fix = f"{'/'.join(path)}:json" if path else "a,b"
            raise BadExampleError(
                f"the field {'/'.join([*path, name])!r} is not in the first examples. Give it to "
                f"every example, or list the fields to read, as in --fields {fix}."
            )


def _is_gap(value: Any, type_: Type) -> bool:
    """A table shows a gap as an empty cell, and a record as a feature with no values."""
    is_empty = type(value) is FeatureValues or (type(value) is str and type_ != "string")
    return value is None or (is_empty and not value)


def _declare_with_default(path: Path, type_: Type) -> str:
    """Returns a declaration that lets examples lack the field."""
    item, rank = innermost(type_)
    if isinstance(item, dict):
        return f"{'/'.join(path)}:json"
    default = "" if rank or item in (None, "string") else "0"
    return f"{'/'.join(path)}:{item or 'string'}{'[]' * rank}={default}"


def _normalize_message(message: dict[str, Any], type_: MessageType, path: Path) -> dict[str, Any]:
    """Moves all but the speaker and a plain text into "extra", as JSON."""
    speaker, text, _ = type_
    content = message.get(text)
    is_plain = isinstance(content, (str, bytes))
    others = {k: v for k, v in message.items() if v is not None and k not in (speaker, text)}
    # A missing text is recorded as null, so that it cannot be taken for an empty one.
    if not is_plain:
        others[text] = content
    return {**message, text: content if is_plain else "", "extra": _to_json(others or None, path)}


def _to_json(value: Any, path: Path) -> str:
    try:
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    except (TypeError, RecursionError):
        raise BadExampleError(
            f"{'/'.join(path)!r} cannot be written as JSON: it holds bytes, or one field twice."
        ) from None


def _check_kinds(
    values: list[Any],
    kinds: set[type],
    allowed: tuple[type, ...],
    expected: Type,
    path: Path,
    axes: _Axes,
) -> None:
    """Fails unless all of `kinds`, the Python types of the values, are allowed."""
    wrong = {k for k in kinds if not issubclass(k, allowed) or (k is bool and bool not in allowed)}
    if not wrong:
        return
    value, name = next(value for value in values if type(value) in wrong), "/".join(path)
    if value is None:
        raise BadExampleError(
            f"{name!r} is null. Give it a value, or if it is not needed, list the fields that are "
            f"with --fields. To fill its gaps, put {_declare_with_default(path, expected)} in that "
            "list."
        )
    if isinstance(value, DuplicateField):
        raise BadExampleError(f"the field {name!r} appears twice in one object.")
    wanted = "an object" if dict in allowed else "a list" if list in allowed else expected
    suggested = _suggest_type(value) + "[]" * len(axes)
    raise BadExampleError(
        f"{name!r} holds {_shorten(value)}, where {wanted} is expected. Give the field one type "
        f"throughout, or declare it, as in --fields {name}:{suggested}."
    )


def _suggest_type(value: Any) -> str:
    if isinstance(value, list) and value:
        inner = _suggest_type(value[0])
        return inner if inner == "json" else f"{inner}[]"
    dtypes = {bool: "bool", int: "int64", float: "float32", str: "string", bytes: "string"}
    return dtypes.get(type(value), "string[]" if value == [] else "json")


def _shorten(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _convert(value: Any, dtype: str, name: str) -> Any:
    """Converts a value to a declared dtype: text to a number, or a number to text."""
    if dtype == "string":
        return str(value) if type(value) in (int, float) else value
    if isinstance(value, float) and "int" in dtype and value.is_integer():
        return int(value)
    if not isinstance(value, (str, bytes)):
        return _BOOLEANS.get(str(value), value) if dtype == "bool" else value
    try:
        text = value if isinstance(value, str) else value.decode()
        if dtype == "bool":
            return _BOOLEANS[text.strip().lower()]
        # A column of integers that once had a gap is often saved as 1.0, 2.0.
        return float(text) if "float" in dtype else int(text.strip().removesuffix(".0"))
    except (ValueError, KeyError):
        spelling = "true, false, 1 or 0" if dtype == "bool" else "plain numbers, such as -1234"
        raise BadExampleError(
            f"{name!r} holds {_shorten(value)}, which is not {dtype}. Write {spelling}, or read "
            "the field as a string."
        ) from None


def _to_flat_array(values: list[Any], dtype: str, path: Path, axes: _Axes) -> np.ndarray:
    name = "/".join(path)
    if dtype == "json":
        return encode_texts([_to_json(value, path) for value in values], repr(name))
    if isinstance(dtype, Declared):
        values = [_convert(value, dtype, name) for value in values]
    kinds = set(map(type, values))
    if dtype == "string":
        _check_kinds(values, kinds, (str, bytes), dtype, path, axes)
        return encode_texts(values, repr(name))
    allowed = (bool,) if dtype == "bool" else (int, float) if "float" in dtype else (int,)
    _check_kinds(values, kinds, allowed, dtype, path, axes)
    try:
        wide = "float64" if "float" in dtype else "uint64" if dtype == "uint64" else "int64"
        result = narrow_numbers(np.array(values, wide), dtype)
    except OverflowError:
        result = None
    if result is None:
        raise BadExampleError(
            f"{name!r} holds a number that does not fit {dtype}. Declare another dtype, as in "
            f"--fields {name}:float64 or {name}:string."
        )
    if int in kinds and "float" in dtype and not isinstance(dtype, Declared):
        for value, stored in zip(values, result.tolist()):
            if type(value) is int and value != stored:
                exact = "float64" if abs(value) <= 2**53 else "string"
                raise BadExampleError(
                    f"{name!r} holds {value}, which would lose digits as {dtype}, the type of its "
                    f"first values. Declare another, as in --fields {name}:{exact}"
                    f"{'[]' * len(axes)}."
                )
    return result


def narrow_numbers(numbers: np.ndarray, dtype: str) -> np.ndarray | None:
    """Casts numbers, or returns None if one does not fit."""
    try:
        with np.errstate(over="raise"):
            result = numbers.astype(tf.as_dtype(str(dtype)).as_numpy_dtype, copy=False)
    except FloatingPointError:
        return None
    fits = result is numbers or "float" in dtype or np.array_equal(numbers, result)
    return result if fits else None


def encode_texts(values: list[Any], owner: str) -> np.ndarray:
    """Returns strings as an array of UTF-8 bytes. `owner` is what messages call them."""
    try:
        texts = [value.encode() if type(value) is str else value for value in values]
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise BadExampleError(f"{owner} holds {half!r}, which is half of a character.") from None
    if max(map(len, texts), default=0) > MAX_TEXT_BYTES:
        raise BadExampleError(f"{owner} has over {MAX_TEXT_BYTES // 2**20} MiB of text; split it.")
    return np.array(texts, object)
