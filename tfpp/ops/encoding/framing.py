"""Lays the tokens of one text or a pair out as a model's input.

A model describes its input as a list of slots, such as [CLS], first text, [SEP], second text,
[SEP]. Every output (`input_ids`, `attention_mask`, ...) has this same layout, and differs only in
what it holds in each slot and on the padding.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import ragged
from tfpp.op import Tensor
from tfpp.tokenizers.description.description import Slot

TEXT_NAMES = ("first", "second")


class TokenSpans(NamedTuple):
    """For each row, the span of `ids` that holds one of its texts."""

    starts: tf.Tensor
    lengths: tf.Tensor
    ids: tf.Tensor
    # These two have an entry for each of `ids`, if they were asked for.
    offsets: tf.Tensor | None
    word_ids: tf.Tensor | None
    # For an optional second text: 1 in the rows that have one, and 0 in the others.
    is_given: tf.Tensor | None = None


class _OutputValues(NamedTuple):
    """What one output holds on the padding and in each slot."""

    padding: int
    slots: list[int]
    # A vector for each text, if every token has its own value. Otherwise all the tokens of a text
    # get the value of its slot.
    tokens: Sequence[tf.Tensor] = ()


@dataclasses.dataclass(frozen=True)
class InputFrame:
    """The layout of a model's input rows, and the names of the outputs to make."""

    slots: tuple[Slot, ...]
    outputs: tuple[str, ...]
    padding: str | None  # "max_length", "longest", or None for ragged rows
    width: int | None  # The length of a row, with "max_length".
    multiple: int  # With "longest", the length is rounded up to a multiple of this.
    padding_side: str
    pad_id: int
    # If the second text is optional, the slots of a row without one.
    single_slots: tuple[Slot, ...] = ()

    @property
    def special_count(self) -> int:
        return _count_special(self.slots)

    @property
    def freed_by_single(self) -> int:
        """How many more tokens of text fit into a row that lacks its optional second text."""
        return self.special_count - _count_special(self.single_slots) if self.single_slots else 0

    def freed_room(self, texts: Sequence[TokenSpans]) -> tf.Tensor | int:
        """Returns `freed_by_single` for each row without a second text, and 0 for the others."""
        is_given = texts[-1].is_given
        return 0 if is_given is None else (1 - is_given) * self.freed_by_single

    def features(self, texts: Sequence[TokenSpans], names: Sequence[str]) -> dict[str, Tensor]:
        """Returns the named outputs, with one row for each span of the texts."""
        return self._lay_out(texts, {name: self._output_values(name, texts) for name in names})

    def _lay_out_in_kernel(
        self, texts: Sequence[TokenSpans], contents: dict[str, _OutputValues]
    ) -> dict[str, Tensor]:
        bounds = [
            (tf.cast(text.starts, tf.int64), tf.cast(text.starts + text.lengths, tf.int64))
            for text in texts
        ]
        width = self.width
        if self.padding == "longest":
            lengths = sum(
                1 if number < 0 else texts[number].lengths for number in self._text_numbers
            )
            longest = tf.nn.relu(tf.reduce_max(lengths))
            width = longest + -longest % self.multiple

        def output(content: _OutputValues) -> Tensor:
            if content.tokens:
                kinds = {"first": kernel.FIRST, "second": kernel.SECOND}
            else:
                kinds = {"first": kernel.VALUE_FOR_FIRST, "second": kernel.VALUE_FOR_SECOND}
            parts = [
                (kinds.get(str(slot.content), kernel.VALUE), value)
                for slot, value in zip(self._all_slots, content.slots)
            ]
            values = content.tokens or [text.ids for text in texts]
            sources = [kernel.Spans(vector, *pair) for vector, pair in zip(values, bounds)]
            return kernel.build_rows(sources, parts, width, content.padding, self.padding_side)

        return {name: output(content) for name, content in contents.items()}

    @kernel.fast_path(
        _lay_out_in_kernel,
        self=lambda self: kernel.is_number(self.pad_id) and not self.single_slots,
    )
    def _lay_out(
        self, texts: Sequence[TokenSpans], contents: dict[str, _OutputValues]
    ) -> dict[str, Tensor]:
        """Works out the layout once, as indices, and gathers each output from its own pool."""
        places = self._pool_indices(texts)
        indices = places.values if self.padding is None else self._pad_indices(places)

        def output(name: str, content: _OutputValues) -> tf.Tensor:
            if name == "attention_mask":
                return tf.minimum(indices, 1)
            if name == "token_type_ids" and not any(content.slots):
                return tf.zeros_like(indices)
            constants = tf.constant([content.padding, *content.slots])
            pool = [tf.stack([constants, constants], 1) if name == "offset_mapping" else constants]
            for number, value in zip(self._text_numbers, content.slots):
                if number >= 0 and content.tokens:
                    pool.append(content.tokens[number])
                elif number >= 0:
                    pool.append(tf.fill(tf.shape(texts[number].ids), value))
            return tf.gather(tf.concat(pool, 0), indices)

        outputs = {name: output(name, content) for name, content in contents.items()}
        if self.padding:
            return outputs
        return {name: places.with_values(values) for name, values in outputs.items()}

    @property
    def _all_slots(self) -> tuple[Slot, ...]:
        return self.single_slots + self.slots

    @property
    def _text_numbers(self) -> list[int]:
        """Which text each slot holds, or -1 for a special token."""
        return [
            TEXT_NAMES.index(slot.content) if slot.content in TEXT_NAMES else -1
            for slot in self._all_slots
        ]

    def _output_values(self, name: str, texts: Sequence[TokenSpans]) -> _OutputValues:
        numbers = self._text_numbers
        ids = [0 if isinstance(slot.content, str) else slot.content for slot in self._all_slots]
        return {
            "input_ids": _OutputValues(self.pad_id, ids, [text.ids for text in texts]),
            "token_type_ids": _OutputValues(0, [slot.type_id for slot in self._all_slots]),
            "attention_mask": _OutputValues(0, [1] * len(ids)),
            "special_tokens_mask": _OutputValues(1, [int(number < 0) for number in numbers]),
            "sequence_ids": _OutputValues(-1, numbers),
            "offset_mapping": _OutputValues(0, [0] * len(ids), [text.offsets for text in texts]),
            "word_ids": _OutputValues(-1, [-1] * len(ids), [text.word_ids for text in texts]),
        }[name]

    def _pool_indices(self, texts: Sequence[TokenSpans]) -> tf.RaggedTensor:
        """Returns, for each token of each row, its index in an output's pool of values.

        A pool has one entry for the padding, one for each slot, and then the tokens of each text.
        """
        base, ones = 1 + len(self._all_slots), tf.ones_like(texts[0].lengths)
        starts, lengths = [], []
        for place, number in enumerate(self._text_numbers, start=1):
            starts.append(ones * place if number < 0 else texts[number].starts + base)
            lengths.append(ones if number < 0 else texts[number].lengths)
            base += 0 if number < 0 else tf.size(texts[number].ids)
        if (is_pair := texts[-1].is_given) is not None:
            # Each row has both sets of slots, and the one that it does not use is empty.
            uses = [1 - is_pair] * len(self.single_slots) + [is_pair] * len(self.slots)
            lengths = [length * use for length, use in zip(lengths, uses)]
        flat_starts = tf.reshape(tf.stack(starts, 1), [-1])
        flat_lengths = tf.reshape(tf.stack(lengths, 1), [-1])
        splits, places = tf.raw_ops.RaggedRange(
            starts=flat_starts, limits=flat_starts + flat_lengths, deltas=1
        )
        row_splits = splits[:: len(self._all_slots)]
        row_splits.set_shape([None if ones.shape[0] is None else ones.shape[0] + 1])
        return ragged(places, row_splits)

    def _pad_indices(self, places: tf.RaggedTensor) -> tf.Tensor:
        padded = rows.pad(places, self.width, 0, self.padding_side)
        if self.width is not None or self.multiple == 1:
            return padded
        more = -tf.shape(padded)[1] % self.multiple
        return tf.pad(padded, [[0, 0], [0, more] if self.padding_side == "right" else [more, 0]])

    def refuse_longer(self, texts: Sequence[TokenSpans]) -> list[TokenSpans]:
        """Checks that the rows fit `width`, since padding would silently cut them."""
        longest = tf.reduce_max(sum(text.lengths for text in texts) - self.freed_room(texts))
        longest += self.special_count
        message = [
            "encode: an example has ",
            longest,
            f" tokens, more than max_length={self.width}. Raise it, or pass truncation=True.",
        ]
        lengths = require(longest <= self.width, message, texts[0].lengths)
        return [texts[0]._replace(lengths=lengths), *texts[1:]]


def _count_special(slots: tuple[Slot, ...]) -> int:
    return sum(slot.content not in TEXT_NAMES for slot in slots)
