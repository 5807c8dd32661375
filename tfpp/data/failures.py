"""Finds the examples of a batch on which ops fail."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfpp.graph.batches import take_examples
from tfpp.graph.tensors import Features

# What an example can cause, unlike a lack of memory or a cancelled iterator.
DATA_ERRORS = (
    tf.errors.InvalidArgumentError,
    tf.errors.OutOfRangeError,
    tf.errors.DataLossError,
    tf.errors.UnknownError,
)


def failures(
    run: Callable[[Features, tf.Tensor], Any], batch: Features, seeds: tf.Tensor
) -> Iterator[tuple[int, str]]:
    """Yields the index of each example on which `run` fails, and the cause, by halving."""
    spans = [(0, len(seeds))]
    while spans:
        start, end = spans.pop()
        indices = np.arange(start, end)
        try:
            run(take_examples(batch, indices), tf.gather(seeds, indices))
        except DATA_ERRORS as error:
            if end - start == 1:
                yield start, message_of(error)
            elif end > start:
                spans += [((start + end) // 2, end), (start, (start + end) // 2)]


def message_of(error: tf.errors.OpError) -> str:
    """Returns an error's message, without the graph nodes that TensorFlow wraps it in."""
    message = re.sub(r"\{\{[^}]*\}\}|\s*\[\[.*|\s*\[Op:.*", "", error.message, flags=re.DOTALL)
    message = re.sub(r"(?s).*with iterator: \S+", "", message)
    message = re.sub(r"(?s).*Detected at node [^\n]*\n(?:(?:[ <][^\n]*)?\n)*", "", message).strip()
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message, re.DOTALL):
        # Assert prints its text with C's escapes, byte by byte.
        data = asserted[1].encode().decode("unicode_escape").encode("latin-1")
        return data.decode(errors="backslashreplace")
    return message
