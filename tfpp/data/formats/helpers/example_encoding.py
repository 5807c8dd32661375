"""Serializes tf.train.Example a batch at a time.

The protobuf library converts ids one by one, which takes longer than tokenizing them. Here NumPy
encodes all of a batch's values at once, and each distinct header is made once. What is left for
each example is to slice and join bytes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Callable, NamedTuple

import numpy as np

from tfpp.data.schema.columns import split_at

# The field numbers of tf.train.Feature. All other fields of an Example are 1 or 2.
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


class EncodedFeature(NamedTuple):
    """One feature of each example in a batch, encoded as an entry of the Example's map.

    Attributes:
        headers: For each example, the tags and lengths that come before its values.
        payloads: For each example, its encoded values.
        sizes: For each example, the length of both together.
    """

    headers: list[bytes]
    payloads: list[bytes]
    sizes: np.ndarray


def encode_feature(name: str, values: np.ndarray, bounds: np.ndarray) -> EncodedFeature:
    """Encodes one feature. Example i has the values from `bounds[i]` up to `bounds[i + 1]`."""
    if values.dtype == object:
        texts = values.tolist()
        headers = make_headers(_first_field, measure_sizes(texts))[0]
        kind, payloads = _BYTES_LIST, list(map(bytes.__add__, headers, texts))
        if not np.array_equal(bounds, np.arange(len(texts) + 1)):
            payloads = list(map(b"".join, split_at(payloads, bounds)))
        sizes = measure_sizes(payloads)
    else:
        if values.dtype == np.float32:
            kind, encoded, ends = _FLOAT_LIST, values.astype("<f4").tobytes(), bounds * 4
        else:
            encoded, offsets = _encode_varints(values)
            kind, ends = _INT64_LIST, offsets[bounds]
        payloads, sizes = split_at(encoded, ends), np.diff(ends)
    headers, header_sizes = make_headers(functools.partial(_entry_header, name, kind), sizes)
    return EncodedFeature(headers, payloads, sizes + header_sizes)


def encode_examples(features: Sequence[EncodedFeature]) -> list[bytes]:
    """Joins encoded features into one serialized Example for each example."""
    headers = make_headers(_first_field, np.sum([entries.sizes for entries in features], 0))[0]
    pieces = (part for entries in features for part in (entries.headers, entries.payloads))
    return list(map(b"".join, zip(headers, *pieces)))


def add_feature(example: bytes, entry: EncodedFeature) -> bytes:
    """Adds one feature to one serialized example."""
    # An Example is a tag, a length and the entries. The length ends at its first byte below 128.
    start = next(place for place in range(1, len(example)) if example[place] < 128) + 1
    features = b"".join([example[start:], *entry.headers, *entry.payloads])
    return _first_field(len(features)) + features


def measure_sizes(items: Sequence[bytes]) -> np.ndarray:
    """Returns the length of each item."""
    return np.fromiter(map(len, items), np.intp, len(items))


def make_headers(make: Callable[[int], bytes], sizes: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """Returns `make(size)` for each size, and their lengths. Each distinct one is made once."""
    distinct, which = np.unique(sizes, return_inverse=True)
    made = list(map(make, distinct.tolist()))
    return np.array(made, object)[which].tolist(), measure_sizes(made)[which]


def _encode_varints(values: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Returns the integers in protobuf's form, and the offset of each and of the end.

    Each byte holds 7 bits, lowest first, and its top bit says that another byte follows.
    """
    is_small = values.size == 0 or (values.min() >= 0 and values.max() < 2**32)
    rest: np.ndarray = (
        values.astype(np.uint32) if is_small else values.astype(np.int64).view(np.uint64)
    )
    width = max(1, -(-int(rest.max(initial=0)).bit_length() // 7))
    lengths = np.ones(len(values), np.uint8)
    # The first byte of every number, then the second byte of every number, and so on.
    bytes_by_rank = []
    for _ in range(width - 1):
        continues = (rest > 127).view(np.uint8)
        bytes_by_rank.append(rest.astype(np.uint8) | continues * 128)
        lengths += continues
        rest >>= 7
    bytes_by_rank.append(rest.astype(np.uint8))
    offsets = np.zeros(len(values) + 1, np.intp)
    offsets[1:] = lengths
    np.cumsum(offsets, out=offsets)
    encoded = np.empty(offsets[-1] + width, np.uint8)
    # Every number is written at full width. What a short one spills into the following numbers is
    # overwritten by their own bytes, because those have a lower rank and are written later.
    for rank in reversed(range(width)):
        encoded[rank:][offsets[:-1]] = bytes_by_rank[rank]
    return encoded[: offsets[-1]].tobytes(), offsets


@functools.lru_cache(maxsize=2**14)
def _entry_header(name: str, kind: int, size: int) -> bytes:
    """Returns all of a feature's entry that comes before its payload of `size` bytes."""
    # From the inside out: the packed numbers, the list, the Feature, its name, and the map's entry.
    header = _header(1, size) if size and kind != _BYTES_LIST else b""
    header = _header(kind, len(header) + size) + header
    header = _header(2, len(header) + size) + header
    header = _header(1, len(name.encode())) + name.encode() + header
    return _header(1, len(header) + size) + header


@functools.lru_cache(maxsize=2**14)
def _header(field: int, size: int) -> bytes:
    """Returns the tag and the length of a length-delimited protobuf field."""
    header = bytearray([field << 3 | 2])
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size])


_first_field = functools.partial(_header, 1)
