"""Serializes tf.train.Example a batch at a time.

The protobuf library converts ids one by one, which takes longer than tokenizing them. Here NumPy
encodes all of a batch's values at once, and Python only wraps each example's slice.
"""

from __future__ import annotations

import functools

import numpy as np

from tfpp.data.columns import cut

# The field numbers of tf.train.Feature. All other fields of an Example are 1 or 2.
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


def feature_entries(name: str, values: np.ndarray, bounds: np.ndarray) -> list[bytes]:
    """Returns, for each span of `values`, the entry that stores it in an Example under `name`."""
    if values.dtype == object:
        items = [_header(1, len(value)) + value for value in values.tolist()]
        kind, payloads = _BYTES_LIST, [b"".join(span) for span in cut(items, bounds)]
    elif values.dtype == np.float32:
        kind, payloads = _FLOAT_LIST, cut(values.astype("<f4").tobytes(), bounds * 4)
    else:
        encoded, ends = _varints(values)
        kind, payloads = _INT64_LIST, cut(encoded, ends[bounds])
    return [_entry_header(name, kind, len(payload)) + payload for payload in payloads]


def example(entries: tuple[bytes, ...]) -> bytes:
    features = b"".join(entries)
    return _header(1, len(features)) + features


def _varints(values: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Returns the integers at 7 bits a byte, and the offset of each and of the end."""
    is_small = values.size == 0 or (values.min() >= 0 and values.max() < 2**32)
    rest: np.ndarray = (
        values.astype(np.uint32) if is_small else values.astype(np.int64).view(np.uint64)
    )
    width = max(1, -(-int(rest.max(initial=0)).bit_length() // 7))
    lengths = np.ones(len(values), np.uint8)
    places = []
    for _ in range(width - 1):
        continues = (rest > 127).view(np.uint8)
        places.append(rest.astype(np.uint8) | continues * 128)
        lengths += continues
        rest >>= 7
    places.append(rest.astype(np.uint8))
    offsets = np.zeros(len(values) + 1, np.intp)
    offsets[1:] = lengths
    np.cumsum(offsets, out=offsets)
    encoded = np.empty(offsets[-1] + width, np.uint8)
    # A short number spills into its neighbours, whose own bytes a later pass writes over it.
    for place in reversed(range(width)):
        encoded[place:][offsets[:-1]] = places[place]
    return encoded[: offsets[-1]].tobytes(), offsets


@functools.lru_cache(maxsize=2**14)
def _entry_header(name: str, kind: int, size: int) -> bytes:
    """Everything that comes before a list's payload of `size` bytes."""
    header = _header(1, size) if size and kind != _BYTES_LIST else b""
    header = _header(kind, len(header) + size) + header
    header = _header(2, len(header) + size) + header
    header = _header(1, len(name.encode())) + name.encode() + header
    return _header(1, len(header) + size) + header


@functools.lru_cache(maxsize=2**14)
def _header(field: int, size: int) -> bytes:
    """The tag and the length of a length-delimited field."""
    header = bytearray([field << 3 | 2])
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size])
