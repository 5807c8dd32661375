"""The op that turns ids back into text."""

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
    """Turns token ids back into text, for example to read a model's output.

    It also takes the model's string tokens. An id outside the vocabulary is an error. Byte-level
    BPE gives back the exact bytes, even if they are not valid UTF-8. See docs/decoding.md.

    Example:

        detokenize("hf://openai-community/gpt2")
        in:  {"labels": [15496, 995]}
        out: {"text": "Hello world"}

    Args:
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
        skip_special: Leaves out special tokens, such as [CLS] and padding.
        pattern, special_tokens, add_prefix_space: Change the tokenizer. See docs/tokenizers.md.
        pad_token, unk_token, cls_token, sep_token, bos_token, eos_token, mask_token: Give a token
            that role. See docs/tokenizers.md.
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
            tokens = map_values(lambda values: _look_up_ids(values, tokenizer), tokens)
        elif not tokens.dtype.is_integer:
            raise ConfigError(
                f"{source!r} must hold ids, but its dtype is {tokens.dtype.name}. "
                "Name the ids with inkey=."
            )
        if hides_padding:
            # A negative id can only be padding. Any other may also be a token of the text.
            if pad_id is not None and pad_id < 0:
                is_token = padding.is_token(data, tokens)
            else:
                is_token = padding.by_position(data, tokens)
            tokens = tokens if is_token is None else rows.select(tokens, is_token)
        return {target: decode(tokens)}

    return Map(
        op,
        reads=[source, *(padding.reads if hides_padding else ())],
        writes=[target],
        batchable=True,
    )


def _look_up_ids(tokens: tf.Tensor, tokenizer: Tokenizer) -> Tensor:
    ids = tokenizer.tokens_to_ids_tf_op(tokens, -1)
    unknown = tf.gather_nd(tokens, tf.where(ids < 0)[:1])
    message = [f"{tokenizer.source.name} lacks the token: ", tf.strings.reduce_join(unknown)]
    return require(tf.size(unknown) < 1, message, ids)
