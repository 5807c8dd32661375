"""What `encode` and `windows` share: their options, and the way from features to token spans."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require
from tfpp.graph.runs import count_up, narrowed, owners_and_places, splits_of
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
    check_flags,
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
from tfpp.ops.encoding.framing import TEXT_NAMES, Frame, Text
from tfpp.ops.sequences.sequence import SIDES
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean
from tfpp_registry.refusals import refuse

_PADDINGS = {
    "max_length": "max_length",
    "longest": "longest",
    True: "longest",
    False: None,
    "do_not_pad": None,
}
_FILLERS = {"special_tokens_mask": 1, "word_ids": -1, "sequence_ids": -1}
# transformers saves a huge model_max_length for models without a limit.
_LONGEST_CONTEXT = 2**24


@dataclasses.dataclass(frozen=True)
class EncodeOptions:
    """The options of `encode`, which documents them."""

    first: str = "text"
    second: str | None = None
    padding: str | bool = "max_length"
    padding_side: str | None = None
    truncation_side: str | None = None
    pad_to_multiple_of: int | None = None
    pad_token: int | str | None = None
    add_special_tokens: bool = True
    is_split_into_words: bool = False
    parse_special: bool = True
    return_token_type_ids: bool = True
    return_attention_mask: bool = True
    return_special_tokens_mask: bool = False
    return_offsets_mapping: bool = False
    return_word_ids: bool = False
    return_sequence_ids: bool = False
    prefix: str = ""

    def outputs(self) -> tuple[str, ...]:
        wanted = {
            "input_ids": True,
            "token_type_ids": self.return_token_type_ids,
            "attention_mask": self.return_attention_mask,
            "special_tokens_mask": self.return_special_tokens_mask,
            "offset_mapping": self.return_offsets_mapping,
            "word_ids": self.return_word_ids,
            "sequence_ids": self.return_sequence_ids,
        }
        return tuple(name for name, is_wanted in wanted.items() if is_wanted)


class Encoder:
    """Made while its op is built, from the op's keywords."""

    def __init__(
        self,
        model: str | Tokenizer,
        max_length: int | None,
        keywords: Mapping[str, Any],
        second_optional: bool = False,
    ) -> None:
        self.options, tokenizer_options = _parse(keywords)
        options = self.options
        self.keys = (options.first, *([] if options.second is None else [options.second]))
        self.tokenizer = _load(model, options, tokenizer_options)
        description = self.tokenizer.description
        is_text = description.settings.get("split_special_tokens")
        self._parse_special = options.parse_special if "parse_special" in keywords else not is_text
        self.truncation_side = self._side("truncation_side", options.truncation_side)
        self.max_length = self._max_length(max_length)

        padding = _PADDINGS[options.padding]
        if padding == "max_length" and self.max_length is None:
            raise ConfigError("the model's files name no length to pad to; pass max_length=.")
        single, pair = (
            tuple(s for s in slots if options.add_special_tokens or s.content in TEXT_NAMES)
            for slots in description.layout
        )
        self.frame = Frame(
            slots=single if options.second is None else pair,
            outputs=options.outputs(),
            padding=padding,
            width=self.max_length if padding == "max_length" else None,
            multiple=self._multiple(padding),
            padding_side=self._side("padding_side", options.padding_side),
            pad_id=self._pad_id() if padding else 0,
            lone_slots=single if second_optional else (),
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
        has_mask = options.return_attention_mask
        self._segments = options.prefix + "attention_mask" if has_mask else hidden_key("segments")

    def read(self, data: Features, key: str, limit: int | None = None) -> tuple[Text, Tensor]:
        """Tokenizes a feature. Also returns a tensor that has one element for each of its texts."""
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
        splits, outer = narrowed(ids.row_splits), text
        if by_words:
            words, restore = as_rows(text)
            counts = rows.lengths(words)
            splits = tf.gather(splits, splits_of(counts))
            outer = restore(counts)
            if options.return_word_ids:
                owners, _ = owners_and_places(rows.lengths(ids))
                word_ids = ids.with_values(tf.gather(count_up(0, counts), owners))
        offsets, word_ids = (None if part is None else part.values for part in (offsets, word_ids))
        return Text(splits[:-1], splits[1:] - splits[:-1], ids.values, offsets, word_ids), outer

    def read_all(self, data: Features, limits: list[int | None]) -> tuple[list[Text], Tensor]:
        """Reads the one text or the pair."""
        if not self.frame.lone_slots:
            return self._read_all(data, limits)
        if self.keys[1] in data:
            (first, second), outer = self._read_all(data, limits)
        else:
            check_absent_second(self.keys[1], data.keys() - {self.keys[0]})
            first, outer = self.read(data, self.keys[0], limits[0])
            second = first._replace(lengths=tf.zeros_like(first.lengths))
        return [first, second._replace(is_given=tf.minimum(second.lengths, 1))], outer

    def _read_all(self, data: Features, limits: list[int | None]) -> tuple[list[Text], Tensor]:
        texts, outers = zip(*(self.read(data, *pair) for pair in zip(self.keys, limits)))
        if len(texts) == 1:
            return list(texts), outers[0]
        mismatch = f"{self.keys[0]!r} and {self.keys[1]!r} must hold the same number of texts"
        if not outers[0].shape.is_compatible_with(outers[1].shape):
            raise ConfigError(
                f"{mismatch}, but their shapes are {outers[0].shape} and {outers[1].shape}."
            )
        if all(not is_ragged(outer) and outer.shape.is_fully_defined() for outer in outers):
            return list(texts), outers[0]
        same = _have_same_shape(*outers)
        checked = [
            text._replace(
                starts=require(same, [f"encode: {mismatch}."], text.starts),
                lengths=require(same, [f"encode: {mismatch}."], text.lengths),
            )
            for text in texts
        ]
        return checked, outers[0]

    def features(self, texts: list[Text], wholes: list[Text]) -> dict[str, Tensor]:
        """Lays out rows, given the span of each text that a row holds, and its whole span."""
        names = dict(zip(self.output_keys, self.frame.outputs))
        if is_needed(self._segments):
            names[self._segments] = "attention_mask"
        outputs = self.frame.features(texts, list(names.values()))
        result = {key: outputs[name] for key, name in names.items()}
        ids, gaps, split_words = outputs["input_ids"], self.encoding.gaps, self.encoding.split_words
        if is_needed(gaps) and {"offset_mapping", "sequence_ids"} <= outputs.keys():
            result[gaps] = edges.for_each_token(ids, edges.gaps(texts[-1], wholes[-1]))
        if is_needed(split_words) and "word_ids" in outputs:
            result[split_words] = edges.for_each_token(ids, edges.split_words(texts, wholes))
        return result

    def declarations(self, room: int | None) -> dict[str, Any]:
        """What an op that gives `features` declares. It keeps `room` tokens of the texts."""
        key, frame, prefix = self.output_keys[0], self.frame, self.options.prefix

        def whole(data: Features) -> list[Tensor]:
            texts, outer = self.read_all(data, [None, None])
            ends = [text.starts + text.lengths for text in texts]
            return [shaped(outer, gather_spans(t.ids, t.starts, e)) for t, e in zip(texts, ends)]

        first, *_, last = (
            None if isinstance(s.content, str) else s.content for s in frame.slots * 2
        )
        effects: list[Effect] = [
            Tokenizes(key, whole, False, room, frame.special_count, first, last)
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

    def _side(self, name: str, side: str | None) -> str:
        side = side or self.tokenizer.description.settings.get(name) or "right"
        check_choice(name, side, SIDES)
        return side

    def _max_length(self, max_length: int | None) -> int | None:
        if max_length is not None:
            check_int("max_length", max_length, minimum=1)
            return max_length
        own = self.tokenizer.description.settings.get("model_max_length")
        return own if type(own) is int and 0 < own <= _LONGEST_CONTEXT else None

    def _multiple(self, padding: str | None) -> int:
        multiple = self.options.pad_to_multiple_of
        if multiple is None:
            return 1
        check_int("pad_to_multiple_of", multiple, minimum=1)
        if padding == "max_length" and (self.max_length or 0) % multiple:
            raise ConfigError(
                f"max_length={self.max_length} is not a multiple of pad_to_multiple_of={multiple}."
            )
        return multiple

    def _pad_id(self) -> int:
        token = self.options.pad_token
        if token is None:
            return self.tokenizer.special_id("pad", "Pass pad_token=, or padding=False.")
        if isinstance(token, str):
            return self.tokenizer.token_id(token)
        check_int("pad_token", token)
        return token


def shaped(outer: Tensor, rows: Tensor) -> Tensor:
    """Arranges rows, one for each text, as the texts are."""
    if outer.shape.rank:
        return nest_like(outer, rows)
    return rows.values if is_ragged(rows) else tf.squeeze(rows, 0)


def _parse(keywords: Mapping[str, Any]) -> tuple[EncodeOptions, dict[str, Any]]:
    """Divides keywords into encode's own and the tokenizer's."""
    own = {field.name: field.default for field in dataclasses.fields(EncodeOptions)}
    others = [field.name for field in dataclasses.fields(Options)]
    for name in keywords.keys() - {*own, *others}:
        hint = did_you_mean(name, [*own, *others, "max_length", "truncation"])
        raise ConfigError(f"there is no option {name!r}.{hint}")
    options = EncodeOptions(**{name: keywords[name] for name in keywords.keys() & own})
    check_flags(**{name: getattr(options, name) for name in own if isinstance(own[name], bool)})
    check_choice("padding", options.padding, tuple(_PADDINGS))
    names = {"first": options.first, "second": options.second or "", "prefix": options.prefix}
    for name, value in names.items():
        if not isinstance(value, str):
            raise ConfigError(f"{name} must be a string that names a feature, not {value!r}.")
    return options, {name: keywords[name] for name in keywords.keys() - own}


def _load(model: str | Tokenizer, own: EncodeOptions, options: dict[str, Any]) -> Tokenizer:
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
    # A later op will pad, and asks the tokenizer.
    if isinstance(own.pad_token, str) and not _PADDINGS[own.padding]:
        more["pad_token"] = own.pad_token
    return tokenizer.with_options(**more) if more else tokenizer


def _have_same_shape(first: Tensor, second: Tensor) -> tf.Tensor:
    def outline(tensor: Tensor) -> tf.Tensor:
        if not is_ragged(first) and not is_ragged(second):
            return tf.shape(tensor)
        lengths = [tf.shape(tensor.row_lengths() if is_ragged(tensor) else tensor)[:1]]
        while tensor.shape.rank > 1:
            tensor = tensor if is_ragged(tensor) else tf.RaggedTensor.from_tensor(tensor)
            lengths.append(tf.cast(tensor.row_lengths(), tf.int32))
            tensor = tensor.values
        return tf.concat(lengths, 0)

    same = tf.raw_ops.Equal(x=outline(first), y=outline(second), incompatible_shape_error=False)
    return tf.reduce_all(same)


def check_absent_second(second: str, others: Collection[str]) -> None:
    """Refuses an optional second text that is absent, unless other examples may well have it."""
    names = [name for name in others if isinstance(name, str)]
    if similar := difflib.get_close_matches(second, names, n=1, cutoff=0.8):
        refuse(f"there is no feature {second!r} for second=. Did you mean {similar[0]!r}?")
    elif not tf.executing_eagerly():
        # A graph gets the same features for every example.
        refuse(
            f"no example has the feature {second!r} that second= names. Correct it or leave it "
            f"out. If only some sources have it, put setdefault({second!r}, '') before this op."
        )
