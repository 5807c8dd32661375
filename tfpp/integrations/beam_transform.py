"""The transform that runs a config string in a user's own Beam pipeline."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.extras import import_extra
from tfpp.data.failures import DATA_ERRORS, describe_error
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays, columns, from_values
from tfpp.data.schema import types as schema
from tfpp.data.schema.fields import Field, nest_features
from tfpp.data.schema.infer import choose_types
from tfpp.data.sources.opening import find_wanted_fields
from tfpp.graph.random import position_seeds
from tfpp.integrations.beam_workers import PicklableOps, build_once
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.plan.steps import NeededFeatures
from tfpp.run.on_batch import SeededBatch, continue_batch
from tfpp.run.steps import drop_unneeded
from tfpp.tokenizers.sources.bundles import recording
from tfpp_registry import ConfigError

beam: Any = import_extra("apache_beam", "beam", "tfpp.beam")

_KEPT_DTYPES = ("int32", "uint8", "float32", "float64")


class Preprocess(beam.PTransform):
    """A Beam transform that runs a config string on its elements, a batch at a time.

    An element is a dict of Python or NumPy values, or a string, which becomes the feature `text`.
    Each result is a dict of NumPy arrays, in which a feature that is ragged within one example is a
    list of arrays. A field that no op reads keeps its precision. The files that the ops read, and
    any ops that you have registered, are sent to the workers with the transform.

    A result has the timestamp of its element. `pack` packs each batch on its own, and gives a row
    the latest timestamp of the row's elements, or with `split=True` of the whole batch.

    Args:
        pp: The config string.
        batch_size: The number of elements that the ops take at once.
        seed: The seed of random ops. An element's random numbers depend on this and on its content,
            or on its `_seed` if it has one, so a retry gives the same result.
        fields: The fields to read, each with an optional type, as in `tfpp.read`. By default all
            are read, and their types are inferred.
        engine: "native" for tfpp's kernel, "portable" for only TensorFlow's own ops, or "auto".

    Example:
        This prints the ids of two texts:

            with beam.Pipeline(runner="FnApiRunner") as pipeline:
                texts = pipeline | beam.Create(["Hello!", "The cat sat."])
                rows = texts | tfpp.beam.Preprocess("bpe_tokenize('hf://openai-community/gpt2')")
                rows | beam.Map(lambda row: print(row["labels"]))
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
        self._ops = _BatchOps(PicklableOps(pp, recorder.bundle(), engine), seed, fields or ())

    def expand(self, examples: Any) -> Any:
        """Returns the PCollection of results. Beam calls this when you apply the transform.

        Args:
            examples: The PCollection of elements.
        """
        # Beam gives a batch the time at which its window ends, so each element takes its own along.
        timed = examples | "Times" >> beam.Map(_with_timestamp)
        batches = timed | beam.BatchElements(self._batch_size, self._batch_size)
        return batches | "Ops" >> beam.FlatMap(self._ops.run).with_output_types(Any)


def _with_timestamp(element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Any:
    return element, timestamp


class _BatchOps:
    """Runs on a worker, and turns a batch of elements into results."""

    def __init__(self, ops: PicklableOps, seed: int, fields: Sequence[str]) -> None:
        self._ops, self._seed, self._options = ops, seed, ReadOptions(fields=fields)

    def run(self, batch: Any) -> Iterator[Any]:
        plan = build_once(self._ops.key, self._ops.build)
        elements, timestamps = zip(*batch)
        fields, features = self._to_features(plan, elements)
        traced = build_once((self._ops.key, *fields), lambda: self._trace(plan, fields))
        if any(step.is_random for step in plan.steps):
            numbers = _hash_examples(columns.to_columns(features))
        else:
            numbers = np.zeros(len(elements), np.int64)
        try:
            with tf.device("CPU"):
                rows, origins = traced(features, numbers)
        except DATA_ERRORS as error:
            raise ConfigError(describe_error(error)) from error
        result = columns.to_columns(rows)
        for indices, *row in zip(origins.to_list(), *map(_split_examples, result.values())):
            latest = max([timestamps[index] for index in indices] or timestamps)
            yield beam.window.TimestampedValue(nest_features(zip(result, row)), latest)

    def _to_features(self, plan: Plan, elements: Sequence[Any]) -> tuple[list[Field], Any]:
        examples = list(map(_to_example, elements))
        try:
            types = self._infer_types(plan, examples)
            for name in types:
                if plan.reads is not None and name not in plan.reads:
                    types[name] = _keep_precision(types[name], _collect_field(name, elements))
            values = from_values.to_arrays(examples, types)
        except schema.BadExampleError as error:
            raise ConfigError(f"an element does not fit the others: {error}") from None
        fields = schema.list_fields(types)
        return fields, arrays.to_features(fields, values)

    def _infer_types(self, plan: Plan, examples: list[Any]) -> schema.ObjectType:
        types = choose_types(
            examples, None, self._options.fields, find_wanted_fields(plan), self._options.warn
        )
        # Inference leaves out a field whose values differ in type. Beam chooses the batches, so the
        # field would vanish from some results and not from others.
        names = {name for example in examples for name in example if example[name] is not None}
        lost = [name for name in sorted(names - set(types)) if plan.needs(name, False)]
        if lost and not self._options.fields:
            raise schema.BadExampleError(
                f"{lost} are missing or of another type in some. List what to read in fields=."
            )
        return types

    def _trace(self, plan: Plan, fields: list[Field]) -> Any:
        def run(batch: Any, numbers: tf.Tensor) -> Any:
            """Returns the rows, and the indices of each one's elements where those are known."""
            seeds = position_seeds(self._seed, 0, numbers)
            given = SeededBatch(batch, seeds, tf.range(tf.size(numbers)))
            made = continue_batch(plan.steps, given, finds_members=True)
            origins = made.members
            if origins is None:
                unknown = tf.zeros([tf.size(made.seeds), 0], tf.int32)
                origins = tf.RaggedTensor.from_tensor(
                    unknown if made.owners is None else made.owners[:, None]
                )
            return drop_unneeded(made.features, NeededFeatures()), origins

        with tf.device("CPU"):
            return tf.function(run, autograph=False).get_concrete_function(
                schema.batch_spec(fields), tf.TensorSpec([None], tf.int64)
            )


def _to_example(element: Any) -> dict[str, Any]:
    if isinstance(element, (str, bytes)):
        return {"text": element}
    if not isinstance(element, Mapping):
        raise ConfigError(f"Preprocess takes dicts or texts, not {type(element).__name__}.")
    return _to_python(element)


def _to_python(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_python(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_to_python, value))
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def _collect_field(name: str, objects: Sequence[Any]) -> list[Any]:
    return [item[name] for item in objects if isinstance(item, Mapping) and name in item]


def _keep_precision(type_: schema.Type, values: Sequence[Any]) -> schema.Type:
    """Returns an inferred type with its values' own dtypes, such as float64 for a Python float."""
    if isinstance(type_, dict):
        for name in type_:
            type_[name] = _keep_precision(type_[name], _collect_field(name, values))
        return type_
    if isinstance(type_, list):
        lists = (value if isinstance(value, (list, tuple)) else [value] for value in values)
        return [_keep_precision(type_[0], [item for items in lists for item in items]), *type_[1:]]
    if isinstance(type_, schema.Declared) or type_ not in ("int64", "float32"):
        return type_
    dtypes = {str(getattr(value, "dtype", None)) for value in values}
    if len(dtypes) == 1 and (dtype := dtypes.pop()) in _KEPT_DTYPES:
        return schema.Declared(dtype)
    return schema.Declared("float64") if type_ == "float32" else type_


def _hash_examples(batch: columns.Columns) -> np.ndarray:
    """Returns a hash of each example, to seed it with. An element has no position to use."""
    lists = [column.lists(column.values.tolist()) for _, column in sorted(batch.items())]
    digests = (hashlib.blake2b(repr(row).encode(), digest_size=8).digest() for row in zip(*lists))
    return np.frombuffer(b"".join(digests), "<i8")


def _split_examples(column: columns.Column) -> list[Any]:
    """Returns each example's part of a column, as an array or as nested lists of arrays."""
    items: Any = column.values
    for index, axis in reversed(list(enumerate(column.axes))):
        if isinstance(axis, int) and isinstance(items, np.ndarray):
            items = items.reshape(column.bounds(index)[-1], axis, *items.shape[1:])
        else:
            items = columns.split_at(items, column.splits(index))
    return list(items)
