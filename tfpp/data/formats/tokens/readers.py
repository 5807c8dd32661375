"""The formats "tokens" and "megatron". An example is a document, with its ids in `labels`.

A document belongs to the block in which it starts. Its record is its ids as int32s.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, RecordReader, Records, end_to_end, split_at
from tfpp.data.formats.options import ReadOptions
from tfpp.data.formats.tokens import headers
from tfpp.data.formats.tokens.token_file import TokenFile
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.types import Object
from tfpp_registry import ConfigError, Registry

KEY = "labels"
# An id in a record takes as many bytes as its text does, roughly.
TOKEN_BYTES = 4

_MOST_TOKENS_IN_A_BLOCK = 2**27
_COMPRESSED = (".gz", ".zst", ".zstd", ".xz", ".bz2")


@Registry.register("formats.tokens")
class TokensReader(RecordReader):
    extensions: ClassVar[tuple[str, ...]] = ("bin", "npy", "ds")
    # Counting the documents before one would take a pass, so it is known by its first token.
    unit = "token"
    _knows_numbers = True

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._files: dict[File, TokenFile] = {}

    def token_file(self, file: File) -> TokenFile:
        if file not in self._files:
            # Ids can spell any codec's magic number, so the name decides.
            if file.path.lower().endswith(_COMPRESSED):
                raise ConfigError(f"{file.label} is compressed. Decompress a token file first.")
            self._files[file] = TokenFile(file, self._header(file), self.options)
        return self._files[file]

    def numbers_at(self, file: File, places: np.ndarray) -> np.ndarray:
        """Returns the numbers, in `unit`s, of the documents that hold the tokens at some places."""
        starts = self.token_file(file).starts
        if self.unit == "token" or starts is None:
            return places + 1
        return np.array([starts.before(place + 1) for place in places.tolist()], np.int64)

    def cut(self, file: File, block_bytes: int) -> Cut:
        found = self.token_file(file)
        is_empty = not (found.starts.count if found.starts else found.tokens)
        return Cut(0 if is_empty else max(1, round(TOKEN_BYTES * found.tokens / block_bytes)))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        found = self.token_file(file)
        for index in range(first, count):
            start, stop = (found.tokens * part // count for part in (index, index + 1))
            if found.starts is None:
                yield self._found_by_eos(found, start, stop)
                continue
            # The last block also takes any empty documents at the very end.
            last = found.starts.count if index + 1 == count else found.starts.before(stop)
            yield self._records(found, range(found.starts.before(start), last))

    def example(self, record: bytes) -> dict[str, Any]:
        return {KEY: np.frombuffer(record, np.int32).tolist()}

    def arrays(self, records: pa.LargeBinaryArray, types: Object) -> Arrays:
        data, bounds = end_to_end(records)
        return [len(records), bounds // TOKEN_BYTES, np.frombuffer(data, np.int32)]

    def stored_types(self) -> Object:
        return Object({KEY: ["int32"]})

    def _header(self, file: File) -> headers.Header | None:
        return headers.plain_header(file)

    def _count(self, file: File) -> int | None:
        starts = self.token_file(file).starts
        return starts.count if starts else None

    def _index(self, file: File) -> _Documents | None:
        count = self._count(file)
        return None if count is None else _Documents(self, self.token_file(file), count)

    def _found_by_eos(self, found: TokenFile, start: int, stop: int) -> Records:
        first = found.after_eos(start - 1, stop) if start else 0
        end = found.after_eos(stop - 1) if first < stop else first
        tokens = _read(found, first, end)
        bounds = np.union1d(np.flatnonzero(tokens == found.eos) + 1, [0, len(tokens)])
        return self._split(tokens, bounds, first + bounds[:-1] + 1)

    def _records(self, found: TokenFile, documents: range) -> Records:
        assert found.starts is not None
        starts = found.starts.entries(documents.start, documents.stop + 1)
        bounds = np.array(starts)
        numbers = (bounds[:-1] if self.unit == "token" else np.array(documents, np.int64)) + 1
        return self._split(_read(found, starts[0], starts[-1]), bounds - starts[0], numbers)

    def _split(self, tokens: np.ndarray, bounds: np.ndarray, numbers: np.ndarray) -> Records:
        return Records(self, split_at(tokens.tobytes(), TOKEN_BYTES * bounds), numbers, numbers)


@Registry.register("formats.megatron")
class MegatronReader(TokensReader):
    extensions = ("idx",)

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.unit = "document" if options.eos is None else "token"  # type: ignore[misc]

    def _header(self, file: File) -> headers.Header:
        return headers.megatron_header(file)


class _Documents:
    """Random access to the documents of a file that stores where they start."""

    def __init__(self, reader: TokensReader, file: TokenFile, count: int) -> None:
        self._reader, self._file, self.count = reader, file, count

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        file, known = self._file, self._file.starts
        assert known is not None
        ranges = [known.entries(index, index + 2) for index in indices.tolist()]
        records = [_read(file, start, stop).tobytes() for start, stop in ranges]
        file.check_unchanged()
        return records, (np.array(ranges)[:, 0] if self._reader.unit == "token" else indices) + 1


def _read(file: TokenFile, start: int, stop: int) -> np.ndarray:
    if stop - start > _MOST_TOKENS_IN_A_BLOCK:
        raise file.file.error(
            start + 1,
            f"a document here has more than the limit of {_MOST_TOKENS_IN_A_BLOCK:,} tokens. Check "
            "eos, or start the ops of `load` with pack(N, split=True), which reads only rows.",
            "token",
        )
    return file.read(start, stop)
