"""The op that makes a causal language model's inputs and targets."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.ranges import count_up, nonzero
from tfpp.graph.tensors import (
    as_rows,
    flat_values,
    gather_spans,
    is_ragged,
    map_values,
    reshape_like,
    with_flat_values,
)
from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    Padding,
    Tensor,
    all_facts,
    check_choice,
    default_key,
    facts_of,
    hidden_key,
    is_needed,
    read_tokens,
    register,
)
from tfpp.op.aligned import move_aligned, read_aligned
from tfpp.op.facts import OTHERS, is_hidden
from tfpp.op.padding import read_segments
from tfpp.ops.sequences.shifting import input_facts, input_pad_id, replace_negative_padding
from tfpp_registry import ConfigError


@register("next_token")
def next_token(style: str | None = None, *, key: str | None = None, prefix: str = "") -> Map:
    """Makes the `inputs`, `targets` and `loss_mask` of a causal language model from its tokens.

    The inputs are all tokens but the last, and the targets all but the first. So pack or pad to one
    more than the model's length. The mask is 0 on padding, where the target belongs to the next
    example of a packed row, and where an earlier `loss_mask`, such as `chat`'s, is 0 at the target.

    The tokens themselves are removed. Segment ids, positions and other aligned features are cut as
    `inputs` is. Later token ops work on `targets`, and move all of these with it.

    Example:

        next_token
        in:  {"labels": [5, 6, 7, 8], "segment_ids": [1, 1, 2, 2]}
        out: {"inputs": [5, 6, 7], "targets": [6, 7, 8], "loss_mask": [1, 0, 1],
              "segment_ids": [1, 1, 2]}

    Args:
        style: "maxtext" writes what MaxText's own pipeline does: `inputs` and `targets`, each with
            a `_segmentation` and a `_position`, all as long as the tokens. The targets end with
            the pad id. Their segmentation is 0 on padding and outside a `loss_mask`, but not
            between two examples.
        prefix: Goes before the name of every feature that is written.
    """
    check_choice("style", style, (None, "maxtext"))
    if not isinstance(prefix, str):
        raise ConfigError(f"prefix must be a string, not {prefix!r}.")
    source = _TokenFeatures(key or default_key(), prefix)
    return _maxtext_op(source, prefix) if style else _default_op(source, prefix)


class _TokenFeatures:
    """The keys of the op's input: the tokens, and the features with an item for each token."""

    def __init__(self, key: str, prefix: str) -> None:
        self.key, self.facts = key, facts_of(key)
        self.loss = self.facts.loss or f"{prefix}loss_mask"
        # `pack` with a dict of lengths starts these names with the key's.
        if (self.facts.segments or "").endswith("segment_ids"):
            prefix = str(self.facts.segments).removesuffix("segment_ids")
        self.segments, self.positions = f"{prefix}segment_ids", f"{prefix}positions"
        names = dict.fromkeys(_per_token_keys(self.facts))
        self.per_token = [name for name in names if name not in (key, self.loss, OTHERS)]
        self.padding = Padding(self.facts)
        self.reads = [key, self.loss, self.segments, self.positions, self.facts.segments]

    def segment_ids(self, data: Features, tokens: Tensor) -> Tensor:
        """Returns 0 on padding, and on tokens the number of their example."""
        known = read_segments(data, self.facts, tokens)
        if self.segments in data and self.segments != self.facts.segments:
            # These rows were packed elsewhere, and perhaps padded here.
            ids = self.read_per_token(data, self.segments, tokens)
            is_padding = False if known is None else flat_values(known) == 0
            return map_values(
                lambda values: tf.where(is_padding, tf.zeros_like(values), values), ids
            )
        if known is None:
            return map_values(lambda x: tf.cast(x, tf.int32), self.padding.is_token(data, tokens))
        return known

    def read_per_token(self, data: Features, name: str, tokens: Tensor) -> Tensor:
        fix = (
            f"next_token needs that: drop it, or put align({self.key!r}, {name}=0) before the ops "
            "that change their length."
        )
        return read_aligned(data, name, tokens, self.key, fix)


def _per_token_keys(facts: Facts) -> list[str]:
    """Returns the features that are known to have an item for each of the tokens of `facts`."""
    names = list(facts.aligned)
    for event in facts.history:
        if isinstance(event.effect, Describes):
            names += event.effect.others
    for name, other in all_facts().items():
        if other.is_packed and other.segments == facts.segments:
            names.append(name)
    if facts.segments and not is_hidden(facts.segments):
        names.append(facts.segments)
    return names


def _default_op(source: _TokenFeatures, prefix: str) -> Map:
    inputs, targets, loss = (f"{prefix}{name}" for name in ("inputs", "targets", "loss_mask"))
    moved = [source.segments, source.positions, *source.per_token]
    moved = [name for name in moved if name not in (inputs, targets, loss)]
    facts = source.facts
    # The padding lies at other places in the inputs than in the targets.
    segments = {name: hidden_key("segments") for name in (inputs, targets) if facts.segments}

    def shift(data: Features) -> Features:
        tokens = read_tokens(data, source.key)
        ids = source.segment_ids(data, tokens)
        mask = flat_values(_next_is_same_segment(ids))
        if source.loss in data:
            weights = flat_values(_without_first(source.read_per_token(data, source.loss, tokens)))
            mask = tf.where(mask != 0, weights, tf.zeros_like(weights))
        result = {
            inputs: replace_negative_padding(_without_last(tokens), facts),
            targets: _without_first(tokens),
        }
        result[loss] = with_flat_values(result[targets], mask)
        for name in moved:
            if name in data and is_needed(name):
                feature = source.read_per_token(data, name, tokens)
                filler = "" if feature.dtype == tf.string else 0
                result[name] = move_aligned(
                    feature, filler, tokens, lambda items, _: _without_last(items)
                )
        for name, shorten in zip(segments.values(), (_without_last, _without_first)):
            if is_needed(name):
                result[name] = shorten(ids)
        return result

    kept = facts.vocabulary().replace(is_packed=facts.is_packed, may_be_padded=facts.may_be_padded)
    moved_facts = {name: _aligned_facts(facts_of(name)) for name in moved}
    return Map(
        shift,
        reads=source.reads,
        writes=[inputs, targets, loss],
        carries={**{name: name for name in moved}, **dict.fromkeys(segments.values())},
        drops=[key for key in (source.key, source.loss) if key not in (inputs, targets, loss)],
        facts={
            **moved_facts,
            inputs: input_facts(kept).replace(
                segments=segments.get(inputs), filler=input_pad_id(facts)
            ),
            targets: kept.replace(
                segments=segments.get(targets), aligned=(inputs, loss, *moved_facts), loss=loss
            ),
            loss: Facts(filler=0),
        },
        batchable=True,
        token_key=targets,
    )


def _aligned_facts(facts: Facts) -> Facts:
    filler = facts.roles.get("pad", 0) if facts.filler is None else facts.filler
    return facts.vocabulary().replace(filler=filler)


def _maxtext_op(source: _TokenFeatures, prefix: str) -> Map:
    inputs, targets = f"{prefix}inputs", f"{prefix}targets"
    names = [
        side + suffix for side in (inputs, targets) for suffix in ("", "_segmentation", "_position")
    ]
    pad_id = input_pad_id(source.facts)

    def shift(data: Features) -> Features:
        tokens = read_tokens(data, source.key)
        ids = source.segment_ids(data, tokens)
        tokens = replace_negative_padding(tokens, source.facts)
        if source.positions in data:
            positions = source.read_per_token(data, source.positions, tokens)
        else:
            positions = _count_positions(ids)
        counted_tokens, counted_ids = tokens, ids
        if source.loss in data:
            counts = tf.cast(flat_values(source.read_per_token(data, source.loss, tokens)), tf.bool)
            counts = tf.reshape(counts, tf.shape(flat_values(tokens)))
            counted_tokens = map_values(lambda values: tf.where(counts, values, pad_id), tokens)
            counted_ids = map_values(lambda values: tf.where(counts, values, 0), ids)
        return {
            inputs: tokens,
            f"{inputs}_segmentation": ids,
            f"{inputs}_position": positions,
            targets: _shift_left(counted_tokens, pad_id),
            f"{targets}_segmentation": _shift_left(counted_ids, 0),
            f"{targets}_position": positions,
        }

    replaced = (source.key, source.loss, source.segments, source.positions)
    kept = input_facts(source.facts).vocabulary().replace(is_packed=source.facts.is_packed)
    return Map(
        shift,
        reads=source.reads,
        writes=names,
        drops=[key for key in replaced if key not in names],
        facts={
            inputs: kept.replace(segments=f"{inputs}_segmentation"),
            targets: kept.replace(
                segments=f"{inputs}_segmentation", loss=f"{targets}_segmentation"
            ),
        },
        batchable=True,
        token_key=targets,
    )


def _without_last(tensor: Tensor) -> Tensor:
    return _drop_one(tensor, first=0)


def _without_first(tensor: Tensor) -> Tensor:
    return _drop_one(tensor, first=1)


@kernel.fast_path(kernel.next_token_mask, segments=kernel.is_dense(2))
def _next_is_same_segment(segments: Tensor) -> Tensor:
    """For each token but a row's last, 1 if the next one is in the same segment, and else 0."""
    before, after = _without_last(segments), flat_values(_without_first(segments))
    return map_values(lambda ids: tf.cast((ids == after) & (after != 0), tf.int32), before)


@kernel.fast_path(kernel.drop_column, tensor=kernel.is_dense(2))
def _drop_one(tensor: Tensor, first: int) -> Tensor:
    """Drops the first item of each sequence, or with `first` of 0 the last.

    Slicing a ragged tensor would take dozens of ops.
    """
    matrix, restore = as_rows(tensor)
    if not is_ragged(matrix):
        return restore(matrix[:, 1:] if first else matrix[:, :-1])
    starts, ends = matrix.row_splits[:-1], matrix.row_splits[1:]
    return restore(
        gather_spans(matrix.values, starts + first, tf.maximum(starts, ends - 1) + first)
    )


def _shift_left(tensor: Tensor, value: int) -> Tensor:
    return _without_first(rows.add(tensor, value, begin=False))


def _count_positions(segments: Tensor) -> Tensor:
    """Counts from the start of each segment, with 0 on padding."""
    values, splits = rows.flatten_sequences(segments)
    starts = tf.sort(tf.concat([splits, nonzero(values[1:] != values[:-1]) + 1], 0))
    return reshape_like(segments, tf.where(values == 0, 0, count_up(0, starts[1:] - starts[:-1])))
