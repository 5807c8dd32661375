"""Makes a decoder's inputs from its targets."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.tensors import flat_values, map_values, scalar, with_flat_values
from tfpp.op import (
    Facts,
    Features,
    Filler,
    Map,
    Tensor,
    all_facts,
    facts_of,
    is_needed,
    read,
    read_tokens,
    register,
    token_keys,
)
from tfpp.op.padding import read_segments
from tfpp.op.token_ops import follow, read_aligned
from tfpp_registry import ConfigError


@register("shift_right")
def shift_right(
    token: int | str | None = None,
    *,
    segment_key: str | None = None,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Puts `token` first and drops the last token: `shift_right(0)` turns [5, 6] into [0, 5].

    The default is the model's `decoder_start_token_id`, else its BOS token, else its pad token;
    with no tokenizer it is 0. Padding of -100 becomes the pad token. In rows that `pack` made, each
    segment is shifted on its own, so that no example sees the end of another. For rows packed
    elsewhere, `segment_key` names their segment ids.
    """
    keys = token_keys(key, inkey, outkey, model)
    facts, tokenizer = keys.own, keys.own.tokenizer
    if token is None and tokenizer is not None:
        token = tokenizer.description.decoder_start_id
        if token is None:
            token = facts.special_id("bos" if "bos" in facts.model_roles else "pad", "token=")
    filler = Filler(0 if token is None else token, keys.source, facts)
    if segment_key is not None:
        facts = facts.replace(segments=segment_key, is_packed=True)
    # What an undeclared op wrote after `pack` may or may not be laid out as the rows are.
    is_surely_packed = segment_key is not None or keys.source in all_facts()
    aligned = facts.aligned if keys.source == keys.target else ()
    fillers = {name: facts_of(name).filler for name in aligned}

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        segments = read_segments(data, facts, tokens) if facts.is_packed else None
        if segments is None and facts.is_packed and is_surely_packed:
            if segment_key is not None:
                read(data, segment_key)
            raise ConfigError(
                f"{keys.source!r} has another shape than its segment ids; "
                "put shift_right before the ops that change its length."
            )

        def move(sequences: Tensor, value: Any) -> Tensor:
            return _shifted(sequences, value, segments)

        shifted = embeddable(move(tokens, filler.like(tokens)), facts)
        present = (name for name in aligned if name in data and is_needed(name))
        followers = {
            name: follow(read_aligned(data, name, tokens, keys.source), fillers[name], tokens, move)
            for name in present
        }
        return {keys.target: shifted, **followers}

    after = as_input(keys.facts).with_id("added", filler.token_id).replace(masked=None)
    # Outside packed rows, the last token moves into the padding.
    after = after if facts.is_packed else after.replace(segments=None)
    return Map(
        op,
        reads=[keys.source, facts.segments if facts.is_packed else None],
        writes=[keys.target],
        facts=keys.written(after),
        carries={name: name for name in aligned},
        batchable=True,
    )


def input_pad_id(facts: Facts) -> int:
    pad_id = facts.roles.get("pad", 0)
    return facts.model_roles.get("pad", 0) if pad_id < 0 else pad_id


def as_input(facts: Facts) -> Facts:
    """The facts of tokens that `embeddable` has returned."""
    return facts.with_id("pad", input_pad_id(facts)) if facts.roles.get("pad", 0) < 0 else facts


def embeddable(tokens: Tensor, facts: Facts) -> Tensor:
    """Replaces padding such as -100, which is for labels, in what will be a model's input."""
    ignored = facts.roles.get("pad", 0)
    if ignored >= 0 or tokens.dtype == tf.string:
        return tokens
    pad = scalar(input_pad_id(facts), tokens.dtype)
    return map_values(lambda ids: tf.where(ids == ignored, pad, ids), tokens)


def _shifted_in_kernel(sequences: tf.Tensor, start: int, segments: tf.Tensor) -> tf.Tensor:
    shifted = kernel.ops().tfpp_shift_segments(sequences, segments, start=start)
    shifted.set_shape(sequences.shape)
    return shifted


@kernel.twin(
    _shifted_in_kernel,
    sequences=kernel.is_dense(2),
    start=kernel.is_number,
    segments=kernel.is_dense(2),
)
def _shifted(sequences: Tensor, start: Any, segments: Tensor | None) -> Tensor:
    shifted = rows.shift_right(sequences, start)
    if segments is None:
        return shifted
    ids, before = flat_values(segments), flat_values(rows.shift_right(segments, 0))
    values = tf.where(ids == before, flat_values(shifted), scalar(start, sequences.dtype))
    return with_flat_values(shifted, tf.where(ids == 0, flat_values(sequences), values))
