"""A config string as one function from a block's arrays to the columns that are stored."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.schema import arrays
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.columns import Column, Columns, columns_of
from tfpp.data.schema.fields import Field, fields_of
from tfpp.data.sources.prepared_facts import carrying_hidden, with_hidden
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp.run.on_batch import run_batch
from tfpp.run.token_marks import counted_marks, marking_tokens, without_marks
from tfpp_registry import ConfigError

_NUMBER = tf.TensorSpec([], tf.int64)


class Rows(NamedTuple):
    columns: Columns
    examples: int
    # Of each example, without its padding.
    tokens: np.ndarray


def completed(plan: Plan) -> Plan:
    """Adds the ops that count tokens and keep hidden features."""
    return marking_tokens(carrying_hidden(plan))


class BlockOps:
    """Takes a `completed` plan. Several threads may run it at once."""

    def __init__(self, plan: Plan, inputs: list[Field], seed: int) -> None:
        self._inputs = inputs

        def run(parts: Arrays, block: tf.Tensor, places: tf.Tensor) -> tuple[Features, Any]:
            result = run_batch(
                plan, arrays.to_features(inputs, parts), position_seeds(seed, block, places)
            )
            stored = with_hidden(without_marks(result))
            self.fields = sorted(fields_of(tf.nest.map_structure(tf.type_spec_from_value, stored)))
            return stored, counted_marks(result, plan.known)

        with tf.device("CPU"):
            self._run = tf.function(run, autograph=False).get_concrete_function(
                arrays.specs(inputs), _NUMBER, tf.TensorSpec([None], tf.int64)
            )
        if not self.fields:
            raise ConfigError("the ops leave no feature to store.")

    def __call__(self, parts: Arrays, block: int, places: np.ndarray) -> Rows:
        """The number of the block and each example's place in it decide the random numbers."""
        with tf.device("CPU"):
            rows, marks = self._run(arrays.to_tensors(self._inputs, parts), np.int64(block), places)
        result = columns_of(rows)
        count = next(iter(result.values())).size
        tokens = sum((_trues(Column.of(mark)) for mark in marks), np.zeros(count, np.int64))
        return Rows(result, count, tokens)


def _trues(marks: Column) -> np.ndarray:
    """Counts them for each example."""
    bounds = marks.bounds(len(marks.axes))
    return np.diff(bounds - np.searchsorted(np.flatnonzero(~marks.values), bounds))
