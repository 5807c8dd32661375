"""Numbers that stand for texts."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.tensors import map_values
from tfpp.op import Map, on_feature, read_text, register

# big_vision's SipHash key, on which the ids in its stored predictions depend.
_KEY = [3714561454027272724, 8800639020734831960]


@register("strong_hash")
def strong_hash(*, key: str | None = None, inkey: str = "tfds_id", outkey: str = "tfds_id") -> Map:
    """Turns each text into a non-negative int64, the same one as in big_vision."""

    def hashed(texts: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_hash_bucket_strong(texts, tf.int64.max, _KEY)

    source, target = key or inkey, key or outkey
    return on_feature(
        lambda texts: map_values(hashed, texts), source, target, reader=read_text, batchable=True
    )
