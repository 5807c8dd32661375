"""Ops that choose and copy features."""

from __future__ import annotations

import tensorflow as tf

from tfpp.ops.base import Features, Op, register, touching
from tfpp.ops.token_keys import record_copy
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


def _check_names(keys: tuple[str, ...]) -> None:
    for key in keys:
        if not isinstance(key, str):
            raise ConfigError(f"give each key as its own string, as in ('a', 'b'), not {key!r}.")


@register("keep")
def keep(*keys: str) -> Op:
    """Keeps only the named features. As in big_vision, a name that is absent is no error."""
    _check_names(keys)
    return lambda data: {key: value for key, value in data.items() if key in keys}


@register("drop")
def drop(*keys: str) -> Op:
    """Removes the named features. As in big_vision, a name that is absent is no error."""
    _check_names(keys)

    def op(data: Features) -> Features:
        return {key: value for key, value in data.items() if key not in keys}

    return touching(op, *keys)


@register("copy")
def copy(inkey: str, outkey: str) -> Op:
    """Copies a feature. Copied tokens keep their tokenizer's special ids."""
    _check_names((inkey, outkey))
    record_copy(inkey, outkey)

    def op(data: Features) -> Features:
        if inkey not in data:
            raise missing_key(inkey, data)
        # A nested dict is rebuilt, so that an op that changes the copy spares the original.
        return {**data, outkey: tf.nest.map_structure(lambda leaf: leaf, data[inkey])}

    return touching(op, inkey, outkey)
