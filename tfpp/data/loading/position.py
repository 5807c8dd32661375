"""`_position`, from which a run resumes. This is a stored format: see docs/stored.md.

A position is a vector of int32s, which every row of a batch repeats. It holds the version, the
fields of a Position in order, and a checksum. A list comes after its length, and each number of a
cursor takes two int32s.
"""

from __future__ import annotations

import hashlib
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpp_registry import ConfigError

KEY = "_position"
VERSION = 2
_INTS_IN_A_COMMIT = 5
# No position of any version is shorter.
_LEAST_LENGTH = 8


class Cursor(NamedTuple):
    """How far one source has come. token_rows.py gives some fields a meaning of its own.

    Attributes:
        epoch: The epoch, from 0.
        window_start, window_end: The window, as two moments of the epoch; see tracks.py. An end of
            0 is not known yet.
        example: The next example of the window. If the ops have a first half, it is the first
            example of the current shuffle group.
        token: How many tokens of that example went into the rows of earlier groups.
        row: How many rows of the shuffle group have been taken.
        has_ended: 1 if the source has run out and left the mixture.
    """

    epoch: int = 0
    window_start: int = 0
    window_end: int = 0
    example: int = 0
    token: int = 0
    row: int = 0
    has_ended: int = 0


class SourceState(NamedTuple):
    """One source's cursor, with digests of all that it depends on.

    Attributes:
        name: The digest of the source's name.
        first_name: That of the name that seeds its order, which it keeps if it is renamed.
        files, ops, vocabularies: Their digests. They are 0 if the source has never had a weight.
        first_half: The digest of all that decides which rows a shuffle group has.
        window_kib: The size of its windows.
        inherited: What tfpp 0.2.0 left of an epoch. The first number is the epoch, and only
            upgrades/positions.py reads the others.
    """

    name: int
    first_name: int
    files: int = 0
    ops: int = 0
    vocabularies: int = 0
    first_half: int = 0
    window_kib: int = 0
    cursor: Cursor = Cursor()
    inherited: tuple[int, ...] = ()


_INTS_BEFORE_A_CURSOR = SourceState._fields.index("cursor")
_INTS_IN_A_CURSOR = 2 * len(Cursor._fields)


class Position(NamedTuple):
    """All that a run needs in order to resume.

    Attributes:
        step: The number of training steps taken.
        order: The digest of the seed and of `shuffle`.
        mixture: The digest of the weights and the epochs.
        commits: The commits of the hub's models that the ops loaded, in hexadecimal.
        sources: The state of each source, in order of name.
    """

    step: int
    order: int
    mixture: int
    batch_size: int
    commits: Sequence[str]
    sources: Sequence[SourceState]

    def encode(self) -> np.ndarray:
        cursors = np.array([[source.cursor for source in self.sources]], np.int64)
        return self.encode_steps(self.step, cursors)[0]

    def encode_steps(self, first_step: int, cursors: np.ndarray) -> np.ndarray:
        """Encodes this position at consecutive steps, given cursors as [steps, sources, fields]."""
        commits = np.frombuffer(bytes.fromhex("".join(self.commits)), "<i4").tolist()
        numbers: list[Any] = [VERSION, self.step, self.order, self.mixture, self.batch_size]
        numbers += [len(self.commits), *commits, len(self.sources)]
        cursor_columns: list[int] = []
        for source in self.sources:
            numbers += source[:_INTS_BEFORE_A_CURSOR]
            cursor_columns += range(len(numbers), len(numbers) + _INTS_IN_A_CURSOR)
            numbers += [0] * _INTS_IN_A_CURSOR + [len(source.inherited), *source.inherited]
        vectors = np.tile(np.array([*numbers, 0], "<i4"), (len(cursors), 1))
        vectors[:, 1] = np.arange(first_step, first_step + len(cursors))
        vectors[:, cursor_columns] = cursors.astype("<i8").reshape(len(cursors), -1).view("<i4")
        vectors[:, -1] = [_checksum(vector) for vector in vectors]
        return vectors

    @classmethod
    def decode(cls, rows: np.ndarray) -> Position:
        """Checks and decodes a matrix of one or more rows of a `_position`."""
        vector = rows[0].astype("<i4")
        if vector[0] != VERSION:
            raise ConfigError(
                f"start has version {vector[0]} of {KEY!r}, and this tfpp reads up to version "
                f"{VERSION}. Upgrade tfpp, unless it is some other array."
            )
        if vector[-1] != _checksum(vector):
            raise ConfigError(f"start is damaged: it is not a {KEY!r} that tfpp gave.")
        if (rows != vector).any():
            raise ConfigError(
                f"the rows of start differ, so they are from different steps or runs. Pass the "
                f"{KEY!r} of one batch."
            )
        numbers = iter(vector.tolist()[1:])
        step, order, mixture, batch_size = _take(numbers, 4)
        commits = [
            np.array(_take(numbers, _INTS_IN_A_COMMIT), "<i4").tobytes().hex()
            for _ in range(next(numbers))
        ]
        sources = [_decode_source(numbers) for _ in range(next(numbers))]
        return cls(step, order, mixture, batch_size, commits, sources)


def as_matrix(start: Any) -> np.ndarray:
    """Returns a `_position`, or any part of it that has whole rows, as a NumPy matrix."""
    # Of a JAX array that spans several processes, one process has only some rows.
    shards = getattr(start, "addressable_shards", None)
    rows = np.asarray(shards[0].data if shards and not start.is_fully_addressable else start)
    has_numbers = rows.dtype.kind in "iu" and rows.ndim and rows.size
    if not has_numbers or rows.shape[-1] < _LEAST_LENGTH:
        raise ConfigError(f"start must be the {KEY!r} of a batch, or the number of steps taken.")
    return rows.reshape(-1, rows.shape[-1])


def digest(description: Any) -> int:
    """Hashes anything that is made of Python's plain values into an int32."""
    content = hashlib.sha256(repr(description).encode()).digest()
    return int.from_bytes(content[:4], "little", signed=True)


def _decode_source(numbers: Iterator[int]) -> SourceState:
    digests = _take(numbers, _INTS_BEFORE_A_CURSOR)
    cursor = np.array(_take(numbers, _INTS_IN_A_CURSOR), "<i4").view("<i8").tolist()
    inherited = _take(numbers, next(numbers))
    return SourceState._make([*digests, Cursor(*cursor), tuple(inherited)])


def _take(numbers: Iterator[int], count: int) -> list[int]:
    return list(itertools.islice(numbers, count))


def _checksum(vector: np.ndarray) -> int:
    return zlib.crc32(vector[:-1].tobytes()) >> 1
