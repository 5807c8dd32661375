"""Finds the examples that cannot be read, or on which the ops fail."""

from __future__ import annotations

import re
from typing import Callable, TypeVar

import numpy as np
import tensorflow as tf

from tfpp.data.schema.types import MisfitError

_Result = TypeVar("_Result")

# What an example can cause, unlike a lack of memory or a failing disk.
DATA_ERRORS = (
    MisfitError,
    tf.errors.InvalidArgumentError,
    tf.errors.OutOfRangeError,
    tf.errors.DataLossError,
    tf.errors.UnknownError,
)


def without_failures(
    run: Callable[[np.ndarray], _Result],
    count: int,
    on_failure: Callable[[int, str], object] = lambda index, cause: None,
) -> tuple[_Result, dict[int, str]]:
    """Runs a function on some examples. If it fails, bisects them to find the bad ones.

    Args:
        run: Takes the indices of some of the examples.
        count: The number of examples.
        on_failure: Is told of each bad example as it is found, and may raise to end the search.

    Returns:
        The result for the good examples, and the cause for each bad one by its index.
    """
    causes: dict[int, str] = {}
    spans = [(0, count)]
    while spans:
        start, end = spans.pop()
        try:
            result = run(np.arange(start, end))
            if end - start == count:
                return result, causes
        except DATA_ERRORS as error:
            if end - start == 1:
                causes[start] = message_of(error)
            elif end > start:
                spans += [((start + end) // 2, end), (start, (start + end) // 2)]
        if end - start == 1 and start in causes:
            on_failure(start, causes[start])
    return run(np.delete(np.arange(count), list(causes))), causes


def message_of(error: Exception) -> str:
    """Returns an error's message, without the graph nodes that TensorFlow wraps it in."""
    if not isinstance(error, tf.errors.OpError):
        return str(error)
    message = re.sub(r"\{\{[^}]*\}\}|\s*\[\[.*|\s*\[Op:.*", "", error.message, flags=re.DOTALL)
    message = re.sub(r"(?s).*with iterator: \S+", "", message)
    message = re.sub(r"(?s).*Detected at node [^\n]*\n(?:(?:[ <][^\n]*)?\n)*", "", message).strip()
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message, re.DOTALL):
        # Assert prints its text with C's escapes, byte by byte.
        data = asserted[1].encode().decode("unicode_escape").encode("latin-1")
        return data.decode(errors="backslashreplace")
    return message
