"""A config string as one function from a block's columns to the columns that are stored."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data import columns
from tfpp.data.columns import Columns, Field
from tfpp.data.failures import failures
from tfpp.data.prepared.facts import carrying_hidden, with_hidden
from tfpp.data.schema import batch_spec
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp.run.block import run_block
from tfpp.run.tokens import marking_tokens, token_count, without_marks
from tfpp_registry import ConfigError

_NUMBER = tf.TensorSpec([], tf.int64)


class Rows(NamedTuple):
    columns: Columns
    examples: int
    tokens: int


def completed(plan: Plan) -> Plan:
    """Adds the ops that count tokens and keep hidden features."""
    return marking_tokens(carrying_hidden(plan))


class BlockOps:
    """Takes a `completed` plan. Several threads may run it at once."""

    def __init__(self, plan: Plan, inputs: list[Field], seed: int) -> None:
        self._inputs = inputs

        def run(batch: Features, block: tf.Tensor, places: tf.Tensor) -> tuple[Features, tf.Tensor]:
            result = run_block(plan, batch, position_seeds(seed, block, places))
            stored = with_hidden(without_marks(result))
            self.fields = sorted(
                columns.fields_of(tf.nest.map_structure(tf.type_spec_from_value, stored))
            )
            return stored, token_count(result, plan.known)

        with tf.device("CPU"):
            self._run = tf.function(run, autograph=False).get_concrete_function(
                batch_spec(inputs), _NUMBER, tf.TensorSpec([None], tf.int64)
            )
        if not self.fields:
            raise ConfigError("the ops leave no feature to store.")

    def __call__(self, batch: Columns, block: int, places: np.ndarray) -> Rows:
        """The number of the block and each example's place in it decide the random numbers."""
        with tf.device("CPU"):
            rows, tokens = self._run(self._tensors(batch), np.int64(block), places)
        result = columns.columns_of(rows)
        return Rows(result, next(iter(result.values())).size, int(tokens))

    def failures(self, batch: Columns, block: int, most: int | None) -> list[tuple[int, str]]:
        """Returns the places of the first examples on which the ops fail, with the causes."""

        def run(part: Features, their_places: tf.Tensor) -> object:
            return self._run(part, np.int64(block), their_places)

        with tf.device("CPU"):
            places = tf.range(next(iter(batch.values())).size, dtype=tf.int64)
            return list(itertools.islice(failures(run, self._tensors(batch), places), most))

    def _tensors(self, batch: Columns) -> Features:
        return columns.tensors(self._inputs, columns.arrays(self._inputs, batch))
