"""Ops on nested feature dicts, and on features that may be missing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.tensors import gather_spans, is_ragged
from tfpp.op import (
    Features,
    Map,
    Tensor,
    check_keys,
    each_example,
    example_rank,
    for_every_example,
    is_batched,
    read,
    register,
    vocabulary_of,
)
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


@register("flatten")
def flatten(keys: Sequence[str] | None = None) -> Map:
    """Flattens nested features, or only those in `keys`, joining their names with "/".

    {"captions": {"text": ...}} gives {"captions/text": ...}.
    """
    chosen = check_keys(keys) if keys else None

    def op(data: Features) -> Features:
        result: Features = {}
        for key, value in data.items():
            result.update(_leaves(key, value) if chosen is None or key in chosen else {key: value})
        return result

    return Map(op, writes=None, batchable=True)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Mapping, list, tuple)):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}/{key}", child)
    elif value is not None:
        yield name, value


@register("tuplify")
def tuplify(inkeys: Sequence[str], outkey: str) -> Map:
    """Writes a tuple of several features, as NaFlex models take their patches.

    A name such as "image/patches" is found whether or not `flatten` came first.
    """
    names = check_keys(inkeys)

    def find(data: Features, name: str) -> Any:
        if name in data:
            return data[name]
        leaves = {path: leaf for key, value in data.items() for path, leaf in _leaves(key, value)}
        if name not in leaves:
            raise missing_key(name, leaves)
        return leaves[name]

    def op(data: Features) -> Features:
        return {outkey: tuple(find(data, name) for name in names)}

    parents = [name.partition("/")[0] for name in names]
    return Map(op, reads=[*names, *parents], writes=check_keys(outkey), batchable=True)


@register("coco_captions")
def coco_captions(outkey: str = "captions") -> Map:
    """Takes the texts out of COCO's nested feature: `captions["text"]` goes to `outkey`."""

    def op(data: Features) -> Features:
        if "captions" not in data:
            raise missing_key("captions", data)
        if not isinstance(data["captions"], Mapping) or "text" not in data["captions"]:
            raise ConfigError("'captions' must be a dict with the key 'text', as COCO's is.")
        return {outkey: data["captions"]["text"]}

    return Map(op, reads=["captions"], writes=[outkey], batchable=True)


@register("setdefault")
def setdefault(key: str, value: Any) -> Map:
    """Sets a feature that is missing, or fills one that has no entries.

    `setdefault("texts", "none")` turns [] into ["none"], and a missing feature into "none".
    """
    check_keys([key])
    default = tf.constant(value)

    def stand_in(like: Tensor, sizes: Sequence[int | None]) -> tf.Tensor:
        try:
            typed = tf.constant(value, like.dtype)
        except TypeError:
            raise ConfigError(
                f"{key!r} holds {like.dtype.name} values, so {value!r} cannot be its default."
            ) from None
        return tf.broadcast_to(typed, [size or 1 for size in sizes])

    def fill_example(example: tf.Tensor) -> tf.Tensor:
        filler = stand_in(example, example.shape)
        return tf.cond(tf.size(example) > 0, lambda: example, lambda: filler)

    def fill_lists(lists: tf.RaggedTensor) -> Tensor:
        values = tf.concat([lists.values, stand_in(lists, [1, *lists.shape[2:]])], 0)
        is_empty, total = lists.row_lengths() == 0, lists.row_splits[-1]
        starts = tf.where(is_empty, total, lists.row_starts())
        return gather_spans(values, starts, tf.where(is_empty, total + 1, lists.row_limits()))

    def op(data: Features) -> Features:
        if key not in data:
            return {key: for_every_example(default)}
        feature, batched = read(data, key), is_batched()
        sizes = list(feature.shape)[int(batched) :] if example_rank(feature, key) else []
        if all(sizes):
            filled = feature
        elif None not in sizes:
            filled = for_every_example(stand_in(feature, sizes))
        elif batched and is_ragged(feature) and feature.ragged_rank == 1 and all(sizes[1:]):
            filled = fill_lists(feature)
        elif is_ragged(feature) and not batched:
            raise ConfigError(f"{key!r} is ragged, which has no default shape; `pad` it first.")
        else:
            filled = each_example(fill_example, feature)
        return {key: filled}

    return Map(op, reads=[key], writes=[key], facts={key: vocabulary_of(key)}, batchable=True)
