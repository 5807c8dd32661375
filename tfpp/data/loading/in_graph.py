"""Reads blocks of plain text and TFRecord files with no Python, for the tf.data service.

The blocks and their examples are those that the formats' readers give. No op of TensorFlow can seek
to a range of bytes: it reads the file up to there. So this is for small files, and not the default.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple, cast

import google_crc32c
import numpy as np
import tensorflow as tf

from tfpp.data import layout, values
from tfpp.data.bridge import plain
from tfpp.data.columns import Field
from tfpp.data.formats import lines, tfrecord
from tfpp.data.formats.text import TextReader
from tfpp.data.formats.tfrecord import FRAME_BYTES, HEADER_BYTES, TFRecordReader
from tfpp.data.loading.pieces import failing
from tfpp.data.source import Blocks, Source
from tfpp.graph.checks import require

# BLANK is also what padding holds.
BLANK, GOOD, BAD = range(3)

_BOM = "\ufeff".encode()
_BLANK_LINE = "[{}]*".format("".join(f"\\x{{{c:x}}}" for c in range(0x3001) if chr(c).isspace()))
# How far past a block to look for the end of its last line.
_REACHES = [2**13, 2**17, 2**21, values.MAX_TEXT_BYTES + 2]


class Entries(NamedTuple):
    """Lines or records. Each has its block, its place there from 1, and GOOD, BLANK or BAD."""

    data: tf.Tensor
    blocks: tf.Tensor
    places: tf.Tensor
    states: tf.Tensor


class _Range(NamedTuple):
    path: tf.Tensor
    size: tf.Tensor
    start: tf.Tensor
    end: tf.Tensor


def can_read(source: Source) -> bool:
    reader = source.readers[0]
    if all(type(other) is TextReader for other in source.readers):
        is_text = source.fields == [Field(("text",), "string", ())]
        return is_text and all(map(cast(TextReader, reader).is_plain, source.files))
    is_plain = not any(map(tfrecord.compression_of, source.files))
    return type(reader) is TFRecordReader and is_plain and source.parses_in_graph()


class GraphReader:
    def __init__(self, blocks: Blocks) -> None:
        self._source = source = blocks.source
        self._is_text = isinstance(source.readers[0], TextReader)
        # A worker of the service has another working directory.
        paths = (file.path for file in source.files)
        self._paths = tf.constant([os.fsencode(_absolute(path)) for path in paths])
        self._sizes = tf.constant([file.size for file in source.files], tf.int64)
        self._starts = tf.constant(blocks.starts)

    def pool(self, blocks: tf.Tensor) -> tf.data.Dataset:
        """One element: the Entries of some blocks, without blank lines."""

        def without_blanks(entries: Entries) -> Entries:
            kept = tf.where(entries.states != BLANK)
            return Entries(*(tf.gather_nd(column, kept) for column in entries))

        parts = tf.data.Dataset.from_tensor_slices(blocks).flat_map(plain(self._block))
        # With no block at all, there would be no element.
        blank = _entries(tf.constant([""]), tf.constant(0, tf.int64), tf.constant([BLANK]))
        joined = parts.concatenate(tf.data.Dataset.from_tensors(blank))
        return joined.padded_batch(tf.size(blocks, tf.int64) + 1).map(plain(without_blanks))

    def decode(self, entries: Entries) -> dict[str, Any]:
        data = require(tf.reduce_all(entries.states == GOOD), ["a bad example"], entries.data)
        return {"text": data} if self._is_text else layout.parse(data, self._source.fields)

    def error(self, entries: Entries, index: tf.Tensor, spec: Any) -> tf.data.Dataset:
        """A dataset that fails, naming the file and the line or record of one entry."""
        block, reader = entries.blocks[index], self._source.readers[0]
        file = self._file_of(block)
        unreadable = tfrecord.DAMAGED
        if self._is_text:
            unreadable = "it is over 64 MiB, or " + lines.not_text("utf-8").removeprefix("this is ")
        cause = tf.where(
            entries.states[index] == BAD,
            unreadable,
            "it lacks a feature, or an op fails on it. The log of TensorFlow, or `tfpp run` on "
            "this file, gives the cause.",
        )

        def fail(counts: tf.Tensor) -> tf.data.Dataset:
            number = tf.reduce_sum(counts) + entries.places[index]
            return failing([self._paths[file], f", {reader.unit} ", number, ": ", cause], spec)

        before = tf.data.Dataset.range(self._starts[file], block).flat_map(plain(self._block))
        counts = before.map(plain(lambda entries: tf.size(entries.data)))
        return (
            counts.concatenate(tf.data.Dataset.from_tensors(0)).batch(2**24).flat_map(plain(fail))
        )

    def _file_of(self, block: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._starts, [block], side="right")[0] - 1

    def _block(self, block: tf.Tensor) -> tf.data.Dataset:
        file = self._file_of(block)
        first, size = self._starts[file], self._sizes[file]
        count = self._starts[file + 1] - first
        # This is size * index // count, without the product that could overflow.
        start, end = (
            size // count * index + size % count * index // count
            for index in (block - first, block - first + 1)
        )
        read = _lines if self._is_text else _records
        return read(_Range(self._paths[file], size, start, end), block)


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)


def _entries(data: tf.Tensor, block: tf.Tensor, states: tf.Tensor) -> Entries:
    count = tf.size(data)
    columns = data, tf.fill([count], block), tf.range(1, count + 1), states
    return Entries(*(tf.compat.v1.placeholder_with_default(c, [None]) for c in columns))


def _bytes(where: _Range, start: tf.Tensor, end: tf.Tensor) -> tf.data.Dataset:
    """One element: the bytes from `start` up to `end` or the end of the file."""
    end = tf.minimum(end, where.size)
    return tf.data.FixedLengthRecordDataset(
        where.path, end - start, start, where.size - end, buffer_size=end - start
    )


def _lines(where: _Range, block: tf.Tensor) -> tf.data.Dataset:
    origin = tf.maximum(where.start - 1, 0)

    def split(data: tf.Tensor) -> tuple[tf.Tensor, Entries]:
        codes = tf.io.decode_raw(data, tf.uint8)
        size = tf.size(codes, tf.int64)
        is_at_end = origin + size == where.size
        breaks = tf.where(codes <= 13)[:, 0]
        padded = tf.pad(codes, [[1, 1]])
        this, following = tf.gather(codes, breaks), tf.gather(padded, breaks + 2)
        # A last CR may be half of a CRLF.
        is_cr = (this == 13) & (following != 10) & ((breaks + 1 < size) | is_at_end)
        breaks = tf.boolean_mask(breaks, (this == 10) | is_cr)
        is_crlf = (tf.gather(padded, breaks) == 13) & (tf.gather(codes, breaks) == 10)
        starts = tf.concat([[0], breaks + 1], 0)
        ends = tf.concat([breaks - tf.cast(is_crlf, tf.int64), [size]], 0)
        is_ours = (starts >= where.start - origin) & (starts < where.end - origin)
        is_whole = is_at_end | ~is_ours[-1] | (origin + size >= where.end + _REACHES[-1])
        starts, ends = tf.boolean_mask(starts, is_ours), tf.boolean_mask(ends, is_ours)
        has_bom = tf.strings.substr(data, starts, tf.ones_like(starts) * len(_BOM)) == _BOM
        starts += tf.cast(has_bom, tf.int64) * len(_BOM)
        texts = tf.strings.substr(data, starts, ends - starts)
        is_bad = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8") != texts
        is_bad |= ends - starts > values.MAX_TEXT_BYTES
        states = tf.where(tf.strings.regex_full_match(texts, _BLANK_LINE), BLANK, GOOD)
        return is_whole, _entries(texts, block, tf.where(is_bad, BAD, states))

    reaches = tf.data.Dataset.from_tensor_slices(np.array(_REACHES, np.int64))
    data = reaches.flat_map(plain(lambda reach: _bytes(where, origin, where.end + reach)))
    tries = data.map(plain(split)).filter(plain(lambda is_whole, _: is_whole))
    return tries.take(1).map(plain(lambda _, entries: entries))


def _checksum_table() -> np.ndarray:
    """The checksum of a length under 2**32 is the XOR of one entry for each of its 4 bytes."""
    checksums = [
        google_crc32c.value((byte << 8 * place).to_bytes(8, "little"))
        for place in range(4)
        for byte in range(256)
    ]
    table = np.array(checksums, np.int64)
    # Each entry holds the checksum of zero once, and four of those would cancel.
    table[:256] ^= checksums[0]
    return table


def _headers(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns where records start in `data`, and where each ends."""
    codes = tf.io.decode_raw(data, tf.uint8)
    # A length ends in four zeros, and its checksum is not zero. One zero narrows the search.
    places = tf.where(codes[7:-4] == 0)[:, 0]
    places = tf.boolean_mask(places, tf.gather(codes, places + 4) == 0)
    headers = tf.strings.substr(data, places, tf.ones_like(places) * HEADER_BYTES)
    words = tf.reshape(tf.io.decode_raw(headers, tf.int32), [-1, 3])
    likely = tf.where((words[:, 1] == 0) & (words[:, 2] != 0))[:, 0]
    words = tf.cast(tf.gather(words, likely), tf.int64) % 2**32
    indices = words[:, :1] // 256 ** np.arange(4) % 256 + 256 * np.arange(4)
    a, b, c, d = tf.unstack(tf.gather(_checksum_table(), indices), 4, 1)
    xor = tf.bitwise.bitwise_xor
    checksums = xor(xor(a, b), xor(c, d))
    masked = (checksums // 2**15 + checksums * 2**17 + tfrecord.MASK_DELTA) % 2**32
    found = tf.where(masked == words[:, 2])[:, 0]
    starts = tf.gather(tf.gather(places, likely), found)
    return starts, starts + FRAME_BYTES + tf.gather(words[:, 0], found)


def _records(where: _Range, block: tf.Tensor) -> tf.data.Dataset:
    def find(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        starts, ends = _headers(data)
        # Bytes inside a record may look like a header by chance, but no record ends there.
        known = tf.concat([starts[:1], ends], 0)
        is_real = tf.unique(tf.concat([known, starts], 0)).idx[tf.size(known) :]
        is_real = is_real < tf.size(tf.unique(known).y)
        count = tf.reduce_sum(tf.cast(is_real, tf.int64))
        is_last = where.start + tf.reduce_max(tf.where(is_real, ends, 0)) == where.size
        # TensorFlow's reader verifies them. It also reads the next block's first record, since
        # that block would not notice if its header were damaged.
        wanted = tf.where((count > 0) & ~is_last, count + 1, count)
        return where.start + tf.reduce_sum(starts[:1]), count, wanted

    def read(offset: tf.Tensor, count: tf.Tensor, wanted: tf.Tensor) -> tf.data.Dataset:
        def checked(data: tf.Tensor) -> Entries:
            # The last is the filler, which stands for the bad record if too few came.
            size = tf.size(data, tf.int64)
            is_whole = size > wanted
            data = data[: tf.where(is_whole, count, size)]
            is_bad = ~is_whole & (tf.range(tf.size(data, tf.int64)) == size - 1)
            return _entries(data, block, tf.where(is_bad, BAD, GOOD))

        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=where.path,
            compression_type="",
            buffer_size=where.end - where.start + 2**14,
            byte_offsets=offset,
        )
        records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
        records = records.ignore_errors(log_warning=True).take(wanted)
        filler = tf.data.Dataset.from_tensors("")
        return records.concatenate(filler).batch(wanted + 1).map(plain(checked))

    data = _bytes(where, where.start, where.end + HEADER_BYTES - 1)
    return data.map(plain(find)).flat_map(plain(read))
