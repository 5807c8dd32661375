"""From ids back to text."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import map_values
from tfpp.op import (
    Features,
    Map,
    Padding,
    Tensor,
    check_flags,
    read_tokens,
    register,
    token_keys,
)
from tfpp.ops.tokenizing.options import with_common_options
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError


@register("detokenize")
@with_common_options
def detokenize(
    model: str | None = None,
    *,
    skip_special: bool = True,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str = "text",
    **options: Any,
) -> Map:
    """Turns each sequence of ids, or of the model's string tokens, back into text.

    With GPT-2, [15496, 995] gives "Hello world". The model is that of the tokenizer op that wrote
    the key, or `model`. `skip_special=False` also shows tokens such as [CLS] and padding.

    Byte-level BPE gives back the very bytes, UTF-8 or not. An id outside the vocabulary is an
    error.
    """
    check_flags(skip_special=skip_special)
    if options and model is None:
        raise ConfigError(
            f"{min(options)}= goes with model=; otherwise give it to the tokenizer op."
        )
    keys = token_keys(inkey=key or inkey, model=model, **options)
    source, target = keys.source, key or outkey
    tokenizer = keys.own.require_tokenizer()
    decode = tokenizer.detokenizer(skip_special)
    # Padding that is no special token, such as GPT-2's "!", would come out as text.
    pad_id, padding = keys.own.roles.get("pad"), Padding(keys.own)
    hides_padding = pad_id is not None and pad_id not in keys.own.special_ids

    def op(data: Features) -> Features:
        tokens = read_tokens(data, source)
        if tokens.dtype == tf.string:
            tokens = map_values(lambda values: _ids_of(values, tokenizer), tokens)
        elif not tokens.dtype.is_integer:
            raise ConfigError(
                f"{source!r} must hold ids, but its dtype is {tokens.dtype.name}. "
                "Name the ids with inkey=."
            )
        if hides_padding:
            find = padding.is_token if (pad_id or 0) < 0 else padding.by_position
            is_token = find(data, tokens)
            tokens = tokens if is_token is None else rows.select(tokens, is_token)
        return {target: decode(tokens)}

    return Map(
        op,
        reads=[source, *(padding.reads if hides_padding else ())],
        writes=[target],
        batchable=True,
    )


def _ids_of(tokens: tf.Tensor, tokenizer: Tokenizer) -> Tensor:
    ids = tokenizer.tokens_to_ids_tf_op(tokens, -1)
    unknown = tf.gather_nd(tokens, tf.where(ids < 0)[:1])
    message = [f"{tokenizer.source.name} lacks the token: ", tf.strings.reduce_join(unknown)]
    return require(tf.size(unknown) < 1, message, ids)
