"""Lays texts out as a model's input: special tokens, type ids and padding."""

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


class Text(NamedTuple):
    """The tokens of one text of each row: a span of the vectors that follow."""

    starts: tf.Tensor
    lengths: tf.Tensor
    ids: tf.Tensor
    offsets: tf.Tensor | None
    word_ids: tf.Tensor | None
    # For an optional second text: 1 in the rows that have one, and 0 in the others.
    is_given: tf.Tensor | None = None


class _Content(NamedTuple):
    """What one output holds on the padding and in each slot."""

    padding: int
    slots: list[int]
    # For each text, the values of its tokens, which then replace that of its slot.
    tokens: Sequence[tf.Tensor] = ()


@dataclasses.dataclass(frozen=True)
class Frame:
    """How rows are laid out, and which features describe them."""

    slots: tuple[Slot, ...]
    outputs: tuple[str, ...]
    padding: str | None  # "max_length" or "longest"
    width: int | None  # with "max_length"
    multiple: int  # of the longest row
    padding_side: str
    pad_id: int
    # If the second text is optional, the slots of a row without one.
    lone_slots: tuple[Slot, ...] = ()

    @property
    def special_count(self) -> int:
        return _special_count(self.slots)

    @property
    def most_spared(self) -> int:
        """How many special tokens fewer a row without a second text has."""
        return self.special_count - _special_count(self.lone_slots) if self.lone_slots else 0

    def spared(self, texts: Sequence[Text]) -> tf.Tensor | int:
        """Likewise, for each row."""
        is_given = texts[-1].is_given
        return 0 if is_given is None else (1 - is_given) * self.most_spared

    def features(self, texts: Sequence[Text], names: Sequence[str]) -> dict[str, Tensor]:
        """Returns the named outputs, with one row for each span of the texts."""
        return self._laid_out(texts, {name: self._content(name, texts) for name in names})

    def _in_kernel(self, texts: Sequence[Text], contents: dict[str, _Content]) -> dict[str, Tensor]:
        bounds = [
            (tf.cast(text.starts, tf.int64), tf.cast(text.starts + text.lengths, tf.int64))
            for text in texts
        ]
        width = self.width
        if self.padding == "longest":
            lengths = sum(1 if number < 0 else texts[number].lengths for number in self._numbers)
            width = -(-tf.nn.relu(tf.reduce_max(lengths)) // self.multiple) * self.multiple

        def output(content: _Content) -> Tensor:
            copied = (kernel.FIRST, kernel.SECOND)
            repeated = (kernel.VALUE_FOR_FIRST, kernel.VALUE_FOR_SECOND)
            kinds = dict(zip(TEXT_NAMES, copied if content.tokens else repeated))
            parts = [
                (kinds.get(str(slot.content), kernel.VALUE), value)
                for slot, value in zip(self._all_slots, content.slots)
            ]
            values = content.tokens or [text.ids for text in texts]
            sources = [kernel.Spans(vector, *pair) for vector, pair in zip(values, bounds)]
            return kernel.frame(sources, parts, width, content.padding, self.padding_side)

        return {name: output(content) for name, content in contents.items()}

    @kernel.twin(
        _in_kernel, self=lambda self: kernel.is_number(self.pad_id) and not self.lone_slots
    )
    def _laid_out(self, texts: Sequence[Text], contents: dict[str, _Content]) -> dict[str, Tensor]:
        places = self._places(texts)
        indices = places.values if self.padding is None else self._padded(places)

        def output(name: str, content: _Content) -> tf.Tensor:
            if name == "attention_mask":
                return tf.minimum(indices, 1)
            if name == "token_type_ids" and not any(content.slots):
                return tf.zeros_like(indices)
            # A pool of one entry for the padding, one for each slot, and the tokens of each.
            first = tf.constant([content.padding, *content.slots])
            if name == "offset_mapping":
                first = tf.stack([first, first], 1)
            rest = [
                content.tokens[number]
                if content.tokens
                else tf.fill(tf.shape(texts[number].ids), value)
                for number, value in zip(self._numbers, content.slots)
                if number >= 0
            ]
            return tf.gather(tf.concat([first, *rest], 0), indices)

        outputs = {name: output(name, content) for name, content in contents.items()}
        return outputs if self.padding else {n: places.with_values(x) for n, x in outputs.items()}

    @property
    def _all_slots(self) -> tuple[Slot, ...]:
        return self.lone_slots + self.slots

    @property
    def _numbers(self) -> list[int]:
        """Which text each slot holds, or -1 for a special token."""
        return [
            TEXT_NAMES.index(s.content) if s.content in TEXT_NAMES else -1 for s in self._all_slots
        ]

    def _content(self, name: str, texts: Sequence[Text]) -> _Content:
        numbers = self._numbers
        ids = [0 if isinstance(slot.content, str) else slot.content for slot in self._all_slots]
        return {
            "input_ids": _Content(self.pad_id, ids, [text.ids for text in texts]),
            "token_type_ids": _Content(0, [slot.type_id for slot in self._all_slots]),
            "attention_mask": _Content(0, [1] * len(ids)),
            "special_tokens_mask": _Content(1, [int(number < 0) for number in numbers]),
            "sequence_ids": _Content(-1, numbers),
            "offset_mapping": _Content(0, [0] * len(ids), [text.offsets for text in texts]),
            "word_ids": _Content(-1, [-1] * len(ids), [text.word_ids for text in texts]),
        }[name]

    def _places(self, texts: Sequence[Text]) -> tf.RaggedTensor:
        base, ones = 1 + len(self._all_slots), tf.ones_like(texts[0].lengths)
        starts, lengths = [], []
        for place, number in enumerate(self._numbers, start=1):
            starts.append(ones * place if number < 0 else texts[number].starts + base)
            lengths.append(ones if number < 0 else texts[number].lengths)
            base += 0 if number < 0 else tf.size(texts[number].ids)
        if (is_pair := texts[-1].is_given) is not None:
            # Each row has both sets of slots, and the one that it does not use is empty.
            uses = [1 - is_pair] * len(self.lone_slots) + [is_pair] * len(self.slots)
            lengths = [length * use for length, use in zip(lengths, uses)]
        flat_starts = tf.reshape(tf.stack(starts, 1), [-1])
        flat_lengths = tf.reshape(tf.stack(lengths, 1), [-1])
        splits, places = tf.raw_ops.RaggedRange(
            starts=flat_starts, limits=flat_starts + flat_lengths, deltas=1
        )
        row_splits = splits[:: len(self._all_slots)]
        row_splits.set_shape([None if ones.shape[0] is None else ones.shape[0] + 1])
        return ragged(places, row_splits)

    def _padded(self, places: tf.RaggedTensor) -> tf.Tensor:
        padded = rows.pad(places, self.width, 0, self.padding_side)
        if self.width is not None or self.multiple == 1:
            return padded
        more = -tf.shape(padded)[1] % self.multiple
        return tf.pad(padded, [[0, 0], [0, more] if self.padding_side == "right" else [more, 0]])

    def refuse_longer(self, texts: Sequence[Text]) -> list[Text]:
        """Checks that the rows fit `width`, since padding would silently cut them."""
        longest = tf.reduce_max(sum(text.lengths for text in texts) - self.spared(texts))
        longest += self.special_count
        message = [
            "encode: an example has ",
            longest,
            f" tokens, more than max_length={self.width}. Raise it, or pass truncation=True.",
        ]
        lengths = require(longest <= self.width, message, texts[0].lengths)
        return [texts[0]._replace(lengths=lengths), *texts[1:]]


def _special_count(slots: tuple[Slot, ...]) -> int:
    return sum(slot.content not in TEXT_NAMES for slot in slots)
