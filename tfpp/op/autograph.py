"""Applies AutoGraph to users' functions, so that they may branch on tensors as in Dataset.map."""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow as tf

_autograph = tf.__internal__.autograph
# This is read outside any trace, where AutoGraph is neither switched on nor off.
_CONVERT_BY_DEFAULT = _autograph.control_status_ctx()


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that can be traced. tfpp's own need no conversion, which is slow."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        # In a TF1 graph, `==` would compare the tensors' identities, so all code is converted.
        equality = tf.autograph.experimental.Feature.EQUALITY_OPERATORS
        return functools.partial(tf.autograph.to_graph(_call, True, equality), function)
    is_built_in = (getattr(function, "__module__", None) or "").startswith("tfpp.")
    if is_built_in or tf.executing_eagerly():
        return function
    return _autograph.tf_convert(function, _CONVERT_BY_DEFAULT)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
