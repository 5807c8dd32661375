"""A batch of tensors as NumPy arrays, from which writers cut examples without TensorFlow."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.schema.fields import Path, flatten_features
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class Column:
    """One feature of a batch, as flat values and the way in which each axis groups them.

    Attributes:
        values: The values of all the examples, as a vector.
        size: The number of examples.
        axes: For each axis of an example, its fixed length or its row splits.
    """

    values: np.ndarray
    size: int
    axes: tuple[int | np.ndarray, ...]

    @classmethod
    def of(cls, feature: tf.Tensor | tf.RaggedTensor) -> Column:
        """Converts a dense or ragged tensor whose first axis is the batch."""
        if isinstance(feature, tf.RaggedTensor):
            splits = [tensor.numpy() for tensor in feature.nested_row_splits]
            values = feature.flat_values.numpy()
            return cls(values.reshape(-1), len(splits[0]) - 1, (*splits, *values.shape[1:]))
        values = feature.numpy()
        return cls(values.reshape(-1), len(values), values.shape[1:])

    def bounds(self, depth: int) -> np.ndarray:
        """Returns where each example starts, and the last ends, among the items at some depth."""
        bounds = np.arange(self.size + 1)
        for axis in self.axes[:depth]:
            bounds = bounds * axis if isinstance(axis, int) else axis[bounds]
        return bounds

    def splits(self, index: int) -> np.ndarray:
        """Returns the row splits of one axis, whether it is dense or ragged."""
        axis = self.axes[index]
        return np.arange(self.bounds(index)[-1] + 1) * axis if isinstance(axis, int) else axis

    def lists(self, items: list[Any]) -> list[Any]:
        """Groups `items`, one for each value, into nested lists for each example."""
        for index in reversed(range(len(self.axes))):
            items = split_at(items, self.splits(index))
        return items


Columns = dict[Path, Column]


def split_at(items: Any, bounds: np.ndarray) -> list[Any]:
    """Returns the slices of `items` between consecutive bounds."""
    places = bounds.tolist()
    return [items[start:end] for start, end in zip(places, places[1:])]


def to_columns(batch: Mapping[str, Any]) -> Columns:
    """Converts each feature of a batch, and checks that all have the same number of examples."""
    columns = {path: Column.of(feature) for path, feature in flatten_features(batch).items()}
    sizes = {"/".join(path): column.size for path, column in columns.items()}
    if len(set(sizes.values())) > 1:
        raise ConfigError(f"an op left features with different numbers of examples: {sizes}.")
    return columns
