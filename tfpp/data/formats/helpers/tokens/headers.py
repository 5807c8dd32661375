"""What the token files of each program say about themselves. All numbers are little-endian.

Megatron   NAME.bin holds only tokens. NAME.idx has a header, then each sequence's length (int32),
           each sequence's offset in bytes (int64), and each document's first sequence (int64),
           followed by the number of sequences.
llm.c      256 int32s come before the tokens: a magic number, a version and the number of tokens.
NumPy      The .npy header. Each row of a matrix is a document.
datatrove  NAME.ds holds only tokens. NAME.ds.index has the end of each document (uint64).

The files of nanoGPT and OLMo have no header, although OLMo's names end in .npy.
"""

from __future__ import annotations

import io
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from tfpp.data.files import systems
from tfpp.data.files.file import File
from tfpp.data.formats.helpers.tokens.documents import DocumentStarts
from tfpp_registry import ConfigError

# The magic, the version, the dtype's code, and the numbers of sequences and of document entries.
MEGATRON_HEADER = struct.Struct("<9sQBQQ")
MEGATRON_MAGIC = b"MMIDIDX\0\0"
MEGATRON_DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16"}

_LLM_C_HEADER_BYTES = 1024
_LLM_C_DTYPES = {(20240520, 1): "uint16", (20240801, 7): "uint32"}
_MOST_NPY_HEADER_BYTES = 2**12


class TokenHeader(NamedTuple):
    """What a file's header or index says.

    Attributes:
        dtype: The type of the ids.
        tokens: The number of tokens.
        offset: The number of bytes before the first token.
        starts: Where the documents start, if that is stored.
        index_file: The separate file from which `starts` reads, if there is one.
    """

    dtype: np.dtype[Any]
    tokens: int
    offset: int = 0
    starts: DocumentStarts | None = None
    index_file: File | None = None


def megatron_index_path(path: str) -> str:
    """Returns NAME.idx for NAME.bin."""
    return f"{path.removesuffix('.bin')}.idx"


def read_megatron_header(file: File) -> TokenHeader:
    """Reads the header of a .bin file's index. Its entries are checked later, as they are read."""
    path = megatron_index_path(file.path)
    if systems.status(path) is None:
        raise ConfigError(
            f"{file.label} lacks its index {path}. If it holds nothing but tokens, read it with "
            "format='tokens', dtype= and eos=."
        )
    index, start = File(path), MEGATRON_HEADER.size
    head = index.read(0, start).ljust(start, b"\0")
    magic, version, code, sequences, entries = MEGATRON_HEADER.unpack(head)
    if (magic, version) != (MEGATRON_MAGIC, 1) or code not in MEGATRON_DTYPES:
        raise ConfigError(f"{path} is not the index of a Megatron file of token ids.")
    if index.size != (expected := start + 12 * sequences + 8 * entries):
        raise ConfigError(
            f"{path} has {index.size:,} bytes, where its header needs {expected:,}. It is cut "
            "short, or is not Megatron's index for text."
        )
    dtype = np.dtype(MEGATRON_DTYPES[code])
    damaged = ConfigError(f"{path} is damaged: its offsets and lengths do not agree.")

    def sequence_starts(first: int, stop: int) -> np.ndarray:
        """Returns the first token of each sequence. The entry after the last is the total."""
        if not 0 <= first < stop <= sequences + 1:
            raise damaged
        # The sequence before the first is read too, to check that the two join up.
        low, high = max(first - 1, 0), min(stop, sequences)
        sizes = _read_numbers(index, start, "<i4", low, high)
        offsets = _read_numbers(index, start + 4 * sequences, "<i8", low, high)
        starts = np.cumsum([offsets[0] // dtype.itemsize if low else 0, *sizes.tolist()])
        if (sizes < 0).any() or (starts[:-1] * dtype.itemsize != offsets).any():
            raise damaged
        return starts[first - low : stop - low]

    def first_sequences(first: int, stop: int) -> np.ndarray:
        return _read_numbers(index, start + 12 * sequences, "<i8", first, stop)

    def document_starts(first: int, stop: int) -> np.ndarray:
        low = max(first - 1, 0)
        firsts = first_sequences(low, stop)
        if (np.diff(firsts) < 0).any() or (low == 0 and firsts[0] != 0):
            raise damaged
        starts = sequence_starts(int(firsts[0]), int(firsts[-1]) + 1)
        return starts[firsts[first - low :] - firsts[0]]

    tokens = int(sequence_starts(sequences, sequences + 1)[0])
    # Some programs never mark the end of a document. Then each sequence is one.
    if entries and first_sequences(entries - 1, entries)[0] == sequences:
        return TokenHeader(dtype, tokens, 0, DocumentStarts(entries - 1, document_starts), index)
    return TokenHeader(dtype, tokens, 0, DocumentStarts(sequences, sequence_starts), index)


def read_header(file: File) -> TokenHeader | None:
    """Reads the header or index of any file but Megatron's, or returns None if it has none."""
    if file.head.startswith(b"\x93NUMPY"):
        return _read_npy_header(file)
    magic, version, tokens = struct.unpack_from("<3i", file.head.ljust(12, b"\xff"))
    if (magic, version) in _LLM_C_DTYPES:
        return TokenHeader(np.dtype(_LLM_C_DTYPES[magic, version]), tokens, _LLM_C_HEADER_BYTES)
    if any(magic == known for known, _ in _LLM_C_DTYPES):
        raise ConfigError(f"{file.label} has llm.c's header, in the unknown version {version}.")
    if file.path.endswith(".ds") and systems.status(f"{file.path}.index"):
        return _read_datatrove_header(file, File(f"{file.path}.index"))
    return None


def _read_npy_header(file: File) -> TokenHeader:
    stream, npy = io.BytesIO(file.read(0, _MOST_NPY_HEADER_BYTES)), np.lib.format
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran_order, dtype = read(stream)
    except ValueError as error:
        raise ConfigError(f"{file.label} has a damaged .npy header ({error}).") from None
    if dtype.kind not in "iu" or len(shape) not in (1, 2) or is_fortran_order:
        order = " in Fortran order" if is_fortran_order else ""
        raise ConfigError(
            f"{file.label} holds {dtype} of shape {shape}{order}. Token ids are a vector of "
            "integers, or a matrix of them in C order."
        )
    rows = DocumentStarts(shape[0], lambda first, stop: np.arange(first, stop) * shape[-1])
    return TokenHeader(dtype, math.prod(shape), stream.tell(), rows if len(shape) == 2 else None)


def _read_datatrove_header(file: File, index: File) -> TokenHeader:
    count, extra_bytes = divmod(index.size or 0, 8)
    tokens = int(_read_numbers(index, 0, "<i8", count - 1, count)[0]) if count else 0
    if extra_bytes or file.size not in (2 * tokens, 4 * tokens):
        raise ConfigError(
            f"{file.label} has {file.size:,} bytes, but {index.label} lists {tokens:,} tokens. One "
            "of them is cut short."
        )

    def document_starts(first: int, stop: int) -> np.ndarray:
        # A document starts where the one before ends. One more end is read, to check the order.
        ends = np.append(0, _read_numbers(index, 0, "<i8", max(first - 2, 0), stop - 1))
        if (np.diff(ends) < 0).any() or ends[-1] > tokens:
            raise ConfigError(f"{index.label} is damaged: its documents' ends do not ascend.")
        return ends[first - stop :]

    dtype = np.dtype("uint16" if file.size == 2 * tokens else "uint32")
    return TokenHeader(dtype, tokens, 0, DocumentStarts(count, document_starts), index)


def _read_numbers(file: File, offset: int, dtype: str, first: int, stop: int) -> np.ndarray:
    """Reads part of an array that begins at `offset`."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(file.read(offset + first * size, (stop - first) * size), dtype)
