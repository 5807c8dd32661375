"""The op that makes a row of each entry of a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.ranges import count_up
from tfpp.op import Expand, Features, check_keys, register, vocabulary_of
from tfpp.op.lists import Items, as_lists, read_items
from tfpp_registry.errors import missing_key


@register("explode")
def explode(key: str | Sequence[str], *, index_key: str | None = None) -> Expand:
    """Makes a separate row of each entry of a list, for example to score each choice of a question.

    Every row also gets the example's other features. An empty list gives no row.

    It changes the number of examples, so it runs under `tfpp.iterate`, `tfpp.load` and
    `tfpp.apply`, but not in the function that `tfpp.get_preprocess_fn` returns.

    Example:

        explode("choices", index_key="choice")
        in:  {"id": 7, "choices": ["tea", "milk"]}
        out: {"id": 7, "choices": "tea", "choice": 0}
        out: {"id": 7, "choices": "milk", "choice": 1}

    Args:
        key: The feature with the list. Several keys, or the lists of a nested dict, are divided
            together and must be equally long.
        index_key: If given, each entry's index in its list is written under this name.
    """
    keys = check_keys(key)
    index_keys = check_keys([index_key]) if index_key is not None else []

    def divide(data: Features) -> Features:
        lists = {name: _read_lists(data, name) for name in keys}
        if index_key is not None:
            first = tf.nest.flatten(lists)[0]
            lists[index_key] = Items(count_up(0, first.counts), first.splits)
        return tf.nest.map_structure(lambda items: as_lists(items.values, items.splits), lists)

    facts = {name: vocabulary_of(name) for name in keys}
    return Expand(divide, keys, [*keys, *index_keys], facts, batchable=True)


def _read_lists(data: Features, key: str) -> Any:
    """Returns the Items of a feature, or a nest of them if the feature is nested."""
    if key not in data:
        raise missing_key(key, data)
    return tf.nest.map_structure(lambda part: read_items({key: part}, key), data[key])
