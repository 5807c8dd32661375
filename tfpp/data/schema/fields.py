"""Describes the values of an example as a flat list of fields, each with a dtype and a shape."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp_registry import ConfigError

Path = tuple[str, ...]

_OTHER_DTYPES = (tf.string, tf.bool)


class Field(NamedTuple):
    """One value of an example, which becomes one tensor of a batch.

    Attributes:
        path: Its key at each level of nested dicts.
        dtype: The name of its TensorFlow dtype.
        shape: Its shape in one example, with None for each axis whose length varies.
    """

    path: Path
    dtype: str
    shape: tuple[int | None, ...]

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(tf.as_dtype(self.dtype).as_numpy_dtype)

    @property
    def size(self) -> int:
        """The product of its fixed axes."""
        return math.prod(length for length in self.shape if length is not None)

    @property
    def varying_axes(self) -> int:
        return self.shape.count(None)

    @property
    def ragged_rank(self) -> int:
        """The ragged rank of a batch: the number of axes up to the last one that varies."""
        return max((axis + 1 for axis, size in enumerate(self.shape) if size is None), default=0)


def column_name(cell: str) -> str:
    """Turns "Review Text" into "review_text"."""
    return "_".join(cell.lower().split())


class _TupleIndex(str):
    """A key in a path that is an index into a tuple of features, such as `tuplify` writes."""


def flatten_features(features: Mapping[str, Any], path: Path = ()) -> dict[Path, Any]:
    """Flattens nested dicts and tuples into one dict, whose keys are paths."""
    result = {}
    for key, value in features.items():
        if type(value) is tuple:
            value = {_TupleIndex(number): item for number, item in enumerate(value)}
        if isinstance(value, Mapping):
            result.update(flatten_features(value, (*path, key)))
        else:
            result[(*path, key)] = value
    return result


def nest_features(items: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    """The inverse of `flatten_features`."""
    result: dict[str, Any] = {}
    for path, value in items:
        parent = result
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = value
    return _restore_tuples(result)


def _restore_tuples(value: Any) -> Any:
    if type(value) is not dict or not value:
        return value
    items = {key: _restore_tuples(item) for key, item in value.items()}
    return tuple(items.values()) if isinstance(next(iter(items)), _TupleIndex) else items


def fields_from_spec(batch_spec: Mapping[str, Any], *, are_stored: bool = True) -> list[Field]:
    """Returns the fields of the examples in a dataset of batches.

    Args:
        batch_spec: The dataset's `element_spec`.
        are_stored: Whether they will be written, so that a dtype which no file can hold is an
            error.
    """
    fields = []
    for path, spec in flatten_features(batch_spec).items():
        name = "/".join(path)
        if not isinstance(spec, (tf.TensorSpec, tf.RaggedTensorSpec)) or not spec.shape.rank:
            raise ConfigError(
                f"{name!r} must be a dense or ragged tensor of known rank, not {spec}. "
                "Drop it, or give it a shape with tf.ensure_shape."
            )
        is_plain = spec.dtype.is_integer or spec.dtype.is_floating or spec.dtype in _OTHER_DTYPES
        if are_stored and not is_plain:
            raise ConfigError(f"{name!r} is {spec.dtype.name}, which a file cannot hold; cast it.")
        fields.append(Field(path, spec.dtype.name, tuple(spec.shape[1:])))
    return fields
