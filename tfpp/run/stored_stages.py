"""What `apply` does only so that the iterator checkpoints of 0.1.0 still restore.

A checkpoint names each dataset stage by the stages that follow it, and holds the elements between
them. So an element must keep the features that it had in 0.1.0, and can gain no others.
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
from tfpp.run.steps import drop_unneeded

# For each embedded hidden feature: the int32 feature that holds it, and its lowest bit there.
EmbeddedBits = Mapping[str, tuple[str, int]]

_LAYOUT_1_WARNING = (
    "This checkpoint has the dataset stages of tfpp 0.1.0, so the iterator goes on with those. "
    "With them ignore_errors drops whole batches, and a checkpoint may not restore if filter_length"
    " left out a whole batch just before. A new iterator has neither fault."
)


def empty_unneeded(data: Features, needs: NeededFeatures) -> Features:
    """Keeps each feature that no later op needs, but with content that takes little memory."""
    needed = drop_unneeded(data, needs)
    return {
        key: needed[key] if key in needed else tf.nest.map_structure(_empty, value)
        for key, value in data.items()
        if key in needed or not is_hidden(key)
    }


def _empty(feature: Any) -> Any:
    if is_ragged(feature) and feature.uniform_row_length is None:
        return ragged(feature.values[:0], tf.zeros_like(feature.row_splits))
    is_text = isinstance(feature, (tf.Tensor, tf.RaggedTensor)) and feature.dtype == tf.string
    return map_values(tf.zeros_like, feature) if is_text else feature


def embed_hidden(step: Step, rows: Features) -> tuple[Features, EmbeddedBits]:
    """Moves the hidden features of `windows` into unused high bits of two of its other features.

    They hold a small number for each row, about the text that was cut off at its ends.
    """
    if step.name != "windows":
        return rows, {}
    targets = {}
    for facts in step.op.facts.values():
        if encoding := facts.encoding:
            targets[encoding.gaps] = encoding.prefix + "sequence_ids", 2
            targets[encoding.split_words] = encoding.prefix + "word_ids", 28
    embedded = {key: target for key, target in targets.items() if key in rows}
    rows = dict(rows)
    for key, (holder, bit) in embedded.items():
        values = flat_values(rows.pop(key)) * 2**bit + flat_values(rows[holder])
        rows[holder] = with_flat_values(rows[holder], values)
    return rows, embedded


def extract_hidden(data: Features, embedded: EmbeddedBits) -> Features:
    """Undoes `embed_hidden`."""
    for key, (holder, bit) in embedded.items():
        values = flat_values(data[holder])
        # All the items of a row hold the same number. Their own values start at -1, hence the + 1.
        sample = values if is_ragged(data[holder]) else values[..., :1]
        numbers = tf.bitwise.right_shift(sample + 1, bit)
        data = {
            **data,
            key: with_flat_values(data[holder], numbers),
            holder: with_flat_values(data[holder], values - numbers * 2**bit),
        }
    return data


def fall_back_to_layout_1(iterator: Any, build_layout_1: Callable[[], tf.data.Dataset]) -> None:
    """Makes an iterator switch to the stages of 0.1.0 if it is restored from their checkpoint.

    Users call `tf.train.Checkpoint` themselves, and TensorFlow has no public hook into restoring
    an iterator. So this replaces a private method, on this one iterator.
    """
    # A reference cycle would keep the iterator's threads alive until the next garbage collection.
    proxy, restore = weakref.proxy(iterator), type(iterator)._restore_from_tensors

    def restore_either_layout(tensors: Any) -> Any:
        try:
            return restore(proxy, tensors)
        except tf.errors.NotFoundError:
            proxy._create_iterator(build_layout_1())
            restored = restore(proxy, tensors)
        warnings.warn(_LAYOUT_1_WARNING, stacklevel=1)
        return restored

    iterator._restore_from_tensors = restore_either_layout
