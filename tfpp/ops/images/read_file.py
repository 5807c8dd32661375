"""The op `read_file`, for data sets that hold the paths of their images."""

from __future__ import annotations

import os

import tensorflow as tf

from tfpp.graph.tensors import map_values
from tfpp.op import Features, Map, check_keys, read_text, register
from tfpp_registry import ConfigError


@register("read_file")
def read_file(key: str, root: str | None = None) -> Map:
    """Replaces a path, or each of a list of paths, by the bytes of that file.

    `read_file('image', '/data/coco')` turns "train/1.jpg" into the content of
    /data/coco/train/1.jpg. A path may be local or start with gs://. An empty path stays empty.

    Args:
        root: The folder at which relative paths start. The default is the working directory.
    """
    check_keys([key])
    if not isinstance(root, (str, type(None))):
        raise ConfigError(f"root must be a folder, not {root!r}.")
    start = os.path.join(os.path.expanduser(root or ""), "")

    def read_one(path: tf.Tensor) -> tf.Tensor:
        is_absolute = tf.strings.regex_full_match(path, r"(/|\w+://)\C*")
        whole = tf.where(is_absolute, path, start + path)
        return tf.cond(path == "", lambda: path, lambda: tf.io.read_file(whole))

    def read_all(paths: tf.Tensor) -> tf.Tensor:
        if paths.shape.rank == 0:
            return read_one(paths)
        files = tf.map_fn(read_one, tf.reshape(paths, [-1]))
        return tf.ensure_shape(tf.reshape(files, tf.shape(paths)), paths.shape)

    def op(data: Features) -> Features:
        return {key: map_values(read_all, read_text(data, key))}

    return Map(op, reads=[key], writes=[key], batchable=True)
