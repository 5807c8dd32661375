"""`apply`, which runs a config string over a tf.data.Dataset."""

from __future__ import annotations

import operator
from typing import Any

import tensorflow as tf

from tfpp.op.arguments import check_choice, check_int
from tfpp.plan.build import build_plan
from tfpp.run.applied_dataset import AppliedDataset, Variants
from tfpp.run.dataset_builder import DatasetBuilder
from tfpp_registry import ConfigError

# The ops run on batches of this size if the caller asks for single examples.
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
    """Preprocesses a dataset of examples. It gives what `map` and then `batch` would, but faster.

    Unlike `get_preprocess_fn`, it also runs ops that change the number of examples, such as `pack`.

    Args:
        dataset: Unbatched feature dicts. If its elements are tuples such as (x, y), the ops take
            the first dict in each.
        pp: The config string.
        batch_size: The number of rows in a batch. With None, the result yields single examples.
        drop_remainder: Whether to drop a short last batch, which makes the batch size static.
        seed: A random op's result depends only on this, `host_index` and the example's position in
            the stream. So call `repeat` before `apply` to get new masks in each epoch. If the
            examples have a `_seed` feature, that is used instead. It may be a scalar tensor.
        engine: "native" uses tfpp's C++ kernel, "portable" only TensorFlow's own ops, and "auto"
            the kernel if it is installed. The results are the same.
        host_index: Gives each host its own random numbers. It does not shard the dataset.
        stage_layout: Pass 1 to build the dataset stages that the checkpoints of 0.1.0 name.

    Returns:
        A dataset of feature dicts. In a batch, features of varying length are ragged.

    >>> import tensorflow as tf
    >>> examples = tf.data.Dataset.from_tensor_slices({"text": ["The cat sat", "Dogs"]})
    >>> pp = "bert_tokenize('hf://google-bert/bert-base-uncased')|add_cls|pad(4)"
    >>> batch = next(iter(tfpp.apply(examples, pp, batch_size=2)))
    >>> batch["labels"].numpy().tolist()
    [[101, 1996, 4937, 2938], [101, 6077, 0, 0]]
    """
    if batch_size is not None:
        batch_size = operator.index(batch_size)
        check_int("batch_size", batch_size, minimum=1)
    elif drop_remainder:
        raise ConfigError("drop_remainder=True needs a batch_size.")
    seed, host_index = _check_number("seed", seed), _check_number("host_index", host_index)
    if isinstance(host_index, int):
        check_int("host_index", host_index)
    check_choice("stage_layout", stage_layout, (1, 2))
    steps = build_plan(pp, engine=engine).steps

    def build(**options: Any) -> DatasetBuilder:
        size = batch_size or _INNER_BATCH_SIZE
        builder = DatasetBuilder(dataset, size, seed, host_index, **options)
        builder.add_steps(steps, final_batches=bool(batch_size), drop_remainder=drop_remainder)
        if batch_size is None:
            builder.as_examples()
        else:
            builder.as_batches()
        return builder

    builder = build(stage_layout=stage_layout)
    if isinstance(builder.dataset, tf.compat.v1.data.Dataset):
        return builder.dataset

    def without_failures(log: bool) -> tf.data.Dataset:
        return build(skips_failures=True, logs_failures=log).dataset

    def with_cardinality() -> tf.data.Dataset:
        count = dataset.cardinality()
        if tf.executing_eagerly() and count >= 0:
            return builder.dataset.apply(tf.data.experimental.assert_cardinality(count))
        return builder.dataset

    keeps_count = not any(step.changes_count for step in steps)
    variants = Variants(
        without_failures=without_failures if stage_layout > 1 else None,
        layout_1=(lambda: build(stage_layout=1).dataset) if builder.differs_from_layout_1 else None,
        with_cardinality=with_cardinality if keeps_count and batch_size is None else None,
    )
    return AppliedDataset(builder.dataset, variants)


def _check_number(name: str, value: Any) -> int | tf.Tensor:
    """Accepts a scalar tensor too, so that inside `interleave` each shard can have its own seed."""
    if not tf.is_symbolic_tensor(value):
        return operator.index(value)
    if not value.dtype.is_integer or value.shape.rank != 0:
        raise ConfigError(f"{name} must be one whole number, not {value}.")
    return value
