"""Finds the one colour that a PNG or a GIF may declare to be transparent.

Pillow's `convert("RGB")` drops an alpha channel, but remembers such a colour. Most of transformers'
processors then whiten every pixel that has it, even where another entry of the palette gave it.
Decoded pixels therefore do not show which colour it is, and it has to be read from the file.
"""

from __future__ import annotations

import tensorflow as tf

_NO_COLOR = [-1, -1, -1]
_PNG_GREY, _PNG_PALETTE, _PNG_ALPHA = 0, 3, 4
_GIF_EXTENSION, _GIF_FRAME, _GIF_END = b"!,;"
_GIF_GRAPHIC_CONTROL = 0xF9
# Zeros after a file let a damaged one be read past its end, by as much as a palette and a block.
_PADDING = 1024

# TensorFlow visits every node of a branch that is not taken. If these functions were inlined, they
# would slow down each JPEG.
_as_one_node = tf.function(autograph=False, experimental_attributes={"_noinline": True})


@_as_one_node
def find_in_png(file: tf.Tensor) -> tf.Tensor:
    """Returns the colour as int32 [3], or -1s if the file's transparency is of another kind."""
    size = tf.strings.length(file)

    def read(start: tf.Tensor | int, count: tf.Tensor | int, padded_to: int) -> tf.Tensor:
        part = tf.strings.substr(file, tf.minimum(start, size), count)
        return tf.cast(tf.io.decode_raw(part, tf.uint8, fixed_length=padded_to), tf.int32)

    def chunk_length(start: tf.Tensor) -> tf.Tensor:
        length = tf.reduce_sum(read(start, 4, 4) * [2**24, 2**16, 2**8, 1])
        return tf.clip_by_value(length, 0, size)

    def find_chunk(name: str) -> tf.Tensor:
        def is_other(start: tf.Tensor) -> tf.Tensor:
            found = tf.strings.substr(file, tf.minimum(start + 4, size), 4)
            return (found != name) & (found != "")

        # A chunk has its length and its name before its data, and a checksum after it.
        return tf.while_loop(is_other, lambda at: [at + 12 + chunk_length(at)], [tf.constant(8)])[0]

    def declared_color() -> tf.Tensor:
        start = find_chunk("tRNS")
        length = chunk_length(start)
        values = read(start + 8, length, 256)
        # Without a palette, the chunk holds samples of 16 bits. Pillow compares their low bytes.
        sample = tf.where(color_type == _PNG_GREY, values[1], values[1:6:2])
        # With one, it holds each entry's alpha. All must be opaque but one, which is clear.
        is_clear = (values < 255) & (tf.range(256) < length)
        index = tf.argmax(is_clear)
        is_one_color = (tf.math.count_nonzero(is_clear) == 1) & (values[index] == 0)
        palette = tf.reshape(read(find_chunk("PLTE") + 8, 768, 768), [256, 3])
        entry = tf.where(is_one_color, palette[index], _NO_COLOR)
        return tf.where(color_type == _PNG_PALETTE, entry, sample)

    color_type = read(25, 1, 1)[0]
    return tf.cond(color_type < _PNG_ALPHA, declared_color, lambda: tf.constant(_NO_COLOR))


@_as_one_node
def find_in_gif(file: tf.Tensor) -> tf.Tensor:
    """Returns the colour as int32 [3]. The first frame must have a transparent one."""
    size = tf.strings.length(file)
    data = tf.io.decode_raw(file + "\0" * _PADDING, tf.uint8)

    def byte(place: tf.Tensor | int) -> tf.Tensor:
        return tf.cast(tf.gather(data, place), tf.int32)

    def palette_size(flags: tf.Tensor) -> tf.Tensor:
        return tf.where(flags >= 0x80, 6 * 2 ** (flags % 8), 0)

    def is_before_frame(place: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return (place < size) & (byte(place) != _GIF_FRAME) & (byte(place) != _GIF_END)

    def skip_block(place: tf.Tensor, index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_extension = byte(place) == _GIF_EXTENSION
        is_control = is_extension & (byte(place + 1) == _GIF_GRAPHIC_CONTROL)
        index = tf.where(is_control & (byte(place + 3) % 2 == 1), byte(place + 6), index)
        # An extension is a row of parts that each start with their length, up to an empty one.
        (end,) = tf.while_loop(
            lambda at: is_extension & (byte(at) > 0), lambda at: [at + 1 + byte(at)], [place + 2]
        )
        return tf.where(is_extension, end, place) + 1, index

    global_size = palette_size(byte(10))
    frame, index = tf.while_loop(is_before_frame, skip_block, (13 + global_size, tf.constant(0)))
    local_size = palette_size(byte(frame + 9))
    start = tf.where(local_size > 0, frame + 10, 13)
    entries = tf.where(local_size > 0, local_size, global_size) // 3
    # An index beyond the palette is black. With no palette at all, it is a shade of grey.
    beyond = tf.where(entries > 0, 0, index)
    return tf.where(index < entries, byte(start + 3 * index + tf.range(3)), beyond)
