"""A source's ops, traced as functions of tables and divided into two halves.

All hosts must agree on which rows there are. So each runs the *first half*, the ops up to the last
one that changes the number of examples, on all of a source's examples. The *second half* keeps the
number of rows, and a host runs it only on its own.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpp.data.loading.order import EPOCH, SEED
from tfpp.data.loading.permutations import hash_ints
from tfpp.data.schema import arrays
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.fields import Field, fields_from_spec, flatten_features, nest_features
from tfpp.data.sources.example_tables import FILE, PLACE
from tfpp.graph.tensors import Features
from tfpp.op import Map, Stage
from tfpp.op.kinds import Cutting
from tfpp.plan import ordering
from tfpp.plan.plan import Plan
from tfpp.plan.steps import NeededFeatures, Step
from tfpp.run.on_batch import SeededBatch, continue_batch
from tfpp.run.steps import RunMode, drop_unneeded, enter_step
from tfpp_registry import ConfigError

# The features that the loader offers to the ops, unless the examples have their own of that name.
_OFFERED_KEYS = ("_id", "_epoch", "_source")
# Rows that the loader cuts have this field after their tokens: the lengths of their segments.
_SEGMENTS = Field(("segments",), "int32", (None,))


class OpsOutput(NamedTuple):
    """What a TableFunction made of a table. All but `arrays` are as in `SeededBatch`.

    The second half gives no `seeds`, `owners` or `members`. The last is a ragged tensor's row
    splits and values.
    """

    arrays: Arrays
    left_out: dict[str, Any]
    seeds: Any = None
    owners: Any = None
    members: Any = None


class TableFunction:
    """Some ops, traced once. Several threads may call it at a time.

    Args:
        inputs: The fields of the tables that it takes.
        function: Takes a batch and the offered features, and runs the ops.
        is_last: Whether its rows go into a batch, and not into a table for later ops.

    Attributes:
        fields: The features of the rows that it makes.
    """

    def __init__(
        self,
        inputs: Sequence[Field],
        function: Callable[[SeededBatch, Features], SeededBatch],
        *,
        is_last: bool = False,
    ) -> None:
        self.inputs = inputs

        def run(parts: Arrays, seeds: tf.Tensor, *offered: tf.Tensor) -> OpsOutput:
            batch = SeededBatch(arrays.to_features(inputs, parts), seeds, tf.range(tf.size(seeds)))
            batch = function(batch, dict(zip(_OFFERED_KEYS, offered)))
            spec = tf.nest.map_structure(tf.type_spec_from_value, batch.features)
            self.fields = sorted(fields_from_spec(spec, are_stored=not is_last))
            flat = arrays.from_features(self.fields, batch.features)
            if is_last:
                return OpsOutput(flat, dict(batch.left_out))
            ragged = batch.members
            members = None if ragged is None else [ragged.row_splits, ragged.values]
            return OpsOutput(flat, dict(batch.left_out), batch.seeds, batch.owners, members)

        vectors = [tf.TensorSpec([None], tf.int64)] * (1 + len(_OFFERED_KEYS))
        traceable = tf.function(run, autograph=False)
        self._graph = traceable.get_concrete_function(arrays.specs(inputs), *vectors)

    def __call__(self, parts: Arrays, table: pa.Table, name_digest: int, source: int) -> OpsOutput:
        """Runs the ops on a table, whose fields are given as `parts`.

        `name_digest` makes each `_id` differ between sources, and `source` becomes `_source`.
        """
        files, places, seeds, epochs = (table[n].to_numpy() for n in (FILE, PLACE, SEED, EPOCH))
        ids = (hash_ints(name_digest, files, places) >> np.uint64(1)).view(np.int64)
        with tf.device("CPU"):
            vectors = map(tf.convert_to_tensor, (seeds, ids, epochs, np.full(len(ids), source)))
            tensors = [*arrays.to_tensors(self.inputs, parts), *vectors]
            # The public call checks each argument's type in Python, which can outlast the ops.
            return self._graph._call_flat(tensors, self._graph.captured_inputs)


class TracedOps:
    """The ops of one config string, for examples with certain fields.

    `pack(split=True)` must carry the tokens that are left over from one call into the next, which
    a pure op cannot. So the loader cuts those rows itself, between `first_half` and `after_cut`.

    Args:
        plan: The ops.
        fields: The features of the examples.
        keeps_strings: Whether a string feature of some name reaches the batch.
        finds_members: Whether each packed row should record which examples it holds.

    Attributes:
        first_half: The first half, or None if it is empty. If `cutting` is set, it stops before
            the cut, and gives the sequences of tokens.
        first_half_end: How many ops of the config string come up to the end of the first half.
        pack_op: The first op that joins examples, or None.
        cutting: How that op makes rows, if it is `pack(split=True)`.
        cut_fields: The fields of the rows that the loader cuts.
        after_cut: What is left of the first half after the cut, or None.
        only_cuts: Whether the first half does nothing but cut one sequence into rows.
        second_half: The remaining ops.
    """

    def __init__(
        self,
        plan: Plan,
        fields: Sequence[Field],
        keeps_strings: Callable[[str], bool],
        finds_members: bool = False,
    ) -> None:
        self.plan, self._keeps_strings, self.finds_members = plan, keeps_strings, finds_members
        kept = {key for step in plan.steps for key in step.op.keeps or ()}
        read = _OFFERED_KEYS if plan.reads is None else plan.reads
        wanted = {*read, *kept} - {field.path[0] for field in fields}
        self._offered = [key for key in _OFFERED_KEYS if key in wanted]
        # An offered feature reaches the batch only if `keep` names it.
        self._withheld = set(self._offered) - kept
        self._dropped_strings: list[str] = []
        self._trace(plan.steps, fields)
        if self._dropped_strings and self.first_half and not self.pack_op:
            # Only tracing tells which strings the batch will not have. Dropping them by an op lets
            # the plan do so early, which keeps them out of the shuffle groups.
            drop = Map(lambda _: {}, reads=(), drops=self._dropped_strings, batchable=True)
            self._trace([*plan.steps, Step(drop, "drop", known=plan.known)], fields)

    def _trace(self, steps: Sequence[Step], fields: Sequence[Field]) -> None:
        first, second = ordering.split_into_halves(steps)
        self.first_half_end = first[-1].number + 1 if first else 0
        steps = self.plan.with_steps([*first, *second]).steps
        first, second = steps[: len(first)], steps[len(first) :]
        packs = [(at, step.op) for at, step in enumerate(first) if isinstance(step.op, Stage)]
        self.pack_op: Stage | None = packs[0][1] if packs else None
        self.cutting: Cutting | None = self.pack_op.cutting if self.pack_op else None
        self.first_half: TableFunction | None = None
        self.after_cut: TableFunction | None = None
        self.only_cuts = False
        # What the next function does to its input, before it runs its own steps.
        begin: Callable[[SeededBatch, Features], SeededBatch] = self._offer_to_examples
        if self.cutting:
            at = packs[0][0]
            to_sequences = functools.partial(_to_sequences, first[at], self.cutting)
            self.first_half = self._make_function(fields, begin, first[:at], to_sequences)
            length, sequences = self.cutting.length, self.first_half.fields
            rows = [field._replace(shape=(length, *field.shape[1:])) for field in sequences]
            fields = self.cut_fields = [*rows, _SEGMENTS]
            begin = functools.partial(self._begin_with_cut_rows, first[at], self.cutting)
            self.only_cuts = len(first) == 1 and len(sequences) == 1
            first = first[at + 1 :]
        if first:
            function = self._make_function(fields, begin, first)
            if self.cutting:
                self.after_cut = function
            else:
                self.first_half = function
            fields, begin = function.fields, self._offer_to_rows
        self.second_half = self._make_function(fields, begin, second, self._finish, is_last=True)

    def _make_function(
        self,
        fields: Sequence[Field],
        begin: Callable[[SeededBatch, Features], SeededBatch],
        steps: Sequence[Step],
        end: Callable[[SeededBatch], SeededBatch] = lambda batch: batch,
        is_last: bool = False,
    ) -> TableFunction:
        def run(batch: SeededBatch, offered: Features) -> SeededBatch:
            batch = begin(batch, offered)
            return end(continue_batch(steps, batch, finds_members=self.finds_members))

        return TableFunction(fields, run, is_last=is_last)

    def _offer_to_examples(self, batch: SeededBatch, offered: Features) -> SeededBatch:
        wanted = {key: offered[key] for key in self._offered}
        return batch._replace(features={**wanted, **batch.features})

    def _offer_to_rows(self, batch: SeededBatch, offered: Features) -> SeededBatch:
        """`pack` drops the offered features, but a packed row still has one source and epoch."""
        wanted = {key: offered[key] for key in self._offered if self.pack_op and key != "_id"}
        return batch._replace(features={**wanted, **batch.features})

    def _begin_with_cut_rows(
        self, step: Step, cutting: Cutting, batch: SeededBatch, offered: Features
    ) -> SeededBatch:
        with enter_step(step, {}, RunMode(batched=True)):
            rows = cutting.rows(batch.features["tokens"], batch.features["segments"])
        return self._offer_to_rows(batch._replace(features=rows), offered)

    def _finish(self, batch: SeededBatch) -> SeededBatch:
        """Removes the hidden features, the withheld ones, and the strings that are not kept."""
        kept, dropped = {}, set()
        for path, value in flatten_features(
            drop_unneeded(batch.features, NeededFeatures())
        ).items():
            if path[0] in self._withheld:
                continue
            if value.dtype != tf.string or self._keeps_strings(path[0]):
                kept[path] = value
            else:
                dropped.add(path[0])
        if not kept:
            raise ConfigError(
                "the ops leave only strings, which are dropped. Tokenize them, or set "
                "input.keep_strings=True."
            )
        self._dropped_strings = sorted(dropped - {path[0] for path in kept})
        return batch._replace(features=nest_features(kept.items()))


def _to_sequences(step: Step, cutting: Cutting, batch: SeededBatch) -> SeededBatch:
    with enter_step(step, dict(batch.features), RunMode(batched=True)) as features:
        return batch._replace(features={"tokens": cutting.sequences(features)})
