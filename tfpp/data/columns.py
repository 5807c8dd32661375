"""A batch of features as NumPy arrays, from which examples are cut without calling TensorFlow."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp_registry import ConfigError

Path = tuple[str, ...]

_OTHER_DTYPES = (tf.string, tf.bool)


class Field(NamedTuple):
    """One feature of an example. Its path has a key for each level of nested dicts."""

    path: Path
    dtype: str
    shape: tuple[int | None, ...]

    @property
    def name(self) -> str:
        return "/".join(self.path)


def leaves(features: Mapping[str, Any], path: Path = ()) -> dict[Path, Any]:
    """Flattens nested dicts."""
    result = {}
    for key, value in features.items():
        if isinstance(value, Mapping):
            result.update(leaves(value, (*path, key)))
        else:
            result[(*path, key)] = value
    return result


def nested(items: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    """The inverse of `leaves`."""
    result: dict[str, Any] = {}
    for path, value in items:
        parent = result
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = value
    return result


def fields_of(batch_spec: Mapping[str, Any]) -> list[Field]:
    """Describes the examples of a dataset of batches, or says why a file cannot hold them."""
    fields = []
    for path, spec in leaves(batch_spec).items():
        name = "/".join(path)
        if not isinstance(spec, (tf.TensorSpec, tf.RaggedTensorSpec)) or not spec.shape.rank:
            raise ConfigError(
                f"{name!r} must be a dense or ragged tensor of known rank, not {spec}. "
                "Drop it, or give it a shape with tf.ensure_shape."
            )
        if not (spec.dtype.is_integer or spec.dtype.is_floating or spec.dtype in _OTHER_DTYPES):
            raise ConfigError(f"{name!r} is {spec.dtype.name}, which a file cannot hold; cast it.")
        fields.append(Field(path, spec.dtype.name, tuple(spec.shape[1:])))
    return fields


@dataclasses.dataclass(frozen=True)
class Column:
    """One feature of a batch: its flat values, and how each axis of an example groups them."""

    values: np.ndarray
    size: int
    # For each axis, its length or its row splits.
    axes: tuple[int | np.ndarray, ...]

    @classmethod
    def of(cls, feature: tf.Tensor | tf.RaggedTensor) -> Column:
        if isinstance(feature, tf.RaggedTensor):
            splits = [tensor.numpy() for tensor in feature.nested_row_splits]
            values = feature.flat_values.numpy()
            return cls(values.reshape(-1), len(splits[0]) - 1, (*splits, *values.shape[1:]))
        values = feature.numpy()
        return cls(values.reshape(-1), len(values), values.shape[1:])

    def bounds(self, depth: int) -> np.ndarray:
        """Where each example starts, and the last ends, among the items `depth` axes down."""
        bounds = np.arange(self.size + 1)
        for axis in self.axes[:depth]:
            bounds = bounds * axis if isinstance(axis, int) else axis[bounds]
        return bounds

    def splits(self, index: int) -> np.ndarray:
        """The row splits of one axis, dense or ragged."""
        axis = self.axes[index]
        return np.arange(self.bounds(index)[-1] + 1) * axis if isinstance(axis, int) else axis

    def lists(self, items: list[Any]) -> list[Any]:
        """Groups `items`, one for each value, into nested lists for each example."""
        for index in reversed(range(len(self.axes))):
            items = cut(items, self.splits(index))
        return items


def cut(items: Any, bounds: np.ndarray) -> list[Any]:
    places = bounds.tolist()
    return [items[start:end] for start, end in zip(places, places[1:])]


def columns_of(batch: Mapping[str, Any]) -> dict[Path, Column]:
    columns = {path: Column.of(feature) for path, feature in leaves(batch).items()}
    sizes = {"/".join(path): column.size for path, column in columns.items()}
    if len(set(sizes.values())) > 1:
        raise ConfigError(f"an op left features with different numbers of examples: {sizes}.")
    return columns
