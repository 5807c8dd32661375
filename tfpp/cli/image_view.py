"""Finds the images among a batch's features, and describes each in one line of text."""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.schema.columns import Column
from tfpp.ops.images.headers import FORMATS, read_headers
from tfpp.tokenizers.engines import native

# An example with no more values than this is printed in full.
_MAX_PRINTED_VALUES = 256


class PixelSummary(NamedTuple):
    """What is printed in place of one example's pixels or patches, which are too many."""

    shape: tuple[int | None, ...]
    text: str
    # Tells apart images that have the same text, such as mirrored ones.
    checksum: int


def has_pixels(column: Column) -> bool:
    """Whether a feature has images, or patches of them, and not tokens, offsets or masks."""
    dtype, rank = column.values.dtype, len(column.axes)
    is_like_pixels = dtype.kind == "f" or dtype == np.uint8
    has_shape = dtype.kind != "O" and rank >= (2 if is_like_pixels else 3)
    return has_shape and len(column.values) > _MAX_PRINTED_VALUES * column.size


def slice_example(column: Column, example: int) -> tuple[np.ndarray, tuple[int | None, ...]]:
    """Returns one example's flat values, and its shape, with None where an axis is ragged."""
    start, end, shape = example, example + 1, []
    for axis in column.axes:
        if isinstance(axis, int):
            lengths = {axis}
            start, end = start * axis, end * axis
        else:  # A ragged axis is an array of row splits.
            lengths = set(np.diff(axis[start : end + 1]).tolist())
            start, end = axis[start], axis[end]
        shape.append(lengths.pop() if len(lengths) == 1 else None)
    return column.values[start:end], tuple(shape)


def summarize_pixels(column: Column) -> list[PixelSummary]:
    """Returns a summary of each example in a column."""
    result = []
    for example in range(column.size):
        values, shape = slice_example(column, example)
        text = "empty"
        if values.size:
            text = format_value_range(values.min(), values.max(), values.mean(dtype=np.float64))
        result.append(PixelSummary(shape, text, zlib.crc32(values.tobytes())))
    return result


def format_value_range(low: float, high: float, mean: float) -> str:
    return f"from {low:.3g} to {high:.3g}, with a mean of {mean:.3g}"


def describe_file(file: bytes) -> str | None:
    """Returns text such as "JPEG of 375 × 500", or None if the bytes are not an image file."""
    # A text may start with "BM", but every image's header has a zero byte.
    if not native.is_installed() or b"\0" not in file:
        return None
    header = read_headers(tf.constant(file))
    if not header.format:
        return None
    height, width = header.stored_size.numpy()
    turned = f", EXIF orientation {header.orientation}" if header.orientation > 1 else ""
    return f"{FORMATS[header.format]} of {height} × {width}{turned}, {len(file):,} bytes"
