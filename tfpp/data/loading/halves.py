"""A config string as functions from tables to arrays, cut where the number of examples is settled.

Every host runs the first half on all of a source's examples, so that all agree on its rows. The
second half keeps the number of rows, and a host runs it only on its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpp.data.loading.order import EPOCH, SEED
from tfpp.data.loading.randomness import hashed
from tfpp.data.schema import arrays
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.fields import Field, fields_of, leaves, nested
from tfpp.data.sources.example_tables import FILE, PLACE
from tfpp.graph.tensors import Features
from tfpp.op import Map, Stage
from tfpp.op.kinds import Cutting
from tfpp.plan import ordering
from tfpp.plan.plan import Plan
from tfpp.plan.steps import NeededFeatures, Step
from tfpp.run.on_batch import Batch, continue_batch
from tfpp.run.steps import Run, entering, handed_on
from tfpp_registry import ConfigError

# Features that the loader offers to the ops, unless the examples have their own.
OFFERED = ("_id", "_epoch", "_source")
# Beside the tokens of rows that are cut from a stream: the lengths of each row's segments.
SEGMENTS = Field(("segments",), "int32", (None,))

_Function = Callable[[Batch, Features], Batch]


class Result(NamedTuple):
    """What some ops made of a table. All but the first are as in `Batch`."""

    arrays: Arrays
    seeds: Any
    owners: Any
    members: Any
    left_out: dict[str, Any]


class TableOps:
    """Some ops, traced once. Several threads may call it at a time.

    Attributes:
        fields: The features of the rows that it makes.
    """

    def __init__(self, inputs: Sequence[Field], function: _Function, *, is_last: bool) -> None:
        self.inputs = inputs

        def run(parts: Arrays, seeds: tf.Tensor, *offered: tf.Tensor) -> Result:
            given = Batch(arrays.to_features(inputs, parts), seeds, tf.range(tf.size(seeds)))
            made = function(given, dict(zip(OFFERED, offered)))
            spec = tf.nest.map_structure(tf.type_spec_from_value, made.features)
            self.fields = sorted(fields_of(spec, are_stored=not is_last))
            flat = arrays.from_features(self.fields, made.features)
            members = (
                None if made.members is None else [made.members.row_splits, made.members.values]
            )
            origins = [None] * 3 if is_last else [made.seeds, made.owners, members]
            return Result(flat, *origins, dict(made.left_out))  # type: ignore[call-arg]

        numbers = [tf.TensorSpec([None], tf.int64)] * (1 + len(OFFERED))
        self._run = tf.function(run, autograph=False).get_concrete_function(
            arrays.specs(inputs), *numbers
        )

    def __call__(self, parts: Arrays, table: pa.Table, name_key: int, source: int) -> Result:
        """Takes a table's fields as `parts`, and what tells its source from the others."""
        files, places, seeds, epochs = (table[n].to_numpy() for n in (FILE, PLACE, SEED, EPOCH))
        ids = (hashed(name_key, files, places) >> np.uint64(1)).view(np.int64)
        with tf.device("CPU"):
            numbers = map(tf.convert_to_tensor, (seeds, ids, epochs, np.full(len(ids), source)))
            tensors = [*arrays.to_tensors(self.inputs, parts), *numbers]
            # An ordinary call checks each argument's type in Python, which can outlast the ops.
            return self._run._call_flat(tensors, self._run.captured_inputs)


class Halves:
    """The ops of one config string, for examples with certain fields.

    Args:
        plan: The ops.
        fields: The features of the examples.
        keeps_strings: Whether a string feature of some name reaches the batch.
        finds_members: Whether to find out which examples each packed row holds.

    Attributes:
        first: The ops up to the last that changes the number of examples, or None. If `cutting`
            is set, they end in the tokens that it cuts into rows.
        cutting: How `pack(split=True)` makes rows, which the loader then cuts across batches.
        middle: The rest of the first half after such a cut, or None.
        second: The remaining ops.
        deciding_rows: The ops, as written, up to the last one of the first half.
        only_cuts: Whether the first half does nothing but cut the examples' one sequence into rows.
        packs: The op that joins examples, if there is one.
    """

    def __init__(
        self,
        plan: Plan,
        fields: Sequence[Field],
        keeps_strings: Callable[[str], bool],
        *,
        finds_members: bool = False,
    ) -> None:
        self.plan, self._keeps_strings, self.finds_members = plan, keeps_strings, finds_members
        kept = {key for step in plan.steps for key in step.op.keeps or ()}
        # What the examples have under these names is theirs.
        own = {field.path[0] for field in fields}
        asked = {*(OFFERED if plan.reads is None else plan.reads), *kept}
        self._offered = [key for key in OFFERED if key in asked - own]
        self._withheld = set(self._offered) - kept
        self._trace(plan.steps, fields)
        if self._dropped and self.first and not self.packs:
            # Text that the batch will not have should not ride along with every row until then.
            drop = Map(lambda _: {}, reads=(), drops=self._dropped, batchable=True)
            self._trace([*plan.steps, Step(drop, "drop", known=plan.known)], fields)

    def _trace(self, steps: Sequence[Step], fields: Sequence[Field]) -> None:
        first, second = ordering.halves(steps)
        end = next((at + 1 for at, step in enumerate(steps) if first and step is first[-1]), 0)
        self.deciding_rows = [step.text for step in steps[:end]]
        steps = self.plan.with_steps([*first, *second]).steps
        first, second = steps[: len(first)], steps[len(first) :]
        stages = [(at, step.op) for at, step in enumerate(first) if isinstance(step.op, Stage)]
        self.packs: Stage | None = stages[0][1] if stages else None
        self.cutting: Cutting | None = self.packs.cutting if self.packs else None
        self.first: TableOps | None = None
        self.middle: TableOps | None = None
        begin: _Function = self._offer
        if self.cutting:
            at = stages[0][0]
            self.first = self._ops(fields, begin, first[:at], _sequences_for(first[at]))
            length = self.cutting.length
            rows = (f._replace(shape=(length, *f.shape[1:])) for f in self.first.fields)
            fields = self.cut_fields = [*rows, SEGMENTS]
            begin, first = _then(_rows_for(first[at]), self._offer_again), first[at + 1 :]
        if first:
            ops = self._ops(fields, begin, first)
            self.first, self.middle = (self.first, ops) if self.cutting else (ops, None)
            fields, begin = ops.fields, self._offer_again
        self.only_cuts = bool(
            self.cutting and not stages[0][0] and not self.middle and len(self.cut_fields) == 2
        )
        self.second = self._ops(fields, begin, second, self._finished, is_last=True)

    def _ops(
        self,
        fields: Sequence[Field],
        begin: _Function,
        steps: Sequence[Step],
        end: _Function = lambda batch, _: batch,
        is_last: bool = False,
    ) -> TableOps:
        def run(batch: Batch, _: Features) -> Batch:
            return continue_batch(steps, batch, finds_members=self.finds_members)

        return TableOps(fields, _then(begin, run, end), is_last=is_last)

    def _offer(self, batch: Batch, offered: Features) -> Batch:
        wanted = {key: offered[key] for key in self._offered}
        return batch._replace(features={**wanted, **batch.features})

    def _offer_again(self, batch: Batch, offered: Features) -> Batch:
        """`pack` drops them, but a packed row still has one source and one epoch."""
        wanted = {key: offered[key] for key in self._offered if self.packs and key != "_id"}
        return batch._replace(features={**wanted, **batch.features})

    def _finished(self, batch: Batch, _: Features) -> Batch:
        features = leaves(handed_on(batch.features, NeededFeatures()))
        features = {
            path: value for path, value in features.items() if path[0] not in self._withheld
        }
        kept = {
            path: value
            for path, value in features.items()
            if value.dtype != tf.string or self._keeps_strings(path[0])
        }
        if not kept:
            raise ConfigError(
                "the ops leave only strings, which are dropped. Tokenize them, or set "
                "input.keep_strings=True."
            )
        self._dropped = {path[0] for path in features} - {path[0] for path in kept}
        return batch._replace(features=nested(kept.items()))


def _then(*functions: _Function) -> _Function:
    def run(batch: Batch, offered: Features) -> Batch:
        for function in functions:
            batch = function(batch, offered)
        return batch

    return run


def _sequences_for(step: Step) -> _Function:
    def run(batch: Batch, _: Features) -> Batch:
        with entering(step, dict(batch.features), Run(batched=True)) as shown:
            return batch._replace(features={"tokens": step.op.cutting.sequences(shown)})  # type: ignore[attr-defined]

    return run


def _rows_for(step: Step) -> _Function:
    def run(batch: Batch, _: Features) -> Batch:
        with entering(step, {}, Run(batched=True)):
            tokens, segments = batch.features["tokens"], batch.features["segments"]
            return batch._replace(features=step.op.cutting.rows(tokens, segments))  # type: ignore[attr-defined]

    return run
