"""The op that makes a decoder's inputs from its targets.

Targets are often padded with a negative id such as -100, which the loss ignores but a model cannot
embed. The helpers here, which `next_token` shares, replace that id in the inputs.
"""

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
from tfpp.op.aligned import move_aligned, read_aligned
from tfpp.op.padding import read_segments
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
    """Shifts tokens one place to the right, to make a decoder's inputs from its targets.

    A start token is put first, and the last token is dropped. Padding of -100 becomes the pad
    token, which a model can embed. In rows that `pack` made, each segment is shifted on its own, so
    that no example sees the end of another.

    Example:

        shift_right(0, outkey="decoder_inputs")
        in:  {"labels": [5, 6, 7]}
        out: {"decoder_inputs": [0, 5, 6]}

    Args:
        token: The start token, as an id or a string. By default it is the first that the model has
            of `decoder_start_token_id`, a BOS token and a pad token. With no tokenizer it is 0.
        segment_key: The feature with the segment ids, for rows that were packed outside tfpp.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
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
    # A feature that a plain function wrote after `pack` may not have the layout of the rows. It is
    # then shifted as one sequence.
    needs_segments = segment_key is not None or keys.source in all_facts()
    aligned = facts.aligned if keys.source == keys.target else ()
    fillers = {name: facts_of(name).filler for name in aligned}

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        segments = read_segments(data, facts, tokens) if facts.is_packed else None
        if segments is None and facts.is_packed and needs_segments:
            if segment_key is not None:
                read(data, segment_key)  # Raises if the feature is missing.
            raise ConfigError(
                f"{keys.source!r} has another shape than its segment ids; "
                "put shift_right before the ops that change its length."
            )

        def move(sequences: Tensor, value: Any) -> Tensor:
            return _shift(sequences, value, segments)

        shifted = move(tokens, filler.like(tokens))
        result = {keys.target: replace_negative_padding(shifted, facts)}
        for name in aligned:
            if name in data and is_needed(name):
                feature = read_aligned(data, name, tokens, keys.source)
                result[name] = move_aligned(feature, fillers[name], tokens, move)
        return result

    after = input_facts(keys.facts).with_id("added", filler.token_id).replace(masked=None)
    if not facts.is_packed:
        # The last token moves into the padding, so the old mask of the padding no longer holds.
        after = after.replace(segments=None)
    return Map(
        op,
        reads=[keys.source, facts.segments if facts.is_packed else None],
        writes=[keys.target],
        facts=keys.written(after),
        carries={name: name for name in aligned},
        batchable=True,
    )


def input_pad_id(facts: Facts) -> int:
    """Returns the id that pads a model's input: the key's own, unless that is negative."""
    pad_id = facts.roles.get("pad", 0)
    return facts.model_roles.get("pad", 0) if pad_id < 0 else pad_id


def input_facts(facts: Facts) -> Facts:
    """Returns the facts of tokens after `replace_negative_padding`."""
    return facts.with_id("pad", input_pad_id(facts)) if facts.roles.get("pad", 0) < 0 else facts


def replace_negative_padding(tokens: Tensor, facts: Facts) -> Tensor:
    """Replaces padding such as -100 by the model's pad id."""
    ignored = facts.roles.get("pad", 0)
    if ignored >= 0 or tokens.dtype == tf.string:
        return tokens
    pad = scalar(input_pad_id(facts), tokens.dtype)
    return map_values(lambda ids: tf.where(ids == ignored, pad, ids), tokens)


def _shift_in_kernel(sequences: tf.Tensor, start: int, segments: tf.Tensor) -> tf.Tensor:
    shifted = kernel.ops().tfpp_shift_segments(sequences, segments, start=start)
    shifted.set_shape(sequences.shape)
    return shifted


@kernel.fast_path(
    _shift_in_kernel,
    sequences=kernel.is_dense(2),
    start=kernel.is_number,
    segments=kernel.is_dense(2),
)
def _shift(sequences: Tensor, start: Any, segments: Tensor | None) -> Tensor:
    shifted = rows.shift_right(sequences, start)
    if segments is None:
        return shifted
    ids, before = flat_values(segments), flat_values(rows.shift_right(segments, 0))
    values = tf.where(ids == before, flat_values(shifted), scalar(start, sequences.dtype))
    return with_flat_values(shifted, tf.where(ids == 0, flat_values(sequences), values))
