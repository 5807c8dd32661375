"""All that `apply` does only so that the iterator checkpoints of 0.1.0 restore.

A checkpoint names each dataset stage by those that follow it, and holds the elements between them.
So an element must keep the features that it had in 0.1.0, and can gain no others.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.tensors import (
    Features,
    flat_values,
    is_ragged,
    map_values,
    ragged,
    with_flat_values,
)
from tfpp.op.facts import is_hidden
from tfpp.plan.steps import NeededFeatures, Step
from tfpp.run.steps import handed_on

# For a hidden feature of small numbers: the int32 feature that it rides in, and from which bit.
Riders = Mapping[str, tuple[str, int]]

_EARLIER = (
    "This checkpoint has the dataset stages of tfpp 0.1.0, so the iterator goes on with those. "
    "With them ignore_errors drops whole batches, and a checkpoint may not restore if filter_length"
    " left out a whole batch just before. A new iterator has neither fault."
)


def emptying_unneeded(data: Features, needs: NeededFeatures) -> Features:
    """Like `handed_on`, but a feature that no later op needs stays, and takes next to no memory."""
    needed = handed_on(data, needs)
    return {
        key: needed[key] if key in needed else tf.nest.map_structure(_emptied, value)
        for key, value in data.items()
        if key in needed or not is_hidden(key)
    }


def _emptied(feature: Any) -> Any:
    if is_ragged(feature) and feature.uniform_row_length is None:
        return ragged(feature.values[:0], tf.zeros_like(feature.row_splits))
    is_text = isinstance(feature, (tf.Tensor, tf.RaggedTensor)) and feature.dtype == tf.string
    return map_values(tf.zeros_like, feature) if is_text else feature


def mounted(step: Step, rows: Features) -> tuple[Features, Riders]:
    """Moves what `windows` knows of each row's neighbours into unused bits of other features."""
    riders = {}
    for facts in step.op.facts.values() if step.name == "windows" else ():
        if found := facts.encoding:
            riders[found.gaps] = found.prefix + "sequence_ids", 2
            riders[found.split_words] = found.prefix + "word_ids", 28
    riders, rows = {key: riders[key] for key in riders if key in rows}, dict(rows)
    for key, (host, bit) in riders.items():
        rows[host] = map_values((flat_values(rows.pop(key)) * 2**bit).__add__, rows[host])
    return rows, riders


def restoring_either(iterator: Any, earlier: Callable[[], tf.data.Dataset]) -> None:
    """Makes an iterator switch to the `earlier` dataset if a checkpoint names that one's stages."""
    # A cycle would keep the iterator's threads alive until the next collection.
    same, restore = weakref.proxy(iterator), type(iterator)._restore_from_tensors

    def restore_either(tensors: Any) -> Any:
        try:
            return restore(same, tensors)
        except tf.errors.NotFoundError:
            same._create_iterator(earlier())
            restored = restore(same, tensors)
        warnings.warn(_EARLIER, stacklevel=1)
        return restored

    iterator._restore_from_tensors = restore_either


def dismounted(data: Features, riders: Riders) -> Features:
    for key, (host, bit) in riders.items():
        values = flat_values(data[host])
        # The items of a row all carry the same code.
        codes = tf.bitwise.right_shift(
            (values if is_ragged(data[host]) else values[..., :1]) + 1, bit
        )
        values -= codes * 2**bit
        data = {**data, key: with_flat_values(data[host], codes)}
        data[host] = with_flat_values(data[host], values)
    return data
