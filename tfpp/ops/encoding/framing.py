"""Lays texts out as a model's input: special tokens, type ids and padding."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import ragged
from tfpp.op import Tensor
from tfpp.tokenizers.description import Slot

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
        # Every output is read from a pool: one entry for the padding, one for each slot, and then
        # the tokens of the texts.
        places = self._places(texts)
        sizes = [tf.size(text.ids) for text in texts]
        slots = self.lone_slots + self.slots
        text_slots = {slot.content: slot for slot in slots}

        def pool(padding: int, specials: list[int], per_text: list[int]) -> list[tf.Tensor]:
            filled = [tf.fill([size], value) for size, value in zip(sizes, per_text)]
            return [[padding, *specials], *filled]

        count = len(slots)
        special_ids = [0 if slot.content in TEXT_NAMES else slot.content for slot in slots]
        pools = {
            "input_ids": lambda: [[self.pad_id, *special_ids], *(text.ids for text in texts)],
            "token_type_ids": lambda: pool(
                0,
                [slot.type_id for slot in slots],
                [text_slots[name].type_id for name in TEXT_NAMES[: len(texts)]],
            ),
            "special_tokens_mask": lambda: pool(1, [1] * count, [0, 0]),
            "sequence_ids": lambda: pool(-1, [-1] * count, [0, 1]),
            "offset_mapping": lambda: [[[0, 0]] * (1 + count), *(text.offsets for text in texts)],
            "word_ids": lambda: [[-1] * (1 + count), *(text.word_ids for text in texts)],
        }

        def output(name: str, indices: tf.Tensor) -> tf.Tensor:
            if name == "attention_mask":
                return tf.minimum(indices, 1)
            if name == "token_type_ids" and not any(slot.type_id for slot in slots):
                return tf.zeros_like(indices)
            return tf.gather(tf.concat(pools[name](), 0), indices)

        if self.padding is None:
            return {name: places.with_values(output(name, places.values)) for name in names}
        padded = self._padded(places)
        return {name: output(name, padded) for name in names}

    def _places(self, texts: Sequence[Text]) -> tf.RaggedTensor:
        slots = self.lone_slots + self.slots
        bases = [1 + len(slots), 1 + len(slots) + tf.size(texts[0].ids)]
        ones = tf.ones_like(texts[0].lengths)
        spans = {
            name: (text.starts + base, text.lengths)
            for name, text, base in zip(TEXT_NAMES, texts, bases)
        }
        starts, lengths = zip(
            *(
                spans[slot.content] if isinstance(slot.content, str) else (ones * place, ones)
                for place, slot in enumerate(slots, start=1)
            )
        )
        if (is_pair := texts[-1].is_given) is not None:
            # Each row has both sets of slots, and the one that it does not use is empty.
            uses = [1 - is_pair] * len(self.lone_slots) + [is_pair] * len(self.slots)
            lengths = tuple(length * use for length, use in zip(lengths, uses))
        flat_starts = tf.reshape(tf.stack(starts, 1), [-1])
        flat_lengths = tf.reshape(tf.stack(lengths, 1), [-1])
        splits, places = tf.raw_ops.RaggedRange(
            starts=flat_starts, limits=flat_starts + flat_lengths, deltas=1
        )
        row_splits = splits[:: len(slots)]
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
