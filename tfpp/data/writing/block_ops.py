"""Runs the ops of `tfpp prepare` on a block, and gives the columns that are stored.

The loader divides the ops into halves and carries tokens from one call to the next. Here a block's
rows may depend on nothing but the block, so all the ops are one function.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.schema import arrays
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.columns import Column, Columns, to_columns
from tfpp.data.schema.fields import Field, fields_from_spec
from tfpp.data.sources.prepared_facts import keep_hidden_features, unpack_hidden_features
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp.run.on_batch import run_batch
from tfpp.run.token_marks import add_marking_step, drop_marks, get_countable_marks
from tfpp_registry import ConfigError


class RowsToStore(NamedTuple):
    """Some rows, their number, and the tokens in each without its padding."""

    columns: Columns
    size: int
    tokens: np.ndarray


def add_storing_steps(plan: Plan) -> Plan:
    """Adds the steps that mark the tokens for counting, and that keep the hidden features."""
    return add_marking_step(keep_hidden_features(plan))


class BlockOps:
    """All the ops, traced once. Several threads may call it at a time.

    Args:
        plan: The result of `add_storing_steps`.
        inputs: The fields of the examples.
        seed: The seed of random ops.

    Attributes:
        fields: The features that are stored.
    """

    def __init__(self, plan: Plan, inputs: list[Field], seed: int) -> None:
        self._inputs = inputs

        def run(parts: Arrays, block: tf.Tensor, indices: tf.Tensor) -> tuple[Features, Any]:
            result = run_batch(
                plan, arrays.to_features(inputs, parts), position_seeds(seed, block, indices)
            )
            stored = unpack_hidden_features(drop_marks(result))
            self.fields = sorted(
                fields_from_spec(tf.nest.map_structure(tf.type_spec_from_value, stored))
            )
            return stored, get_countable_marks(result, plan.known)

        with tf.device("CPU"):
            self._run = tf.function(run, autograph=False).get_concrete_function(
                arrays.specs(inputs), tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64)
            )
        if not self.fields:
            raise ConfigError("the ops leave no feature to store.")

    def __call__(self, parts: Arrays, block: int, indices: np.ndarray) -> RowsToStore:
        """The block's number and each example's index in it decide the random numbers."""
        with tf.device("CPU"):
            rows, marks = self._run(
                arrays.to_tensors(self._inputs, parts), np.int64(block), indices
            )
        result = to_columns(rows)
        count = next(iter(result.values())).size
        tokens = sum((_count_true(Column.of(mark)) for mark in marks), np.zeros(count, np.int64))
        return RowsToStore(result, count, tokens)


def _count_true(marks: Column) -> np.ndarray:
    """Counts the true values in each row."""
    bounds = marks.bounds(len(marks.axes))
    return np.diff(bounds - np.searchsorted(np.flatnonzero(~marks.values), bounds))
