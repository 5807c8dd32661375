"""The formats "tokens" and "megatron". An example is a document, with its ids in `labels`.

A document belongs to the block in which it starts. Its record is its ids as int32s.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tfpp.data.files.file import File, equal_part
from tfpp.data.formats.base import (
    Block,
    Cut,
    RecordBlock,
    RecordReader,
    join_records,
    split_records,
)
from tfpp.data.formats.helpers.tokens import headers
from tfpp.data.formats.helpers.tokens.token_file import TokenFile
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.types import ObjectType
from tfpp_registry import ConfigError, Registry

KEY = "labels"
# The size of an id in a record, which is also about the size of a token's text.
TOKEN_BYTES = 4

_MOST_TOKENS_IN_A_BLOCK = 2**27
_COMPRESSED = (".gz", ".zst", ".zstd", ".xz", ".bz2")


@Registry.register("formats.tokens")
class TokensReader(RecordReader):
    extensions: ClassVar[tuple[str, ...]] = ("bin", "npy", "ds")
    # Finding a document's number would take a pass, so messages name its first token instead.
    unit = "token"
    has_exact_numbers = True

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._files: dict[File, TokenFile] = {}

    def open_token_file(self, file: File) -> TokenFile:
        """Returns a file as tokens. Its header is read and checked only the first time."""
        if file not in self._files:
            # Ids can spell any codec's magic number, so the name decides.
            if file.path.lower().endswith(_COMPRESSED):
                raise ConfigError(f"{file.label} is compressed. Decompress a token file first.")
            self._files[file] = TokenFile(file, self._read_header(file), self.options)
        return self._files[file]

    def document_numbers(self, file: File, places: np.ndarray) -> np.ndarray:
        """Returns the numbers, in `unit`s, of the documents that hold the tokens at some places."""
        starts = self.open_token_file(file).starts
        if self.unit == "token" or starts is None:
            return places + 1
        return np.array([starts.count_below(place + 1) for place in places.tolist()], np.int64)

    def cut(self, file: File, block_bytes: int) -> Cut:
        token_file = self.open_token_file(file)
        is_empty = not (token_file.starts.count if token_file.starts else token_file.tokens)
        return Cut(0 if is_empty else max(1, round(TOKEN_BYTES * token_file.tokens / block_bytes)))

    def blocks(self, file: File, count: int, first: int) -> Iterator[Block]:
        token_file = self.open_token_file(file)
        starts = token_file.starts
        for index in range(first, count):
            part = equal_part(token_file.tokens, index, count)
            if starts is None:
                yield self._read_up_to_eos(token_file, part.start, part.stop)
                continue
            # The last block also takes any empty documents at the very end.
            stop = starts.count if index + 1 == count else starts.count_below(part.stop)
            yield self._read_documents(token_file, range(starts.count_below(part.start), stop))

    def parse_record(self, record: bytes) -> dict[str, Any]:
        return {KEY: np.frombuffer(record, np.int32).tolist()}

    def parse_records(self, records: pa.LargeBinaryArray, types: ObjectType) -> Arrays:
        data, bounds = join_records(records)
        return [len(records), bounds // TOKEN_BYTES, np.frombuffer(data, np.int32)]

    def stored_types(self) -> ObjectType:
        return ObjectType({KEY: ["int32"]})

    def _read_header(self, file: File) -> headers.TokenHeader | None:
        return headers.read_header(file)

    def stated_count(self, file: File) -> int | None:
        starts = self.open_token_file(file).starts
        return starts.count if starts else None

    def open_index(self, file: File) -> _DocumentIndex | None:
        count = self.stated_count(file)
        return None if count is None else _DocumentIndex(self, self.open_token_file(file), count)

    def _read_up_to_eos(self, token_file: TokenFile, start: int, stop: int) -> RecordBlock:
        """Reads the documents that start in a range of tokens, in a file without an index."""
        first = token_file.find_document_end(start - 1, stop) if start else 0
        end = token_file.find_document_end(stop - 1) if first < stop else first
        tokens = _read_within_limit(token_file, first, end)
        bounds = np.union1d(np.flatnonzero(tokens == token_file.eos) + 1, [0, len(tokens)])
        return self._split(tokens, bounds, first + bounds[:-1] + 1)

    def _read_documents(self, token_file: TokenFile, documents: range) -> RecordBlock:
        assert token_file.starts is not None
        starts = token_file.starts.entries(documents.start, documents.stop + 1)
        bounds = np.array(starts)
        numbers = (bounds[:-1] if self.unit == "token" else np.array(documents, np.int64)) + 1
        tokens = _read_within_limit(token_file, starts[0], starts[-1])
        return self._split(tokens, bounds - starts[0], numbers)

    def _split(self, tokens: np.ndarray, bounds: np.ndarray, numbers: np.ndarray) -> RecordBlock:
        records = split_records(tokens.tobytes(), TOKEN_BYTES * bounds)
        return RecordBlock(self, records, numbers, numbers)


@Registry.register("formats.megatron")
class MegatronReader(TokensReader):
    extensions = ("idx",)

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.unit = "document" if options.eos is None else "token"

    def _read_header(self, file: File) -> headers.TokenHeader:
        return headers.read_megatron_header(file)


class _DocumentIndex:
    """Random access to the documents of a file that stores where they start."""

    def __init__(self, reader: TokensReader, file: TokenFile, count: int) -> None:
        self._reader, self._file, self.count = reader, file, count

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        file, known = self._file, self._file.starts
        assert known is not None
        ranges = [known.entries(index, index + 2) for index in indices.tolist()]
        records = [_read_within_limit(file, start, stop).tobytes() for start, stop in ranges]
        file.check_unchanged()
        places = np.array(ranges)[:, 0] if self._reader.unit == "token" else indices
        return records, places + 1


def _read_within_limit(file: TokenFile, start: int, stop: int) -> np.ndarray:
    if stop - start > _MOST_TOKENS_IN_A_BLOCK:
        raise file.file.error(
            start + 1,
            f"a document here has more than the limit of {_MOST_TOKENS_IN_A_BLOCK:,} tokens. Check "
            "eos, or start the ops of `load` with pack(N, split=True), which reads only rows.",
            "token",
        )
    return file.read(start, stop)
