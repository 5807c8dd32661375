"""From a config string to a function of a feature dict."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph.tensors import is_ragged, to_tensor
from tfpp.ops.base import Features, Op, StreamOp
from tfpp.ops.context import Build, Run
from tfpp.run.steps import SEED_KEY, Step, build_steps, run_steps
from tfpp_registry import ConfigError


def get_preprocess_fn(pp: str | None, *, batched: bool = False, engine: str = "auto") -> Op:
    """Returns the function that `pp` describes: from a feature dict to a new one.

    It works eagerly, under `tf.function` and in `Dataset.map`. It takes one example, or with
    `batched` features that share a leading batch axis. Random ops use the int64 feature `_seed`
    if there is one, and otherwise TensorFlow's generator.
    """
    steps = build_steps(pp, Build(engine=engine))
    for step in steps:
        if isinstance(step.op, StreamOp):
            raise ConfigError(
                f"{step.call.name} changes the number of examples, which a function of one example "
                "or batch cannot do. Use tfpp.apply(dataset, pp) instead."
            )

    @tf.autograph.experimental.do_not_convert
    def preprocess(data: Features) -> Features:
        if not batched:
            return run_steps(steps, data, Run())
        seeds = tf.cast(data[SEED_KEY], tf.int64) if SEED_KEY in data else None
        for batchable, group in itertools.groupby(steps, lambda step: step.traits.batchable):
            if batchable:
                data = run_steps(list(group), data, Run(batched=True, seeds=seeds))
            else:
                data = _run_on_each_example(list(group), data, seeds)
        return dict(data)

    return preprocess


def _run_on_each_example(
    steps: Sequence[Step], batch: Features, seeds: tf.Tensor | None
) -> Features:
    """Loops over a batch, for ops that cannot take one."""
    inputs = {"data": _tensors(batch)}
    if seeds is not None:
        inputs["seeds"] = seeds

    @tf.function(autograph=False)
    def run_one(example: Features) -> Features:
        return run_steps(steps, example["data"], Run(seeds=example.get("seeds")))

    example = run_one.get_concrete_function(tf.nest.map_structure(_example_spec, inputs))
    signature = tf.nest.map_structure(_stackable_spec, example.structured_outputs)
    return tf.map_fn(example, inputs, fn_output_signature=signature)


def _tensors(batch: Features) -> Features:
    return {
        key: _tensors(value) if isinstance(value, dict) else to_tensor(value)
        for key, value in batch.items()
    }


def _example_spec(feature: tf.Tensor | tf.RaggedTensor) -> tf.TypeSpec:
    if is_ragged(feature) and feature.ragged_rank > 1:
        return tf.RaggedTensorSpec(feature.shape[1:], feature.dtype, feature.ragged_rank - 1)
    return tf.TensorSpec(feature.shape[1:], feature.dtype)


def _stackable_spec(feature: tf.Tensor | tf.RaggedTensor) -> tf.TypeSpec:
    """A feature whose length may vary is stacked into a ragged batch."""
    if is_ragged(feature):
        return tf.type_spec_from_value(feature)
    if feature.shape.rank is None or feature.shape.is_fully_defined():
        return tf.TensorSpec(feature.shape, feature.dtype)
    return tf.RaggedTensorSpec(feature.shape, feature.dtype, ragged_rank=0)
