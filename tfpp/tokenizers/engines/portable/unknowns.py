"""Handles the characters that a BPE or unigram model has no piece for."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable import utf8
from tfpp.tokenizers.engines.portable.stream import (
    ABSORBED,
    indices_where,
    previous,
    select,
    splice,
)
from tfpp.tokenizers.engines.portable.unsupported import unsupported_error

_NEVER_IN_UTF8 = (0xC0, 0xC1, *range(0xF5, 0x100))


class UnknownChars:
    """Turns each into its fallback bytes if the model has those, or else into the unknown token."""

    def __init__(
        self, unk_id: int, fuse: bool, byte_ids: Sequence[int], pieces: Sequence[bytes]
    ) -> None:
        for byte, id_ in enumerate(byte_ids):
            if id_ == steps.NO_ID and byte not in _NEVER_IN_UTF8 and bytes([byte]) not in pieces:
                raise unsupported_error(f"byte fallback without the piece <0x{byte:02X}>")
        self._unk_id, self._fuse = unk_id, fuse
        self._byte_ids = constant(byte_ids, tf.int32) if byte_ids else None

    def finish(self, ids: tf.Tensor, is_unknown: tf.Tensor, stream: tf.Tensor) -> tf.Tensor:
        """Returns a stream of ids, given an id or ABSORBED for each item of `stream`."""
        ids, is_unknown, stream = select(tf.not_equal(ids, ABSORBED), ids, is_unknown, stream)
        if self._byte_ids is None:
            ids = tf.where(is_unknown, self._unk_id, ids)
            return select(~(is_unknown & previous(is_unknown)), ids)[0] if self._fuse else ids
        unknown = indices_where(is_unknown)
        chars = tf.gather(stream, unknown)
        ends = tf.cumsum(utf8.sizes(chars))
        byte_ids = tf.gather(self._byte_ids, utf8.encode(chars))
        return splice(ids, unknown, unknown + 1, byte_ids, ends - utf8.sizes(chars), ends)
