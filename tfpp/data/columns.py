"""A batch of features as NumPy arrays, from which examples are cut without calling TensorFlow."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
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

    @property
    def varying_axes(self) -> int:
        return self.shape.count(None)

    @property
    def ragged_rank(self) -> int:
        """That of a batch: the axes up to the last one that varies."""
        return max((axis + 1 for axis, size in enumerate(self.shape) if size is None), default=0)


def column_name(cell: str) -> str:
    """Turns "Review Text" into "review_text"."""
    return "_".join(cell.lower().split())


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


Columns = dict[Path, Column]


def join(batches: Sequence[Columns]) -> Columns:
    """Returns the examples of several batches with the same fields, one after another."""
    if len(batches) == 1:
        return batches[0]
    joined = {}
    for path, first in batches[0].items():
        parts = [batch[path] for batch in batches]
        axes = tuple(
            axis if isinstance(axis, int) else _splits([np.diff(p.axes[index]) for p in parts])
            for index, axis in enumerate(first.axes)
        )
        values = np.concatenate([part.values for part in parts])
        joined[path] = Column(values, sum(part.size for part in parts), axes)
    return joined


def take(batch: Columns, indices: np.ndarray) -> Columns:
    """Returns the examples at `indices`."""
    taken = {}
    for path, column in batch.items():
        places, axes = indices, []
        for index, axis in enumerate(column.axes):
            splits = column.splits(index)
            lengths = splits[places + 1] - splits[places]
            new = _splits([lengths])
            places = np.repeat(splits[places] - new[:-1], lengths) + np.arange(new[-1])
            axes.append(axis if isinstance(axis, int) else new)
        taken[path] = Column(column.values[places], len(indices), tuple(axes))
    return taken


def _splits(lengths: Sequence[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([np.zeros(1, np.int64), *lengths]))


def arrays(fields: Sequence[Field], batch: Columns) -> list[np.ndarray]:
    """For each field: the number of examples, the splits of each varying axis, and the values."""
    result = []
    for field in fields:
        column = batch[field.path]
        splits = [column.splits(axis) for axis, size in enumerate(field.shape) if size is None]
        result += [np.array(column.size, np.int64), *splits, column.values]
    return result


def tensors(fields: Sequence[Field], parts: Sequence[Any]) -> dict[str, Any]:
    """Makes a feature dict of what `arrays` returns, eagerly or in a graph."""
    rest = iter(parts)

    def vector(dtype: Any) -> tf.Tensor:
        return tf.reshape(tf.convert_to_tensor(next(rest), dtype), [-1])

    features = []
    for field in fields:
        size = tf.reshape(next(rest), [])
        splits = [vector(tf.int64) for _ in range(field.varying_axes)]
        features.append((field.path, assemble(field, size, splits, vector(field.dtype))))
    return nested(features)


def assemble(field: Field, size: tf.Tensor, splits: Sequence[tf.Tensor], values: tf.Tensor) -> Any:
    """Shapes the flat values of `size` examples, given the row splits of each varying axis."""
    # Count the rows from the outermost axis in, then wrap the values from the innermost out.
    outer = field.shape[: field.ragged_rank]
    by_axis = dict(zip((axis for axis, length in enumerate(outer) if length is None), splits))
    rows = [size]
    for axis, length in enumerate(outer):
        rows.append(by_axis[axis][-1] if length is None else rows[-1] * length)
    result = tf.reshape(values, [rows[-1], *field.shape[field.ragged_rank :]])
    for axis in reversed(range(field.ragged_rank)):
        if axis in by_axis:
            result = tf.RaggedTensor.from_row_splits(result, by_axis[axis], validate=False)
        else:
            result = tf.RaggedTensor.from_uniform_row_length(
                result, outer[axis], nrows=rows[axis], validate=False
            )
    return result


def cut(items: Any, bounds: np.ndarray) -> list[Any]:
    places = bounds.tolist()
    return [items[start:end] for start, end in zip(places, places[1:])]


def columns_of(batch: Mapping[str, Any]) -> Columns:
    columns = {path: Column.of(feature) for path, feature in leaves(batch).items()}
    sizes = {"/".join(path): column.size for path, column in columns.items()}
    if len(set(sizes.values())) > 1:
        raise ConfigError(f"an op left features with different numbers of examples: {sizes}.")
    return columns
