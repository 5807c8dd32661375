"""Ops that join several features into one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import tensorflow as tf

from tfpp.graph.checks import require_all
from tfpp.graph.tensors import fill_like, is_ragged, map_values, ragged
from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    Tensor,
    check_keys,
    example_rank,
    facts_of,
    read,
    register,
    vocabulary_of,
)
from tfpp.op.lists import split_rows
from tfpp.op.reading import batch_axis
from tfpp_registry import ConfigError

_Join = Callable[[Sequence[Tensor]], Tensor]


@register("concat")
def concat(inkeys: Sequence[str], outkey: str | None = None, axis: int = -1) -> Map:
    """Joins several features into one, along an axis.

    The features must have the same dtype and rank.

    Example:

        concat(["a", "b"], "both")
        in:  {"a": [1, 2], "b": [3]}
        out: {"both": [1, 2, 3]}

    Args:
        inkeys: The features to join, in order.
        outkey: Where to write the result. By default it replaces the first of `inkeys`.
        axis: The axis of one example to join along.
    """
    sources = check_keys(inkeys)
    target = outkey or sources[0]

    def op(data: Features) -> Features:
        parts = _read_parts(data, sources)
        join = _make_join(parts, batch_axis(axis, parts[0], sources[0]), sources)
        return {target: join(parts)}

    return Map(
        op,
        reads=[*sources],
        writes=[target],
        facts={target: _joined_facts(sources)},
        batchable=True,
    )


@register("masked_concat")
def masked_concat(keys: Sequence[str], outkey: str = "text", **masks: Sequence[float]) -> Map:
    """Joins token sequences, and writes masks that tell which part each token came from.

    Later token ops work on `outkey` by default. To cut or pad the masks with it, use `align`.

    Example:

        masked_concat(["prefix", "suffix"], mask_loss=[0, 1])
        in:  {"prefix": [5, 6], "suffix": [7]}
        out: {"text": [5, 6, 7], "mask_loss": [0, 0, 1]}

    Args:
        keys: The sequences to join, in order.
        **masks: For each mask to write, its name and a list with its value for each of `keys`.
    """
    sources = check_keys(keys)
    for name, values in masks.items():
        if not isinstance(values, (list, tuple)) or len(values) != len(sources):
            raise ConfigError(f"{name} needs one value for each of {sources}, not {values!r}.")
    mask_values = {name: tf.constant(values) for name, values in masks.items()}

    def op(data: Features) -> Features:
        parts = _read_parts(data, sources)
        join = _make_join(parts, batch_axis(0, parts[0], sources[0]), sources)
        result = {outkey: join(parts)}
        part_numbers = join([fill_like(part, index) for index, part in enumerate(parts)])
        for name, values in mask_values.items():
            result[name] = _look_up(values, part_numbers)
        return result

    return Map(
        op,
        reads=[*sources],
        writes=[outkey, *masks],
        facts={outkey: _joined_facts(sources)},
        effects=[Describes(outkey, tuple(masks))],
        token_key=outkey,
        batchable=True,
    )


def _joined_facts(keys: list[str]) -> Facts:
    may_be_padded = any(facts_of(key).may_be_padded for key in keys)
    return vocabulary_of(keys[0]).replace(may_be_padded=may_be_padded)


def _look_up(table: tf.Tensor, indices: Tensor) -> Tensor:
    return map_values(lambda values: tf.gather(table, values), indices)


def _read_parts(data: Features, keys: list[str]) -> list[Tensor]:
    parts = [read(data, key) for key in keys]
    kinds = [
        f"{part.dtype.name} of rank {example_rank(part, key)}" for part, key in zip(parts, keys)
    ]
    if len(set(kinds)) > 1:
        found = ", ".join(f"{key!r} is {kind}" for key, kind in zip(keys, kinds))
        raise ConfigError(f"the features must have one dtype and rank, but {found}.")
    return parts


def _make_join(parts: Sequence[Tensor], axis: int, keys: list[str]) -> _Join:
    """Returns a function that concatenates any tensors shaped like `parts`.

    Unlike tf.concat on ragged tensors, it keeps inner axes dense and plans the order only once.
    """
    if axis == 0 or not any(map(is_ragged, parts)):
        return lambda tensors: tf.concat(list(tensors), axis)
    items = [split_rows(part) for part in parts]
    if axis > 1:
        join = _make_join([item.values for item in items], axis - 1, keys)
        same = tf.stack([item.splits for item in items]) == items[0].splits
        message = (
            f"concat: {', '.join(keys)} must have the same size on every axis but the one joined."
        )
        splits = require_all(items[0].splits, same, message)
        return lambda tensors: ragged(join([split_rows(t).values for t in tensors]), splits)

    # The bounds of each part's rows, once all the values lie end to end: [rows + 1, parts].
    bounds = tf.stack([item.splits for item in items], axis=1)
    splits = tf.reduce_sum(bounds, axis=1)
    bounds += tf.cumsum(bounds[-1], exclusive=True)
    order = tf.ragged.range(tf.reshape(bounds[:-1], [-1]), tf.reshape(bounds[1:], [-1])).values

    def join_rows(tensors: Sequence[Tensor]) -> Tensor:
        values = tf.concat([split_rows(tensor).values for tensor in tensors], 0)
        return ragged(tf.gather(values, order), splits)

    return join_rows
