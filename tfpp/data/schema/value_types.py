"""Infers a type from Python values, for the formats that do not state their types."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpp.data.schema.types import DTYPES, BadExampleError, FeatureValues, ObjectType, Type

_MAX_DEPTH = 16


def infer_type(values: Sequence[Any], name: str = "", depth: int = 0) -> Type:
    """Returns the type of most of the values, so that one bad example does not decide it.

    Args:
        values: The values of one field. None is ignored.
        name: The field's name, for messages.
        depth: How many lists and objects are around the values.
    """
    if depth > _MAX_DEPTH:
        raise BadExampleError(f"{name!r} is nested more than {_MAX_DEPTH} deep.")
    present = [value for value in values if value is not None]
    if not present:
        return None
    kind = collections.Counter(map(_classify, map(type, present))).most_common(1)[0][0]
    alike = [value for value in present if _classify(type(value)) == kind]
    if kind in ("list", "number") and (stored := _infer_numpy_type(alike)):
        return stored
    if kind == "list":
        item = infer_type(list(itertools.chain.from_iterable(alike)), name, depth + 1)
        is_scalar = all(type(value) is FeatureValues and len(value) == 1 for value in alike)
        return item if is_scalar else [item]
    if kind == "object":
        return _infer_object(alike, name, depth)
    if kind == "number":
        has_floats = any(issubclass(one, (float, np.floating)) for one in set(map(type, alike)))
        return "float32" if has_floats else "int64"
    return kind


def _infer_numpy_type(values: Sequence[Any]) -> Type:
    """NumPy's values keep their dtype, but not their shape, which may differ in later examples."""
    if not all(issubclass(one, (np.ndarray, np.number)) for one in set(map(type, values))):
        return None
    dtype, rank = collections.Counter((v.dtype, v.ndim) for v in values).most_common(1)[0][0]
    type_: Type = "string" if dtype.kind in "OSU" else dtype.name
    if type_ not in (*DTYPES, "bfloat16"):
        raise BadExampleError(f"an array of {dtype} cannot be read; convert it.")
    for _ in range(rank):
        type_ = [type_]
    return type_


def _classify(python_type: type) -> str:
    if issubclass(python_type, (list, np.ndarray)):
        return "list"
    if issubclass(python_type, dict):
        return "object"
    if python_type in (bool, np.bool_):
        return "bool"
    is_number = python_type in (int, float) or issubclass(python_type, np.number)
    return "number" if is_number else "string"


def _infer_object(objects: Sequence[dict[str, Any]], name: str, depth: int) -> ObjectType:
    columns = collections.defaultdict(list)
    for item in objects:
        for key, value in item.items():
            columns[key].append(value)
    types = ObjectType()
    for key, values in columns.items():
        # A field gets a type only if most of the objects have it. The first object breaks a tie.
        filled = sum(value is not None for value in values)
        is_common = 2 * filled + (objects[0].get(key) is not None) > len(objects)
        # In a tf.train.Example, a missing feature counts as an empty list.
        is_in_first_record = type(values[0]) is FeatureValues and key in objects[0]
        if is_common or is_in_first_record:
            types[key] = infer_type(values, f"{name}/{key}".lstrip("/"), depth + 1)
    return types
