"""Reads any ranges of a source's tokens, as if its files were joined into one stream.

This lets `pack(n, split=True)` cut rows straight from token files, without reading documents.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.formats.helpers.tokens.token_file import TokenFile
from tfpp.data.formats.readers.token_ids import TOKEN_BYTES, TokensReader
from tfpp.data.sources.example_tables import FILE, NUMBER, PLACE
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_files import get_token_files
from tfpp_registry import ConfigError


class TokenRanges(NamedTuple):
    """Some ranges of a token stream.

    Attributes:
        tokens: The tokens of all the ranges, one after another.
        begins: The offsets in `tokens` at which a range, a file or a document begins.
        origins: If it was asked for, a table with the ORIGIN of the document at each of those.
    """

    tokens: np.ndarray
    begins: np.ndarray
    origins: pa.Table | None


class TokenStream:
    """The tokens of a source of token files, or of those documents that its `split` takes.

    Attributes:
        count: The number of tokens.
        content_bytes: Their size as int32s.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._files = source, get_token_files(source)
        ranges = [(0, file.tokens) for file in self._files]
        for index, rows in enumerate(source.rows):
            if rows:
                find = self._files[index].find_document_start
                ranges[index] = find(rows.start), find(rows.stop)
        firsts, stops = np.array(ranges, np.int64).T
        # Where each file ends in the stream, and what turns a place there into one in the file.
        self._ends = np.cumsum(stops - firsts)
        self._shifts = stops - self._ends
        self.count = int(self._ends[-1])
        self.content_bytes = TOKEN_BYTES * self.count
        self._uses_eos = np.array([file.eos is not None for file in self._files])
        self._eos = self._files[int(self._uses_eos.argmax())].eos
        if not self.count:
            raise ConfigError(f"there are no tokens in {source.label}.")

    def read(self, starts: np.ndarray, stops: np.ndarray, *, finds_origins: bool) -> TokenRanges:
        """Reads only the bytes of some ranges of the stream.

        Args:
            starts, stops: The bounds of the ranges, none of which may be empty.
            finds_origins: Whether to find the document that each piece is from, for messages.
        """
        files, starts, stops = self._divide_by_file(starts, stops)
        places = np.cumsum(stops - starts) - (stops - starts)
        opened = [self._files[number] for number in files.tolist()]
        ranges = list(zip(opened, starts.tolist(), stops.tolist()))
        # A row should take only microseconds, so all work but the reading is done on whole arrays.
        parts, listed = zip(*self._source.for_each(_read_range, ranges))
        for file in set(opened):
            file.check_unchanged()
        stored = np.concatenate(parts)
        if not self._files[0].are_valid_ids(stored):
            for file, start, stop in ranges:
                file.read(start, stop)  # This raises an error that names the token.
        tokens = stored.astype(np.int32)
        # A document begins where an index lists one, or after an EOS.
        shifts = np.repeat(places - starts, list(map(len, listed)))
        found = [places, np.fromiter(itertools.chain.from_iterable(listed), np.int64) + shifts]
        if self._eos is not None:
            after = np.flatnonzero(tokens[:-1] == self._eos) + 1
            found.append(after[self._uses_eos[files[np.searchsorted(places, after, "right") - 1]]])
        begins = np.unique(np.concatenate(found))
        if not finds_origins:
            return TokenRanges(tokens, begins, None)
        owners = np.searchsorted(places, begins, "right") - 1
        origins = self._find_origins(files[owners], begins + (starts - places)[owners])
        return TokenRanges(tokens, begins, origins)

    def _divide_by_file(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, ...]:
        """Divides ranges where a file ends. Returns each one's file, and its range there."""
        firsts, lasts = (np.searchsorted(self._ends, at, "right") for at in (starts, stops - 1))
        owners, files = expand_ranges(firsts, lasts)
        starts = np.maximum(starts[owners], np.append(0, self._ends)[files])
        stops = np.minimum(stops[owners], self._ends[files])
        kept, shifts = starts < stops, self._shifts[files]
        return files[kept], (starts + shifts)[kept], (stops + shifts)[kept]

    def _find_origins(self, files: np.ndarray, places: np.ndarray) -> pa.Table:
        reader, numbers = self._source.readers[0], np.zeros_like(places)
        assert isinstance(reader, TokensReader)
        for file in np.unique(files).tolist():
            here = files == file
            numbers[here] = reader.document_numbers(self._source.files[file], places[here])
        return pa.table({FILE: files, PLACE: numbers, NUMBER: numbers})


def _read_range(part: tuple[TokenFile, int, int]) -> tuple[np.ndarray, Sequence[int]]:
    """Returns a range of a file, and the documents that its index says start inside the range."""
    file, start, stop = part
    return file.read_unchecked(start, stop), file.starts.between(start, stop) if file.starts else ()


def expand_ranges(firsts: np.ndarray, lasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists the numbers in some ranges, each of which includes its last number.

    Returns the index of each number's range, and the numbers. For firsts [5, 0] and lasts [6, 0],
    these are [0, 0, 1] and [5, 6, 0].
    """
    counts = lasts - firsts + 1
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (lasts + 1 - np.cumsum(counts))[owners]
