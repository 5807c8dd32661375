"""The op that writes the choices of a question as one text."""

from __future__ import annotations

import string

import tensorflow as tf

from tfpp.graph.checks import require_all
from tfpp.op import Features, Map, Random, check_keys, example_rank, read, read_text, register
from tfpp.op.lists import as_feature, read_items
from tfpp.ops.features.list_entries import random_order
from tfpp_registry import ConfigError

_LETTERS = list(string.ascii_uppercase)


@register("sci_qa_choices_shuffle")
def sci_qa_choices_shuffle(
    choice_str_inkey: str = "choices",
    ans_inkey: str = "answer",
    indexed_choices_outkey: str = "indexed_choices",
    indexed_answer_outkey: str = "indexed_answer",
) -> Map:
    """Shuffles the choices of a multiple-choice question, and writes them as one lettered text.

    This is how big_vision prepares ScienceQA. A question may have up to 26 choices.

    Example, for one seed:

        sci_qa_choices_shuffle
        in:  {"choices": ["apple", "pear"], "answer": 1}
        out: {"indexed_choices": "(A) pear, (B) apple", "indexed_answer": "A"}

    Args:
        choice_str_inkey: The feature with the list of choices.
        ans_inkey: The feature with the index of the right choice, from 0.
        indexed_choices_outkey: Where to write the lettered choices.
        indexed_answer_outkey: Where to write the letter of the right choice.
    """
    sources = [choice_str_inkey, ans_inkey]
    targets = [indexed_choices_outkey, indexed_answer_outkey]
    check_keys(sources + targets)
    random = Random()

    def op(data: Features) -> Features:
        texts, answers = read_text(data, choice_str_inkey), read(data, ans_inkey)
        if example_rank(texts, choice_str_inkey) != 1:
            raise ConfigError(f"{choice_str_inkey!r} must hold one list of texts for each example.")
        if not answers.dtype.is_integer or example_rank(answers, ans_inkey):
            raise ConfigError(f"{ans_inkey!r} must hold the number of the right choice, from 0.")
        choices = read_items(data, choice_str_inkey)
        answers = tf.reshape(tf.cast(answers, tf.int64), [-1])
        counts = require_all(
            choices.counts,
            (answers >= 0) & (answers < choices.counts) & (choices.counts <= len(_LETTERS)),
            f"sci_qa_choices_shuffle: {ans_inkey!r} must be the number of a choice, from 0, and "
            f"there may be {len(_LETTERS)} choices.",
        )
        order = random_order(tf.reshape(random.seeds(), [-1]), counts)
        order = tf.RaggedTensor.from_tensor(order, counts)
        rows = order.value_rowids()
        letters = tf.gather(_LETTERS, tf.ragged.range(counts).values)
        picked = tf.gather(choices.values, tf.gather(choices.starts, rows) + order.values)
        lettered = order.with_values(tf.strings.join(["(", letters, ") ", picked]))
        right_letters = tf.boolean_mask(letters, order.values == tf.gather(answers, rows))
        return {
            indexed_choices_outkey: as_feature(tf.strings.reduce_join(lettered, 1, separator=", ")),
            indexed_answer_outkey: as_feature(right_letters),
        }

    return Map(op, sources, targets, batchable=True)
