"""Moves aligned features along with their tokens, when an op truncates, extends or pads those.

An aligned feature has one item for each token, as a loss mask does. The op `align` declares it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require_all
from tfpp.graph.tensors import (
    Features,
    Tensor,
    as_rows,
    fill_like,
    flat_values,
    is_ragged,
    map_values,
    reshape_like,
    scalar,
)
from tfpp.op import building
from tfpp.op.context import is_needed
from tfpp.op.effects import Effect, Pads
from tfpp.op.facts import Facts
from tfpp.op.image_cuts import drop_cut_images
from tfpp.op.kinds import Map
from tfpp.op.padding import Padding, read_segments
from tfpp.op.reading import read, read_tokens
from tfpp.op.token_arguments import TokenKeys
from tfpp_registry import ConfigError

# Rearranges the sequences along a tensor's last axis, and puts the given value in new positions.
Move = Callable[[Tensor, Any], Tensor]


def moving(
    keys: TokenKeys,
    move: Move,
    write: Callable[[Features, Tensor], Features],
    effects: Sequence[Effect],
    facts: Facts | None = None,
    reader: Callable[[Features, str], Tensor] = read_tokens,
    **declarations: Any,
) -> Map:
    """Makes an op that moves tokens, and moves their aligned features and segments in the same way.

    Args:
        keys: The op's keys, from `token_keys`.
        move: Takes a tensor of sequences and a value for new positions, and returns the sequences
            rearranged. It is called on each aligned feature, and on the segments.
        write: Takes the op's input and the tokens, and returns the features that the op writes.
        effects: What `move` does, such as `[Cuts(keys.target, 8)]`.
        facts: The facts of the result, if they differ from `keys.facts`.
        reader: Fetches the tokens from the op's input.
        **declarations: More arguments of `Map`. Without `batchable=True`, `move` and `write` get
            one example at a time.

    Returns:
        The op, for a factory to return.

    >>> def reverse():
    ...     keys = tfpp.op.token_keys()
    ...     move = lambda items, filler=None: items[::-1]
    ...     return tfpp.op.moving(keys, move, lambda data, ids: {keys.target: move(ids)}, [])
    >>> with tfpp.temporary_ops(reverse=reverse):
    ...     preprocess = tfpp.get_preprocess_fn("align('labels', weights=0)|reverse")
    >>> preprocess({"labels": [5, 6], "weights": [0, 1]})["weights"].numpy().tolist()
    [1, 0]
    """
    facts = facts or keys.facts
    pads = any(isinstance(effect, Pads) for effect in effects)
    aligned = facts.aligned if keys.source == keys.target else ()
    aligned_facts = {key: building.facts_of(key) for key in aligned}
    segments = building.hidden_key("segments") if pads or facts.segments else None
    # If an earlier op padded and its segments have been lost since, the pad id must tell.
    old_padding = Padding(keys.facts) if "pad" in dict(keys.facts.ids) else None

    def read_old_segments(data: Features, tokens: Tensor) -> Tensor | None:
        if facts.segments:
            return read_segments(data, facts, tokens)
        return (
            tf.cast(old_padding.is_token(data, tokens), tf.int32)
            if old_padding
            else fill_like(tokens, 1)
        )

    def run(data: Features) -> Features:
        tokens = reader(data, keys.source)
        result = write(data, tokens)
        for key in aligned:
            if key in data and is_needed(key):
                feature = read_aligned(data, key, tokens, keys.source)
                result[key] = move_aligned(feature, aligned_facts[key].filler, tokens, move)
        if is_needed(segments) and (before := read_old_segments(data, tokens)) is not None:
            result[str(segments)] = move(before, int(not pads))
        return result

    after = facts.replace(segments=segments, may_be_padded=pads or facts.may_be_padded, masked=None)
    if facts.loss not in aligned:
        after = after.replace(loss=None)
    carries: dict[str, str | None] = {key: key for key in aligned}
    if segments:
        carries[segments] = facts.segments
    layout = {"segments": segments, "may_be_padded": after.may_be_padded}
    moved_facts = {key: known.replace(**layout) for key, known in aligned_facts.items()}
    op = Map(
        run,
        reads=[keys.source, *declarations.pop("reads", ())],
        writes=[keys.target, *declarations.pop("writes", ())],
        facts={**moved_facts, **keys.written(after)},
        effects=effects,
        carries=carries,
        **declarations,
    )
    return drop_cut_images(op, keys.source, keys.facts)


def move_aligned(feature: Tensor, filler: Any, tokens: Tensor, move: Move) -> Tensor:
    """Moves an aligned feature as the tokens move. Its items may be tensors, as offsets are."""
    if isinstance(filler, str) != (feature.dtype == tf.string):
        raise ConfigError(
            f"an aligned feature holds {feature.dtype.name} values, so {filler!r} cannot fill it. "
            "Give it another filler with align, after any op that converts it."
        )
    if feature.shape.rank == tokens.shape.rank:
        return move(feature, filler)
    # `move` takes only scalar items, so it moves their indices. Index 0 stands for the filler.
    items = flat_values(feature)
    inner = items.shape[tokens.shape.rank - feature.shape.rank :].as_list()
    items = tf.reshape(items, [-1, *inner])
    pool = tf.concat([tf.fill([1, *inner], scalar(filler, items.dtype)), items], 0)
    indices = move(reshape_like(tokens, tf.range(1, tf.shape(pool)[0])), 0)
    return map_values(lambda values: tf.gather(pool, values), indices)


def read_aligned(data: Features, name: str, tokens: Tensor, key: str, fix: str = "") -> Tensor:
    """Returns a feature, or fails unless it has an item for each of the tokens of `key`."""
    feature = read(data, name)
    fix = fix or "An op after align changed the length of only one of them."
    message = f"{name!r} is not as long as {key!r} in every example. {fix}"
    if feature.shape.rank < tokens.shape.rank:
        raise ConfigError(message)
    if is_ragged(feature) and is_ragged(tokens):
        if tokens.shape.rank == 2 and feature.row_splits is tokens.row_splits:
            return feature
    else:
        widths = {feature.shape[tokens.shape.rank - 1], tokens.shape[-1]}
        if None not in widths:
            if len(widths) > 1:
                raise ConfigError(message)
            return feature
    # The lengths are known only when the graph runs.
    first_values = feature
    for _ in range(feature.shape.rank - tokens.shape.rank):
        if is_ragged(first_values) and first_values.flat_values.shape.rank == 1:
            raise ConfigError("the items of an aligned feature must have a fixed shape.")
        first_values = map_values(lambda values: values[..., 0], first_values)
    lengths = rows.lengths(as_rows(first_values)[0])
    token_lengths = rows.lengths(as_rows(tokens)[0])
    same = tf.raw_ops.Equal(x=lengths, y=token_lengths, incompatible_shape_error=False)
    return require_all(feature, same, message)
