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

from tfpp.data.schema.columns import cut

# The field numbers of tf.train.Feature. All other fields of an Example are 1 or 2.
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


class Entries(NamedTuple):
    """One feature of each example: two pieces of bytes, and their size together."""

    headers: list[bytes]
    payloads: list[bytes]
    sizes: np.ndarray


def feature_entries(name: str, values: np.ndarray, bounds: np.ndarray) -> Entries:
    """Returns, for each span of `values`, the entry that stores it in an Example under `name`."""
    if values.dtype == object:
        texts = values.tolist()
        headers = headers_of(_first_field, sizes_of(texts))[0]
        kind, payloads = _BYTES_LIST, list(map(bytes.__add__, headers, texts))
        if not np.array_equal(bounds, np.arange(len(texts) + 1)):
            payloads = list(map(b"".join, cut(payloads, bounds)))
        sizes = sizes_of(payloads)
    else:
        if values.dtype == np.float32:
            kind, encoded, ends = _FLOAT_LIST, values.astype("<f4").tobytes(), bounds * 4
        else:
            encoded, offsets = _varints(values)
            kind, ends = _INT64_LIST, offsets[bounds]
        payloads, sizes = cut(encoded, ends), np.diff(ends)
    headers, header_sizes = headers_of(functools.partial(_entry_header, name, kind), sizes)
    return Entries(headers, payloads, sizes + header_sizes)


def examples(features: Sequence[Entries]) -> list[bytes]:
    headers = headers_of(_first_field, np.sum([entries.sizes for entries in features], 0))[0]
    pieces = (part for entries in features for part in (entries.headers, entries.payloads))
    return list(map(b"".join, zip(headers, *pieces)))


def with_entry(example: bytes, entry: Entries) -> bytes:
    """Adds one feature to one serialized example."""
    start = next(place for place in range(1, len(example)) if example[place] < 128) + 1
    features = b"".join([example[start:], *entry.headers, *entry.payloads])
    return _first_field(len(features)) + features


def sizes_of(items: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(map(len, items), np.intp, len(items))


def headers_of(make: Callable[[int], bytes], sizes: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """Returns `make(size)` for each size, and the lengths of those."""
    distinct, which = np.unique(sizes, return_inverse=True)
    made = list(map(make, distinct.tolist()))
    return np.array(made, object)[which].tolist(), sizes_of(made)[which]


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


_first_field = functools.partial(_header, 1)
