"""From one text or a pair to a model's input, as a transformers tokenizer's call gives it."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.op import Features, Map, check_choice, check_flags, register
from tfpp.ops.encoding.encoder import Encoder, shaped
from tfpp.ops.encoding.framing import Text
from tfpp_registry import ConfigError

_TRUNCATIONS = {
    True: "longest_first",
    False: None,
    "longest_first": "longest_first",
    "only_first": "only_first",
    "only_second": "only_second",
    "do_not_truncate": None,
}


@register("encode")
def encode(
    model: str,
    max_length: int | None = 128,
    *,
    first: str = "text",
    second: str | None = None,
    second_optional: bool = False,
    padding: str | bool = "max_length",
    truncation: str | bool = True,
    **options: Any,
) -> Map:
    """Adds `input_ids`, `token_type_ids` and `attention_mask`, as a transformers tokenizer does.

    With bert-base-uncased and `max_length=6`, "Hi!" gives [101, 7632, 999, 102, 0, 0]. `first` and
    `second` name the texts. `max_length=None` is the model's own limit. `padding` is "max_length",
    "longest" or False, and `truncation` is True, False, "only_first" or "only_second". With
    `second_optional`, an example whose second text is missing or empty is encoded as one text.
    It is an error if no example of a dataset can have that feature.

    The further options, with their defaults:

    - `padding_side` and `truncation_side`: "right" or "left"; the model's own, or else "right".
    - `pad_token`, an id or a token, for models without one; `pad_to_multiple_of=None`.
    - `add_special_tokens=True`; `is_split_into_words=False`, for lists of words.
    - `parse_special=True`: "[MASK]" in the text is the mask token.
    - `return_token_type_ids=True`, `return_attention_mask=True`.
    - `return_special_tokens_mask=False`.
    - `return_offsets_mapping=False` adds `offset_mapping`: each token's start and end, in
      characters of the original text.
    - `return_word_ids=False` and `return_sequence_ids=False` add `word_ids` and `sequence_ids`
      (0 in the first text, 1 in the second). Both are -1 on special tokens and padding.
    - `prefix=""` goes before the name of every output.
    - The options of the tokenizer ops, such as `lower_case`, `special_tokens` and `eos_token`.
    """
    check_choice("truncation", truncation, tuple(_TRUNCATIONS))
    if truncation == "only_second" and second is None:
        raise ConfigError("truncation='only_second' needs a second text; name it with second=.")
    check_flags(second_optional=second_optional)
    if second_optional and second is None:
        raise ConfigError("second_optional needs the second text's name; pass second=.")
    options.update(first=first, second=second, padding=padding)
    encoder = Encoder(model, max_length, options, second_optional)
    strategy, room = _TRUNCATIONS[truncation], encoder.room
    limits = _limits(encoder, strategy)

    def op(data: Features) -> Features:
        wholes, outer = encoder.read_all(data, limits)
        texts = wholes
        if strategy is not None and room is not None:
            rooms = room + encoder.frame.spared(texts)
            kept = _kept_lengths(encoder, [text.lengths for text in texts], strategy, rooms)
            texts = [_cut(*pair, encoder.truncation_side) for pair in zip(texts, kept)]
        elif encoder.frame.width is not None:
            texts = encoder.frame.refuse_longer(texts)
        return {key: shaped(outer, rows) for key, rows in encoder.features(texts, wholes).items()}

    declarations = encoder.declarations(room if strategy else None)
    return Map(op, spans_batch=encoder.frame.padding == "longest", **declarations)


def _limits(encoder: Encoder, strategy: str | None) -> list[int | None]:
    """How many tokens of each text are enough to decide the result."""
    if strategy is None or encoder.room is None or encoder.truncation_side == "left":
        return [None, None]
    # With an odd room the longer text gets the extra token, which takes both whole lengths.
    if len(encoder.keys) == 2 and strategy == "longest_first" and encoder.room % 2:
        return [None, None]
    enough = encoder.room + encoder.frame.most_spared + 1
    return [None if strategy == other else enough for other in ("only_second", "only_first")]


def _kept_lengths(
    encoder: Encoder, lengths: list[tf.Tensor], strategy: str, room: int | tf.Tensor
) -> list[tf.Tensor]:
    if len(lengths) == 1:
        return [tf.minimum(lengths[0], room)]
    first, second = lengths
    if strategy == "longest_first":
        shorter = tf.minimum(tf.minimum(first, second), room // 2)
        longer = tf.minimum(tf.maximum(first, second), room - shorter)
        is_longer = first > second
        return [tf.where(is_longer, longer, shorter), tf.where(is_longer, shorter, longer)]
    cut = int(strategy == "only_second")
    whole = lengths[1 - cut]
    # As in transformers, a text may be shortened but not removed.
    fits = tf.reduce_all(whole + tf.minimum(lengths[cut], 1) <= room)
    message = [
        f"encode: truncation={strategy!r} cannot fit an example into max_length="
        f"{encoder.max_length}, since {encoder.keys[1 - cut]!r} alone has ",
        tf.reduce_max(whole),
        f" tokens and there is room for {encoder.room}. Raise max_length, or pass truncation=True.",
    ]
    left = room - require(fits, message, whole)
    kept = tf.minimum(lengths[cut], left)
    return [whole, kept] if cut else [kept, whole]


def _cut(text: Text, kept: tf.Tensor, side: str) -> Text:
    starts = text.starts if side == "right" else text.starts + text.lengths - kept
    return text._replace(starts=starts, lengths=kept)
