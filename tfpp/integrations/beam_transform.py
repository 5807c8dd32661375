"""The ops of a config string as a transform for users' own Beam pipelines."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.extras import import_extra
from tfpp.data.failures import DATA_ERRORS, message_of
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays, columns, from_values
from tfpp.data.schema import types as schema
from tfpp.data.schema.fields import Field, nested
from tfpp.data.schema.infer import choose_types
from tfpp.data.sources.opening import needs_of
from tfpp.graph.random import position_seeds
from tfpp.integrations.beam_workers import Shipped, once_in_process
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.plan.steps import NeededFeatures
from tfpp.run.on_batch import Batch, continue_batch
from tfpp.run.steps import handed_on
from tfpp.tokenizers.sources.bundles import recording
from tfpp_registry import ConfigError

beam: Any = import_extra("apache_beam", "beam", "tfpp.beam")

_KEPT_DTYPES = ("int32", "uint8", "float32", "float64")


class Preprocess(beam.PTransform):
    """Runs a config string on dicts of Python or NumPy values, or on texts, a batch at a time.

    It gives dicts of NumPy arrays; a feature that is ragged within an example is a list of them.
    `fields` picks and types the input as in `tfpp.read`. Random ops draw on `seed` and the
    example's content, or on its `_seed`. `pack` packs each batch on its own.

    A row has the timestamp of its element, and a packed row the latest of its elements', or with
    `split=True` of its batch. A field that no op reads keeps its precision.
    """

    def __init__(
        self,
        pp: str,
        *,
        batch_size: int = 256,
        seed: int = 0,
        fields: Sequence[str] | None = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        if operator.index(batch_size) < 1:
            raise ConfigError(f"batch_size must be at least 1, not {batch_size}.")
        with recording() as recorder:
            build_plan(pp, engine=engine)
        self._batch_size = batch_size
        self._ops = _BatchOps(Shipped(pp, recorder.bundle(), engine), seed, fields or ())

    def expand(self, examples: Any) -> Any:
        # Beam gives a batch the time at which its window ends, so each element takes its own along.
        timed = examples | "Times" >> beam.Map(_with_timestamp)
        batches = timed | beam.BatchElements(self._batch_size, self._batch_size)
        return batches | "Ops" >> beam.FlatMap(self._ops.run).with_output_types(Any)


def _with_timestamp(element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Any:
    return element, timestamp


class _BatchOps:
    def __init__(self, shipped: Shipped, seed: int, fields: Sequence[str]) -> None:
        self._shipped, self._seed, self._options = shipped, seed, ReadOptions(fields=fields)

    def run(self, batch: Any) -> Iterator[Any]:
        key = self._shipped.key
        plan = once_in_process(key, self._shipped.plan)
        elements, timestamps = zip(*batch)
        examples = list(map(_example, elements))
        try:
            types = self._types(plan, examples)
            for name in set() if plan.reads is None else types.keys() - plan.reads:
                types[name] = _lossless(types[name], _values_under(name, elements))
            read = from_values.arrays(examples, types)
        except schema.MisfitError as error:
            raise ConfigError(f"an element does not fit the others: {error}") from None
        fields = schema.fields_in(types)
        ops = once_in_process((key, *fields), lambda: self._traced(plan, fields))
        features = arrays.to_features(fields, read)
        is_random = any(step.is_random for step in plan.steps)
        numbers = (
            _hashes(columns.columns_of(features))
            if is_random
            else np.zeros(len(examples), np.int64)
        )
        try:
            with tf.device("CPU"):
                rows, origins = ops(features, numbers)
        except DATA_ERRORS as error:
            raise ConfigError(message_of(error)) from error
        result = columns.columns_of(rows)
        for indices, *row in zip(origins.to_list(), *map(_arrays, result.values())):
            latest = max([timestamps[index] for index in indices] or timestamps)
            yield beam.window.TimestampedValue(nested(zip(result, row)), latest)

    def _types(self, plan: Plan, examples: list[Any]) -> schema.Object:
        types = choose_types(
            examples, None, self._options.fields, needs_of(plan), self._options.warn
        )
        # Batches are Beam's choice, so no field may be left out for what its batch looks like.
        names = {name for example in examples for name in example if example[name] is not None}
        lost = [name for name in sorted(names - set(types)) if plan.needs(name, False)]
        if lost and not self._options.fields:
            raise schema.MisfitError(
                f"{lost} are missing or of another type in some. List what to read in fields=."
            )
        return types

    def _traced(self, plan: Plan, fields: list[Field]) -> Any:
        def run(batch: Any, numbers: tf.Tensor) -> Any:
            """Returns the rows, and the indices of each one's elements where those are known."""
            seeds = position_seeds(self._seed, 0, numbers)
            given = Batch(batch, seeds, tf.range(tf.size(numbers)))
            made = continue_batch(plan.steps, given, finds_members=True)
            origins = made.members
            if origins is None:
                unknown = tf.zeros([tf.size(made.seeds), 0], tf.int32)
                origins = tf.RaggedTensor.from_tensor(
                    unknown if made.owners is None else made.owners[:, None]
                )
            return handed_on(made.features, NeededFeatures()), origins

        with tf.device("CPU"):
            return tf.function(run, autograph=False).get_concrete_function(
                schema.batch_spec(fields), tf.TensorSpec([None], tf.int64)
            )


def _example(element: Any) -> dict[str, Any]:
    if isinstance(element, (str, bytes)):
        return {"text": element}
    if not isinstance(element, Mapping):
        raise ConfigError(f"Preprocess takes dicts or texts, not {type(element).__name__}.")
    return _plain(element)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def _values_under(name: str, objects: Sequence[Any]) -> list[Any]:
    return [item[name] for item in objects if isinstance(item, Mapping) and name in item]


def _lossless(type_: schema.Type, values: Sequence[Any]) -> schema.Type:
    """Returns an inferred type with the dtypes that its values have: a float is a float64."""
    if isinstance(type_, dict):
        for name in type_:
            type_[name] = _lossless(type_[name], _values_under(name, values))
        return type_
    if isinstance(type_, list):
        lists = (value if isinstance(value, (list, tuple)) else [value] for value in values)
        return [_lossless(type_[0], [item for items in lists for item in items]), *type_[1:]]
    if isinstance(type_, schema.Declared) or type_ not in ("int64", "float32"):
        return type_
    dtypes = {str(getattr(value, "dtype", None)) for value in values}
    if len(dtypes) == 1 and (dtype := dtypes.pop()) in _KEPT_DTYPES:
        return schema.Declared(dtype)
    return schema.Declared("float64") if type_ == "float32" else type_


def _hashes(batch: columns.Columns) -> np.ndarray:
    """Elements have no position, and a retried bundle may hold other ones."""
    lists = [column.lists(column.values.tolist()) for _, column in sorted(batch.items())]
    digests = (hashlib.blake2b(repr(row).encode(), digest_size=8).digest() for row in zip(*lists))
    return np.frombuffer(b"".join(digests), "<i8")


def _arrays(column: columns.Column) -> list[Any]:
    """Each example's part of a column."""
    items: Any = column.values
    for index, axis in reversed(list(enumerate(column.axes))):
        if isinstance(axis, int) and isinstance(items, np.ndarray):
            items = items.reshape(column.bounds(index)[-1], axis, *items.shape[1:])
        else:
            items = columns.cut(items, column.splits(index))
    return list(items)
