"""Reads the features that `encode` or `windows` wrote, for the ops that label their tokens."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.tensors import as_rows
from tfpp.op import Features, Tensor, all_facts, default_key, facts_of, is_batched, read_tokens
from tfpp.op.facts import EncodingFacts
from tfpp_registry import ConfigError


def latest_encoding() -> EncodingFacts:
    """Returns the facts of the latest `encode` or `windows`, or empty ones if there is none."""
    for facts in reversed([*all_facts().values(), facts_of(default_key())]):
        if facts.encoding:
            return facts.encoding
    return EncodingFacts()


def read_output(data: Features, prefix: str, name: str) -> Tensor:
    """Returns one of the encoder's outputs, or raises and names the option that writes it."""
    if prefix + name not in data:
        option = "return_offsets_mapping" if name == "offset_mapping" else f"return_{name}"
        raise ConfigError(
            f"there is no feature {prefix + name!r}; pass {option}=True to encode or windows."
        )
    return read_tokens(data, prefix + name)


def read_edge_codes(data: Features, key: str) -> tf.Tensor:
    """Returns a column with each row's number from `edges`, or 0 if no encoder wrote one."""
    if key not in data:
        return tf.zeros([1, 1], tf.int32)
    return rows.pad(to_matrix(data[key], 0), 1, 0)


def to_matrix(feature: Tensor, padding: int | str) -> tf.Tensor:
    """Returns a dense matrix with a row for each example, whether or not the op has a batch."""
    if feature.shape.rank != 1 + is_batched():
        raise ConfigError("it takes one row for each example, so encode one text or pair in each.")
    return rows.pad(as_rows(feature)[0], None, padding)
