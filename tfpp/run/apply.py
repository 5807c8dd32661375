"""From a config string to a dataset, a batch at a time."""

from __future__ import annotations

import operator
from typing import Any

import tensorflow as tf

from tfpp.op.arguments import check_choice, check_int
from tfpp.plan.build import build_plan
from tfpp.run.applied import Applied, Forms
from tfpp.run.dataset_builder import DatasetBuilder
from tfpp_registry import ConfigError

# Examples that ops take at once when the caller asks for no batches.
_INNER_BATCH_SIZE = 256


@tf.autograph.experimental.do_not_convert
def apply(
    dataset: tf.data.Dataset,
    pp: str | None,
    *,
    batch_size: int | None = None,
    drop_remainder: bool = False,
    seed: int | tf.Tensor = 0,
    engine: str = "auto",
    host_index: int | tf.Tensor = 0,
    stage_layout: int = 2,
) -> tf.data.Dataset:
    """Preprocesses a dataset of examples, giving what `map` then `batch` would, but faster.

    Features of varying length come out ragged. Without `batch_size` the result yields examples.
    Of a tuple such as (x, y), the ops take the first dict. A random op's result depends only on
    `seed`, `host_index` and the example's position in the stream, so call `repeat` before `apply`
    for new masks in each epoch. If the examples have a `_seed` feature, it is used instead.

    `stage_layout=1` builds the dataset stages that the checkpoints of 0.1.0 name.
    """
    if batch_size is not None:
        batch_size = operator.index(batch_size)
        check_int("batch_size", batch_size, minimum=1)
    elif drop_remainder:
        raise ConfigError("drop_remainder=True needs a batch_size.")
    seed, host_index = _number("seed", seed), _number("host_index", host_index)
    if isinstance(host_index, int):
        check_int("host_index", host_index)
    check_choice("stage_layout", stage_layout, (1, 2))
    steps = build_plan(pp, engine=engine).steps

    def build(**form: Any) -> DatasetBuilder:
        stream = DatasetBuilder(dataset, batch_size or _INNER_BATCH_SIZE, seed, host_index, **form)
        stream.run_all(steps, final_batches=batch_size is not None, drop_remainder=drop_remainder)
        stream.examples() if batch_size is None else stream.batches()
        return stream

    stream = build(stage_layout=stage_layout)
    if isinstance(stream.dataset, tf.compat.v1.data.Dataset):
        return stream.dataset

    def counted() -> tf.data.Dataset:
        size = dataset.cardinality()
        is_known = tf.executing_eagerly() and size >= 0
        return (
            stream.dataset.apply(tf.data.experimental.assert_cardinality(size))
            if is_known
            else stream.dataset
        )

    keeps_count = not any(step.changes_count for step in steps)
    forms = Forms(
        skipping=(lambda log: build(skips=log).dataset) if stage_layout > 1 else None,
        earlier=(lambda: build(stage_layout=1).dataset) if stream.differs_from_layout_1 else None,
        counted=counted if keeps_count and batch_size is None else None,
    )
    return Applied(stream.dataset, forms)


def _number(name: str, value: Any) -> int | tf.Tensor:
    """Inside `interleave`, each shard can have its own seed as a tensor."""
    if not tf.is_symbolic_tensor(value):
        return operator.index(value)
    if not value.dtype.is_integer or value.shape.rank != 0:
        raise ConfigError(f"{name} must be one whole number, not {value}.")
    return value
