"""The tokens of all of a source's files, end to end, of which any ranges can be read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.formats.tokens.readers import TOKEN_BYTES, TokensReader
from tfpp.data.sources.source import Source
from tfpp.data.sources.tables import FILE, NUMBER, PLACE
from tfpp.data.sources.token_files import token_files_of
from tfpp_registry import ConfigError


class Stretches(NamedTuple):
    """Some ranges of a token stream, end to end."""

    tokens: np.ndarray
    # The places in `tokens` at which a range, a file or a document begins.
    begins: np.ndarray
    # If it was asked for, the ORIGIN of the document at each of those.
    origins: pa.Table | None


class TokenStream:
    """Takes a source of token files, which `split` may have narrowed to some documents.

    Attributes:
        count: The number of tokens.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._files = source, token_files_of(source)
        ranges = [
            (file.start_of(rows.start), file.start_of(rows.stop)) if rows else (0, file.tokens)
            for file, rows in zip(self._files, source.rows)
        ]
        firsts, stops = np.array(ranges, np.int64).T
        self._ends = np.cumsum(stops - firsts)
        self._shifts = stops - self._ends
        self.count = int(self._ends[-1])
        self.content_bytes = TOKEN_BYTES * self.count
        if not self.count:
            raise ConfigError(f"there are no tokens in {source.label}.")

    def read(self, starts: np.ndarray, stops: np.ndarray, *, finds_origins: bool) -> Stretches:
        """Reads ranges that are not empty, and nothing else."""
        files, starts, stops = self._within_files(starts, stops)
        sizes = stops - starts
        places = np.cumsum(sizes) - sizes
        tokens = np.empty(int(sizes.sum()), np.int32)
        order = np.lexsort((starts, files))
        # Requests to a remote store are made at the same time, one for each range.
        is_new = (np.diff(files[order]) > 0) | self._source.is_remote

        def read_some(chosen: np.ndarray) -> np.ndarray:
            file, ranges = self._files[files[chosen[0]]], (starts[chosen], stops[chosen])
            bounds = [part.tolist() for part in ranges]
            found = file.read(*bounds)
            inside = file.starts_within(bounds[0], bounds[1], found)
            file.check_unchanged()
            ends = np.cumsum(sizes[chosen])
            firsts = ends - sizes[chosen]
            for place, first, end in zip(places[chosen].tolist(), firsts.tolist(), ends.tolist()):
                tokens[place : place + end - first] = found[first:end]
            inside = inside[inside < len(found)]
            return inside + (places[chosen] - firsts)[np.searchsorted(ends, inside, "right")]

        parts = self._source.for_each(read_some, np.split(order, np.flatnonzero(is_new) + 1))
        begins = np.unique(np.concatenate([places, *parts]))
        if not finds_origins:
            return Stretches(tokens, begins, None)
        owners = np.searchsorted(places, begins, "right") - 1
        origins = self._origins(files[owners], begins + (starts - places)[owners])
        return Stretches(tokens, begins, origins)

    def _within_files(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, ...]:
        """Divides ranges where a file ends. Returns each one's file, and its range there."""
        firsts, lasts = (np.searchsorted(self._ends, at, "right") for at in (starts, stops - 1))
        owners, files = spread(firsts, lasts)
        starts = np.maximum(starts[owners], np.append(0, self._ends)[files])
        stops = np.minimum(stops[owners], self._ends[files])
        kept, shifts = starts < stops, self._shifts[files]
        return files[kept], (starts + shifts)[kept], (stops + shifts)[kept]

    def _origins(self, files: np.ndarray, places: np.ndarray) -> pa.Table:
        reader, numbers = self._source.readers[0], np.zeros_like(places)
        assert isinstance(reader, TokensReader)
        for file in np.unique(files).tolist():
            here = files == file
            numbers[here] = reader.numbers_at(self._source.files[file], places[here])
        return pa.table({FILE: files, PLACE: numbers, NUMBER: numbers})


def spread(firsts: np.ndarray, lasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists the numbers from each first up to and including its last, each after its pair's index.

    For firsts [5, 0] and lasts [6, 0], that gives [0, 0, 1] and [5, 6, 0].
    """
    counts = lasts - firsts + 1
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (lasts + 1 - np.cumsum(counts))[owners]
