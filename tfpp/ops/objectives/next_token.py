"""A language model's inputs and targets."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.runs import count_up, nonzero
from tfpp.graph.tensors import (
    as_rows,
    flat_values,
    gather_spans,
    is_ragged,
    like,
    map_values,
    with_flat_values,
)
from tfpp.op import (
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
from tfpp.op.facts import OTHERS, is_hidden
from tfpp.op.padding import read_segments
from tfpp.op.token_ops import follow, read_aligned
from tfpp.ops.sequences.shifting import as_input, embeddable, input_pad_id
from tfpp_registry import ConfigError

_MAXTEXT_KEYS = [
    f"{side}{suffix}"
    for side in ("inputs", "targets")
    for suffix in ("", "_segmentation", "_position")
]


@register("next_token")
def next_token(style: str | None = None, *, key: str | None = None, prefix: str = "") -> Map:
    """Replaces n + 1 tokens with `inputs` and `targets` of n, and writes their `loss_mask`.

    [5, 6, 7] gives the inputs [5, 6] and the targets [6, 7]. The mask is 0 on padding, where the
    target lies in another segment, and where a `loss_mask` was 0 at the target. Segment ids,
    positions and other aligned features follow `inputs`, and later ops on `targets` move them all.
    `prefix` starts each name written.

    `style="maxtext"` writes what MaxText's own pipeline does: `inputs` and `targets`, each with a
    `_segmentation` and a `_position`, all as long as the tokens. The targets end with the pad id.
    Their segmentation is 0 on padding and outside a `loss_mask`, but not between two segments.
    """
    check_choice("style", style, (None, "maxtext"))
    if not isinstance(prefix, str):
        raise ConfigError(f"prefix must be a string, not {prefix!r}.")
    row = _Row(key or default_key(), prefix)
    return _maxtext(row, prefix) if style else _shifted(row, prefix)


class _Row:
    """The tokens, and the features that have an item for each."""

    def __init__(self, key: str, prefix: str) -> None:
        self.key, self.facts = key, facts_of(key)
        self.loss = self.facts.loss or f"{prefix}loss_mask"
        packed_as = self.facts.segments or ""
        own = packed_as.removesuffix("segment_ids") if packed_as.endswith("segment_ids") else prefix
        self.segments, self.positions = f"{own}segment_ids", f"{own}positions"
        described = (getattr(event.effect, "others", ()) for event in self.facts.history)
        packed = (
            name
            for name, facts in all_facts().items()
            if facts.is_packed and facts.segments == self.facts.segments
        )
        names = [*self.facts.aligned, *(name for others in described for name in others), *packed]
        names += [packed_as] if packed_as and not is_hidden(packed_as) else []
        self.beside = [
            name for name in dict.fromkeys(names) if name not in (key, self.loss, OTHERS)
        ]
        self.padding = Padding(self.facts)
        self.reads = [key, self.loss, self.segments, self.positions, self.facts.segments]

    def segment_ids(self, data: Features, tokens: Tensor) -> Tensor:
        """Returns 0 on padding, and on tokens the number of their example."""
        known = read_segments(data, self.facts, tokens)
        if self.segments in data and self.segments != self.facts.segments:
            # These rows were packed elsewhere, and perhaps padded here.
            ids = self.read_beside(data, self.segments, tokens)
            is_padding = False if known is None else flat_values(known) == 0
            return map_values(
                lambda values: tf.where(is_padding, tf.zeros_like(values), values), ids
            )
        if known is None:
            return map_values(lambda x: tf.cast(x, tf.int32), self.padding.is_token(data, tokens))
        return known

    def read_beside(self, data: Features, name: str, tokens: Tensor) -> Tensor:
        fix = (
            f"next_token needs that: drop it, or put align({self.key!r}, {name}=0) before the ops "
            "that change their length."
        )
        return read_aligned(data, name, tokens, self.key, fix)


def _shifted(row: _Row, prefix: str) -> Map:
    inputs, targets, loss = (f"{prefix}{name}" for name in ("inputs", "targets", "loss_mask"))
    following = [row.segments, row.positions, *row.beside]
    following = [name for name in following if name not in (inputs, targets, loss)]
    facts = row.facts
    segments = {name: hidden_key("segments") for name in (inputs, targets) if facts.segments}

    def shift(data: Features) -> Features:
        tokens = read_tokens(data, row.key)
        ids = row.segment_ids(data, tokens)
        before, after = _without_last(ids), _without_first(ids)
        mask = flat_values(_continues(ids))
        if row.loss in data:
            weights = flat_values(_without_first(row.read_beside(data, row.loss, tokens)))
            mask = tf.where(mask != 0, weights, tf.zeros_like(weights))
        result = {inputs: embeddable(_without_last(tokens), facts), targets: _without_first(tokens)}
        result[loss] = with_flat_values(result[targets], mask)
        for name in (name for name in following if name in data and is_needed(name)):
            feature = row.read_beside(data, name, tokens)
            filler = "" if feature.dtype == tf.string else 0
            result[name] = follow(feature, filler, tokens, lambda items, _: _without_last(items))
        result.update({k: v for k, v in zip(segments.values(), (before, after)) if is_needed(k)})
        return result

    kept = facts.vocabulary().replace(is_packed=facts.is_packed, may_be_padded=facts.may_be_padded)
    beside = {name: _as_follower(facts_of(name)) for name in following}
    return Map(
        shift,
        reads=row.reads,
        writes=[inputs, targets, loss],
        carries={**{name: name for name in following}, **dict.fromkeys(segments.values())},
        drops={row.key, row.loss} - {inputs, targets, loss},
        facts={
            **beside,
            inputs: as_input(kept).replace(
                segments=segments.get(inputs), filler=input_pad_id(facts)
            ),
            targets: kept.replace(
                segments=segments.get(targets), aligned=(inputs, loss, *beside), loss=loss
            ),
            loss: Facts(filler=0),
        },
        batchable=True,
        token_key=targets,
    )


def _as_follower(facts: Facts) -> Facts:
    filler = facts.roles.get("pad", 0) if facts.filler is None else facts.filler
    return facts.vocabulary().replace(filler=filler)


def _maxtext(row: _Row, prefix: str) -> Map:
    names = [prefix + name for name in _MAXTEXT_KEYS]
    pad_id = input_pad_id(row.facts)

    def shift(data: Features) -> Features:
        tokens = read_tokens(data, row.key)
        ids = row.segment_ids(data, tokens)
        tokens = embeddable(tokens, row.facts)
        if row.positions in data:
            positions = row.read_beside(data, row.positions, tokens)
        else:
            positions = _positions(ids)
        targets, target_ids = tokens, ids
        if row.loss in data:
            counts = tf.cast(flat_values(row.read_beside(data, row.loss, tokens)), tf.bool)
            counts = tf.reshape(counts, tf.shape(flat_values(tokens)))
            targets = with_flat_values(tokens, tf.where(counts, flat_values(tokens), pad_id))
            target_ids = with_flat_values(ids, tf.where(counts, flat_values(ids), 0))
        moved = [_shift_left(targets, pad_id), _shift_left(target_ids, 0)]
        return dict(zip(names, [tokens, ids, positions, *moved, positions]))

    kept = as_input(row.facts).vocabulary().replace(is_packed=row.facts.is_packed)
    return Map(
        shift,
        reads=row.reads,
        writes=names,
        drops={row.key, row.loss, row.segments, row.positions} - set(names),
        facts={
            names[0]: kept.replace(segments=names[1]),
            names[3]: kept.replace(segments=names[1], loss=names[4]),
        },
        batchable=True,
        token_key=names[3],
    )


def _without_last(tensor: Tensor) -> Tensor:
    return _shortened(tensor, first=0)


def _without_first(tensor: Tensor) -> Tensor:
    return _shortened(tensor, first=1)


@kernel.twin(kernel.next_token_mask, segments=kernel.is_dense(2))
def _continues(segments: Tensor) -> Tensor:
    """For each token but a row's last, 1 if the next one is in the same segment, and else 0."""
    before, after = _without_last(segments), flat_values(_without_first(segments))
    return map_values(lambda ids: tf.cast((ids == after) & (after != 0), tf.int32), before)


@kernel.twin(kernel.shortened, tensor=kernel.is_dense(2))
def _shortened(tensor: Tensor, first: int) -> Tensor:
    """Takes one item off each sequence. Slicing a ragged tensor would take dozens of ops."""
    matrix, restore = as_rows(tensor)
    if not is_ragged(matrix):
        return restore(matrix[:, 1:] if first else matrix[:, :-1])
    starts, ends = matrix.row_splits[:-1], matrix.row_splits[1:]
    return restore(
        gather_spans(matrix.values, starts + first, tf.maximum(starts, ends - 1) + first)
    )


def _shift_left(tensor: Tensor, value: int) -> Tensor:
    return _without_first(rows.add(tensor, value, begin=False))


def _positions(segments: Tensor) -> Tensor:
    """Counts from the start of each segment, with 0 on padding."""
    values, splits = rows.end_to_end(segments)
    starts = tf.sort(tf.concat([splits, nonzero(values[1:] != values[:-1]) + 1], 0))
    return like(segments, tf.where(values == 0, 0, count_up(0, starts[1:] - starts[:-1])))
