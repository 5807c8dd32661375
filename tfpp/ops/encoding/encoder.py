"""What `encode` and `windows` share: the way from text features to a model's input.

Both ops call `Encoder.read_all` to tokenize, choose which span of each text goes into a row, and
call `Encoder.features` to lay the rows out. They differ only in how they choose the spans.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require
from tfpp.graph.ranges import count_up, row_ids_and_indices, to_int32_splits, to_row_splits
from tfpp.graph.tensors import as_rows, flat_values, gather_spans, is_ragged, nest_like
from tfpp.op import (
    Describes,
    Effect,
    Facts,
    Features,
    Pads,
    Tensor,
    Tokenizes,
    check_choice,
    check_int,
    example_rank,
    hidden_key,
    is_needed,
    load_tokenizer,
    read,
    read_text,
)
from tfpp.op.facts import EncodingFacts, is_hidden
from tfpp.ops.encoding import edges
from tfpp.ops.encoding.framing import TEXT_NAMES, InputFrame, TokenSpans
from tfpp.ops.encoding.options import PADDINGS, EncodeOptions, parse_options
from tfpp.ops.sequences.lengths import SIDES
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.refusals import refuse

# What these outputs hold on padding.
_FILLERS = {"special_tokens_mask": 1, "word_ids": -1, "sequence_ids": -1}
# transformers saves a huge model_max_length for models without a limit.
_LONGEST_CONTEXT = 2**24


class Encoder:
    """Tokenizes the texts of an op, and lays their tokens out in rows. Make it in the factory.

    Args:
        model: The tokenizer, or its name.
        max_length: The length of a row, or None for the model's own limit.
        keywords: The fields of `EncodeOptions` and the tokenizer's options.
        second_optional: Whether an example may lack the second text.
    """

    def __init__(
        self,
        model: str | Tokenizer,
        max_length: int | None,
        keywords: Mapping[str, Any],
        second_optional: bool = False,
    ) -> None:
        self.options, tokenizer_options = parse_options(keywords)
        options = self.options
        self.keys = (options.first, *([] if options.second is None else [options.second]))
        self.tokenizer = _load_tokenizer(model, options, tokenizer_options)
        description = self.tokenizer.description
        parses_by_default = not description.settings.get("split_special_tokens")
        self._parse_special = keywords.get("parse_special", parses_by_default)
        self.truncation_side = self._resolve_side("truncation_side", options.truncation_side)
        self.max_length = self._resolve_max_length(max_length)

        padding = PADDINGS[options.padding]
        if padding == "max_length" and self.max_length is None:
            raise ConfigError("the model's files name no length to pad to; pass max_length=.")
        single, pair = description.layout
        if not options.add_special_tokens:
            single = tuple(slot for slot in single if slot.content in TEXT_NAMES)
            pair = tuple(slot for slot in pair if slot.content in TEXT_NAMES)
        self.frame = InputFrame(
            slots=single if options.second is None else pair,
            outputs=options.outputs(),
            padding=padding,
            width=self.max_length if padding == "max_length" else None,
            multiple=self._resolve_multiple(padding),
            padding_side=self._resolve_side("padding_side", options.padding_side),
            pad_id=self._resolve_pad_id() if padding else 0,
            single_slots=single if second_optional else (),
        )
        # The tokens of text that fit in a row.
        self.room = None if self.max_length is None else self.max_length - self.frame.special_count
        if self.room is not None and self.room < 0:
            raise ConfigError(
                f"max_length={self.max_length} is less than the {self.frame.special_count} special "
                "tokens that the model adds. Raise it, or pass add_special_tokens=False."
            )
        self.output_keys = tuple(options.prefix + name for name in self.frame.outputs)
        hidden = (hidden_key("gaps"), hidden_key("split_words"))
        self.encoding = EncodingFacts(
            self.keys, options.is_split_into_words, options.prefix, *hidden
        )
        # The feature that tells later ops where the padding is.
        has_mask = options.return_attention_mask
        self._segments = options.prefix + "attention_mask" if has_mask else hidden_key("segments")

    def _read(
        self, data: Features, key: str, limit: int | None = None
    ) -> tuple[TokenSpans, Tensor]:
        """Tokenizes one feature. `read_all` describes the results."""
        if read(data, key).dtype != tf.string:
            raise ConfigError(
                f"{key!r} must be text, but its dtype is {read(data, key).dtype.name}. "
                "Name the text features with first= and second=."
            )
        text, options = read_text(data, key), self.options
        by_words = options.is_split_into_words
        if by_words and example_rank(text, key) < 1:
            raise ConfigError(
                f"is_split_into_words=True needs a list of words in {key!r}, not one string."
            )
        ids, offsets, word_ids = self.tokenizer.tokenize(
            tf.reshape(flat_values(text), [-1]),
            parse_special=self._parse_special,
            limit=limit,
            with_offsets=options.return_offsets_mapping
            or (options.return_word_ids and not by_words),
        )
        splits, outline = to_int32_splits(ids.row_splits), text
        if by_words:
            # Each word was tokenized as a text of its own. The words of a list become one span.
            words, restore = as_rows(text)
            counts = rows.lengths(words)
            splits = tf.gather(splits, to_row_splits(counts))
            outline = restore(counts)
            if options.return_word_ids:
                owners, _ = row_ids_and_indices(rows.lengths(ids))
                word_ids = ids.with_values(tf.gather(count_up(0, counts), owners))
        offsets, word_ids = (None if part is None else part.values for part in (offsets, word_ids))
        spans = TokenSpans(splits[:-1], splits[1:] - splits[:-1], ids.values, offsets, word_ids)
        return spans, outline

    def read_all(self, data: Features, limits: list[int | None]) -> tuple[list[TokenSpans], Tensor]:
        """Tokenizes the one text or the pair.

        Args:
            data: The op's input.
            limits: For the first and the second text, how many tokens are enough, or None for all.

        Returns:
            The tokens of each text feature, and a tensor with one element for each text, whose
            shape `arrange_like` gives to the rows.
        """
        if not self.frame.single_slots:
            return self._read_each(data, limits)
        if self.keys[1] in data:
            (first, second), outline = self._read_each(data, limits)
        else:
            check_absent_second(self.keys[1], data.keys() - {self.keys[0]})
            first, outline = self._read(data, self.keys[0], limits[0])
            second = first._replace(lengths=tf.zeros_like(first.lengths))
        return [first, second._replace(is_given=tf.minimum(second.lengths, 1))], outline

    def _read_each(
        self, data: Features, limits: list[int | None]
    ) -> tuple[list[TokenSpans], Tensor]:
        first, outline = self._read(data, self.keys[0], limits[0])
        if len(self.keys) == 1:
            return [first], outline
        second, second_outline = self._read(data, self.keys[1], limits[1])
        texts, outlines = [first, second], [outline, second_outline]
        mismatch = f"{self.keys[0]!r} and {self.keys[1]!r} must hold the same number of texts"
        if not outline.shape.is_compatible_with(second_outline.shape):
            raise ConfigError(
                f"{mismatch}, but their shapes are {outline.shape} and {second_outline.shape}."
            )
        if all(not is_ragged(each) and each.shape.is_fully_defined() for each in outlines):
            return texts, outline
        same = _have_same_shape(*outlines)
        checked = [
            text._replace(
                starts=require(same, [f"encode: {mismatch}."], text.starts),
                lengths=require(same, [f"encode: {mismatch}."], text.lengths),
            )
            for text in texts
        ]
        return checked, outline

    def features(self, texts: list[TokenSpans], whole_texts: list[TokenSpans]) -> dict[str, Tensor]:
        """Returns the op's outputs, given the spans that each row holds and the uncut ones."""
        names = dict(zip(self.output_keys, self.frame.outputs))
        if is_needed(self._segments):
            names[self._segments] = "attention_mask"
        outputs = self.frame.features(texts, list(names.values()))
        result = {key: outputs[name] for key, name in names.items()}
        ids, gaps, split_words = outputs["input_ids"], self.encoding.gaps, self.encoding.split_words
        if is_needed(gaps) and {"offset_mapping", "sequence_ids"} <= outputs.keys():
            result[gaps] = edges.repeat_for_tokens(
                ids, edges.encode_gaps(texts[-1], whole_texts[-1])
            )
        if is_needed(split_words) and "word_ids" in outputs:
            result[split_words] = edges.repeat_for_tokens(
                ids, edges.encode_split_words(texts, whole_texts)
            )
        return result

    def declarations(self, room: int | None) -> dict[str, Any]:
        """Returns the arguments of `Map` or `Expand` for an op that writes `features`.

        Args:
            room: How many tokens of the texts a row keeps, or None if the op cuts nothing.
        """
        key, frame, prefix = self.output_keys[0], self.frame, self.options.prefix

        def all_tokens(data: Features) -> list[Tensor]:
            texts, outline = self.read_all(data, [None, None])
            return [
                arrange_like(
                    outline, gather_spans(text.ids, text.starts, text.starts + text.lengths)
                )
                for text in texts
            ]

        ids = [None if isinstance(slot.content, str) else slot.content for slot in frame.slots]
        effects: list[Effect] = [
            Tokenizes(key, all_tokens, False, room, frame.special_count, ids[0], ids[-1])
        ]
        facts = Facts(self.tokenizer, may_be_padded=bool(frame.padding), encoding=self.encoding)
        if frame.padding:
            effects.append(Pads(key, frame.width, frame.padding_side))
            facts = facts.with_id("pad", frame.pad_id).replace(segments=self._segments)
        fillers = {prefix + name: Facts(filler=_FILLERS.get(name)) for name in frame.outputs}
        hidden = (self._segments, self.encoding.gaps, self.encoding.split_words)
        return {
            "reads": self.keys,
            "writes": self.output_keys,
            "facts": {**fillers, key: facts},
            "effects": [*effects, Describes(key, self.output_keys[1:])],
            "carries": dict.fromkeys(filter(is_hidden, hidden)),
            "token_key": key,
            "batchable": True,
        }

    def _resolve_side(self, name: str, side: str | None) -> str:
        side = side or self.tokenizer.description.settings.get(name) or "right"
        check_choice(name, side, SIDES)
        return side

    def _resolve_max_length(self, max_length: int | None) -> int | None:
        if max_length is not None:
            check_int("max_length", max_length, minimum=1)
            return max_length
        own = self.tokenizer.description.settings.get("model_max_length")
        return own if type(own) is int and 0 < own <= _LONGEST_CONTEXT else None

    def _resolve_multiple(self, padding: str | None) -> int:
        multiple = self.options.pad_to_multiple_of
        if multiple is None:
            return 1
        check_int("pad_to_multiple_of", multiple, minimum=1)
        if padding == "max_length" and (self.max_length or 0) % multiple:
            raise ConfigError(
                f"max_length={self.max_length} is not a multiple of pad_to_multiple_of={multiple}."
            )
        return multiple

    def _resolve_pad_id(self) -> int:
        token = self.options.pad_token
        if token is None:
            return self.tokenizer.special_id("pad", "Pass pad_token=, or padding=False.")
        if isinstance(token, str):
            return self.tokenizer.token_id(token)
        check_int("pad_token", token)
        return token


def arrange_like(outline: Tensor, rows: Tensor) -> Tensor:
    """Arranges rows, one for each element of `outline`, in its shape."""
    if outline.shape.rank:
        return nest_like(outline, rows)
    return rows.values if is_ragged(rows) else tf.squeeze(rows, 0)


def _load_tokenizer(
    model: str | Tokenizer, own: EncodeOptions, options: dict[str, Any]
) -> Tokenizer:
    if isinstance(model, Tokenizer) and options:
        raise ConfigError(f"pass {sorted(options)[0]}= to get_tokenizer, which loaded this model.")
    tokenizer = model if isinstance(model, Tokenizer) else load_tokenizer(model, **options)
    description = tokenizer.description
    more: dict[str, Any] = {}
    # Without a space before it, such a model would read each word as the end of the one before.
    needs_space = description.is_byte_level and not getattr(description.model, "end_of_word", "")
    if (
        own.is_split_into_words
        and needs_space
        and tokenizer.source.options.add_prefix_space is None
    ):
        more["add_prefix_space"] = True
    # With padding=False, pad_token is meant for a later op, which will ask the tokenizer for it.
    if isinstance(own.pad_token, str) and not PADDINGS[own.padding]:
        more["pad_token"] = own.pad_token
    return tokenizer.with_options(**more) if more else tokenizer


def _have_same_shape(first: Tensor, second: Tensor) -> tf.Tensor:
    def all_lengths(tensor: Tensor) -> tf.Tensor:
        if not is_ragged(first) and not is_ragged(second):
            return tf.shape(tensor)
        lengths = [tf.shape(tensor.row_lengths() if is_ragged(tensor) else tensor)[:1]]
        while tensor.shape.rank > 1:
            tensor = tensor if is_ragged(tensor) else tf.RaggedTensor.from_tensor(tensor)
            lengths.append(tf.cast(tensor.row_lengths(), tf.int32))
            tensor = tensor.values
        return tf.concat(lengths, 0)

    same = tf.raw_ops.Equal(
        x=all_lengths(first), y=all_lengths(second), incompatible_shape_error=False
    )
    return tf.reduce_all(same)


def check_absent_second(second: str, others: Collection[str]) -> None:
    """Raises if an optional second text is absent because of a mistake in the config.

    Args:
        second: The key of the second text.
        others: The example's other keys, among which a similar one suggests a misspelling.
    """
    names = [name for name in others if isinstance(name, str)]
    if similar := difflib.get_close_matches(second, names, n=1, cutoff=0.8):
        refuse(f"there is no feature {second!r} for second=. Did you mean {similar[0]!r}?")
    elif not tf.executing_eagerly():
        # A graph gets the same features for every example.
        refuse(
            f"no example has the feature {second!r} that second= names. Correct it or leave it "
            f"out. If only some sources have it, put setdefault({second!r}, '') before this op."
        )
