"""Makes a row of each entry of a list."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph.runs import count_up
from tfpp.op import Expand, Features, check_keys, register, vocabulary_of
from tfpp.op.examples import Items, as_lists, read_items
from tfpp_registry.errors import missing_key


@register("explode")
def explode(key: str | Sequence[str], *, index_key: str | None = None) -> Expand:
    """Makes a row of each entry of a list, with the example's other features. Needs `apply`.

    `explode("choices", index_key="choice")` turns choices = ["a", "b"] into one row with
    choices = "a" and choice = 0, and one with choices = "b" and choice = 1. An empty list gives no
    row. Several keys, or the lists of a nested dict, are divided together and must be equally long.
    """
    keys = check_keys(key)
    index_keys = check_keys([index_key]) if index_key is not None else []

    def divide(data: Features) -> Features:
        for name in (name for name in keys if name not in data):
            raise missing_key(name, data)
        lists = {
            name: tf.nest.map_structure(
                lambda part, name=name: read_items({name: part}, name), data[name]
            )
            for name in keys
        }
        first = tf.nest.flatten(lists)[0]
        lists.update(dict.fromkeys(index_keys, Items(count_up(0, first.counts), first.splits)))
        return tf.nest.map_structure(lambda items: as_lists(items.values, items.splits), lists)

    facts = {name: vocabulary_of(name) for name in keys}
    return Expand(divide, keys, [*keys, *index_keys], facts, batchable=True)
