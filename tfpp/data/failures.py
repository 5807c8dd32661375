"""Finds the bad examples in a batch that cannot be read, or on which the ops fail."""

from __future__ import annotations

import re
from typing import Callable, TypeVar

import numpy as np
import tensorflow as tf

from tfpp.data.schema.types import BadExampleError

_Result = TypeVar("_Result")

# The errors that a bad example can cause. A lack of memory or a failing disk is not among them.
DATA_ERRORS = (
    BadExampleError,
    tf.errors.InvalidArgumentError,
    tf.errors.OutOfRangeError,
    tf.errors.DataLossError,
    tf.errors.UnknownError,
)


def run_on_good_examples(
    run: Callable[[np.ndarray], _Result],
    count: int,
    on_failure: Callable[[int, str], object] = lambda index, cause: None,
) -> tuple[_Result, dict[int, str]]:
    """Runs a function on some examples. If it fails, bisects them to find the bad ones.

    Args:
        run: Takes the ascending indices of some of the examples.
        count: The number of examples.
        on_failure: Is called with each bad example's index and cause, in order. It may raise to
            end the search.

    Returns:
        The result for the good examples, and the cause for each bad one by its index.
    """
    causes: dict[int, str] = {}
    pending = [(0, count)]
    while pending:
        start, end = pending.pop()
        try:
            result = run(np.arange(start, end))
            if end - start == count:
                return result, causes
        except DATA_ERRORS as error:
            if end - start == 1:
                causes[start] = describe_error(error)
            elif end > start:
                middle = (start + end) // 2
                pending += [(middle, end), (start, middle)]
        # This is outside the `except`, so that what it raises is not chained to TensorFlow's error.
        if end - start == 1 and start in causes:
            on_failure(start, causes[start])
    return run(np.delete(np.arange(count), list(causes))), causes


def describe_error(error: Exception) -> str:
    """Returns an error's message for display, without TensorFlow's graph nodes and tracebacks.

    TensorFlow offers the cause only inside this text, whose form changes between its versions. So
    no decision may depend on the result.
    """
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
