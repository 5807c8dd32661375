"""The op that turns one text or a pair into a model's input, as transformers does."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.op import Features, Map, check_choice, check_flags, register
from tfpp.ops.encoding.encoder import Encoder, arrange_like
from tfpp.ops.encoding.framing import TokenSpans
from tfpp_registry import ConfigError

# The meaning of each of transformers' spellings.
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
    """Turns one text or a pair into a model's whole input, as a transformers tokenizer does.

    It tokenizes, truncates, adds the model's special tokens and pads. It writes `input_ids`,
    `token_type_ids` and `attention_mask`. Use it to fine-tune an encoder such as BERT, as
    docs/classify.md shows.

    Example:

        encode("hf://google-bert/bert-base-uncased", 6, second="reply")
        in:  {"text": "Hi", "reply": "Yes"}
        out: {"input_ids": [101, 7632, 102, 2748, 102, 0],
              "token_type_ids": [0, 0, 0, 1, 1, 0],
              "attention_mask": [1, 1, 1, 1, 1, 0]}

    Args:
        model: A tokenizer's file or folder, or `hf://owner/name`. See docs/tokenizers.md.
        max_length: The most tokens in a row, special ones included. None is the model's own limit.
        first, second: The features with the first text and, for a pair, the second.
        second_optional: Encodes an example as one text if its second is missing or empty. It is an
            error if no example of the dataset can have that feature.
        padding: "max_length", "longest" for the longest row of the batch, or False.
        truncation: True shortens the longer text first. "only_first" and "only_second" shorten
            only that text, and False shortens neither.
        padding_side, truncation_side: "right" or "left". By default, the model's own or "right".
        pad_token: The id or token to pad with, for a model that has no pad token.
        pad_to_multiple_of: Rounds the padded length up to a multiple of this number.
        add_special_tokens: If False, tokens such as [CLS] and [SEP] are not added.
        is_split_into_words: If True, each text is a list of words, as in tagging datasets.
        parse_special: If False, "[MASK]" in a text is ordinary text, and not the mask token.
        return_token_type_ids, return_attention_mask: If False, that feature is not written.
        return_special_tokens_mask: If True, writes `special_tokens_mask`, which is 1 on the added
            special tokens and on padding.
        return_offsets_mapping: If True, writes `offset_mapping`: each token's start and end, in
            characters of the original text.
        return_word_ids, return_sequence_ids: If True, write the index of each token's word as
            `word_ids`, and of its text as `sequence_ids`. Special tokens and padding get -1.
        prefix: Goes before the name of every output, to keep two encodings apart.
        **options: The options of the tokenizer ops, such as `lower_case`. See docs/tokenizers.md.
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
    limits = _token_limits(encoder, strategy)

    def op(data: Features) -> Features:
        whole_texts, outline = encoder.read_all(data, limits)
        texts = whole_texts
        if strategy is not None and room is not None:
            rooms = room + encoder.frame.freed_room(texts)
            kept = _kept_lengths(encoder, [text.lengths for text in texts], strategy, rooms)
            texts = [_cut(text, size, encoder.truncation_side) for text, size in zip(texts, kept)]
        elif encoder.frame.width is not None:
            texts = encoder.frame.refuse_longer(texts)
        return {
            key: arrange_like(outline, rows)
            for key, rows in encoder.features(texts, whole_texts).items()
        }

    declarations = encoder.declarations(room if strategy else None)
    return Map(op, spans_batch=encoder.frame.padding == "longest", **declarations)


def _token_limits(encoder: Encoder, strategy: str | None) -> list[int | None]:
    """Returns how many tokens of each text are enough to decide the result, or None for all."""
    if strategy is None or encoder.room is None or encoder.truncation_side == "left":
        return [None, None]
    # If the room is odd, the longer text gets the extra token, so both lengths must be known.
    if len(encoder.keys) == 2 and strategy == "longest_first" and encoder.room % 2:
        return [None, None]
    enough = encoder.room + encoder.frame.freed_by_single + 1
    return [
        None if strategy == "only_second" else enough,
        None if strategy == "only_first" else enough,
    ]


def _kept_lengths(
    encoder: Encoder, lengths: list[tf.Tensor], strategy: str, room: int | tf.Tensor
) -> list[tf.Tensor]:
    """Returns how many tokens of each text stay, by transformers' rules."""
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


def _cut(text: TokenSpans, kept: tf.Tensor, side: str) -> TokenSpans:
    starts = text.starts if side == "right" else text.starts + text.lengths - kept
    return text._replace(starts=starts, lengths=kept)
