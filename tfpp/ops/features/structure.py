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
    """Turns nested features into top-level ones, so that other ops can name them.

    The names of the levels are joined with "/".

    Example:

        flatten
        in:  {"answers": {"text": ["Paris"], "start": [7]}}
        out: {"answers/text": ["Paris"], "answers/start": [7]}

    Args:
        keys: The features to flatten. By default all are flattened.
    """
    chosen = check_keys(keys) if keys else None

    def op(data: Features) -> Features:
        result: Features = {}
        for key, value in data.items():
            if chosen is None or key in chosen:
                result.update(_walk_leaves(key, value))
            else:
                result[key] = value
        return result

    return Map(op, writes=None, batchable=True)


def _walk_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Mapping, list, tuple)):
        children = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, child in children:
            yield from _walk_leaves(f"{name}/{key}", child)
    elif value is not None:
        yield name, value


@register("tuplify")
def tuplify(inkeys: Sequence[str], outkey: str) -> Map:
    """Puts several features into one tuple, as NaFlex models take their patches.

    Example:

        tuplify(["image/yidx", "image/xidx"], "places")
        in:  {"image": {"yidx": [0, 0], "xidx": [0, 1]}}
        out: {"places": ([0, 0], [0, 1])}

    Args:
        inkeys: The features, in order. A nested one is named with "/", with or without `flatten`.
    """
    names = check_keys(inkeys)

    def find(data: Features, name: str) -> Any:
        if name in data:
            return data[name]
        leaves: Features = {}
        for key, value in data.items():
            leaves.update(_walk_leaves(key, value))
        if name not in leaves:
            raise missing_key(name, leaves)
        return leaves[name]

    def op(data: Features) -> Features:
        return {outkey: tuple(find(data, name) for name in names)}

    parents = [name.partition("/")[0] for name in names]
    return Map(op, reads=[*names, *parents], writes=check_keys(outkey), batchable=True)


@register("coco_captions")
def coco_captions(outkey: str = "captions") -> Map:
    """Takes the list of texts out of the nested `captions` feature of the COCO dataset.

    Example:

        coco_captions
        in:  {"captions": {"id": [1, 2], "text": ["a cat", "a pet"]}}
        out: {"captions": ["a cat", "a pet"]}
    """

    def op(data: Features) -> Features:
        if "captions" not in data:
            raise missing_key("captions", data)
        if not isinstance(data["captions"], Mapping) or "text" not in data["captions"]:
            raise ConfigError("'captions' must be a dict with the key 'text', as COCO's is.")
        return {outkey: data["captions"]["text"]}

    return Map(op, reads=["captions"], writes=[outkey], batchable=True)


@register("setdefault")
def setdefault(key: str, value: Any) -> Map:
    """Gives a default value to a feature that is missing or is an empty list.

    A missing feature becomes `value` itself, and an empty list becomes a list of one `value`. An
    empty string is left as it is.

    Example:

        setdefault("captions", "none")
        in:  {"captions": []}
        out: {"captions": ["none"]}

    Args:
        value: The default, of the same dtype as the feature.
    """
    check_keys([key])
    default = tf.constant(value)

    def make_default(like: Tensor, sizes: Sequence[int | None]) -> tf.Tensor:
        try:
            typed = tf.constant(value, like.dtype)
        except TypeError:
            raise ConfigError(
                f"{key!r} holds {like.dtype.name} values, so {value!r} cannot be its default."
            ) from None
        return tf.broadcast_to(typed, [size or 1 for size in sizes])

    def fill_example(example: tf.Tensor) -> tf.Tensor:
        filler = make_default(example, example.shape)
        return tf.cond(tf.size(example) > 0, lambda: example, lambda: filler)

    def fill_lists(lists: tf.RaggedTensor) -> Tensor:
        # The default is appended to all the entries, and each empty list is pointed at it.
        values = tf.concat([lists.values, make_default(lists, [1, *lists.shape[2:]])], 0)
        is_empty, total = lists.row_lengths() == 0, lists.row_splits[-1]
        starts = tf.where(is_empty, total, lists.row_starts())
        return gather_spans(values, starts, tf.where(is_empty, total + 1, lists.row_limits()))

    def op(data: Features) -> Features:
        if key not in data:
            return {key: for_every_example(default)}
        feature, batched = read(data, key), is_batched()
        sizes = list(feature.shape)[int(batched) :] if example_rank(feature, key) else []
        if all(sizes):  # The static shape shows that it is never empty.
            filled = feature
        elif None not in sizes:  # It is always empty.
            filled = for_every_example(make_default(feature, sizes))
        elif batched and is_ragged(feature) and feature.ragged_rank == 1 and all(sizes[1:]):
            filled = fill_lists(feature)
        elif is_ragged(feature) and not batched:
            raise ConfigError(f"{key!r} is ragged, which has no default shape; `pad` it first.")
        else:
            filled = each_example(fill_example, feature)
        return {key: filled}

    return Map(op, reads=[key], writes=[key], facts={key: vocabulary_of(key)}, batchable=True)
