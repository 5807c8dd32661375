"""`_position`, from which a run continues. This is a stored format: see docs/stored.md.

A position is a vector of int32s, which every row of a batch repeats. It holds the version, the
fields of a Position in order, and a checksum. A list comes after its length, and each number of a
cursor takes two int32s.
"""

from __future__ import annotations

import hashlib
import itertools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpp_registry import ConfigError

KEY = "_position"
VERSION = 2
_COMMIT_INTS = 5


class Cursor(NamedTuple):
    """How far one source has come."""

    epoch: int = 0
    # The window, by the blocks of the epoch before it and up to its end.
    window_start: int = 0
    window_end: int = 0
    # The next example of the window. With a first half, it is the first one of the shuffle group,
    # of which `token` tokens went into earlier groups' rows. `row` of the group's rows are taken.
    example: int = 0
    token: int = 0
    row: int = 0
    # Whether it has left the mixture.
    has_ended: int = 0


class SourceState(NamedTuple):
    """One source's cursor, with all that it depends on. Texts and files are given by digests."""

    name: int
    # The name that its order follows, which it keeps if it is renamed.
    first_name: int
    # These are 0 for a source that has never been opened.
    files: int = 0
    ops: int = 0
    vocabularies: int = 0
    # The ops that decide which rows a shuffle group has.
    first_half: int = 0
    window_kib: int = 0
    cursor: Cursor = Cursor()
    # What 0.2.0 left of an epoch, in the form that `upgrades` gives it. The epoch comes first.
    inherited: tuple[int, ...] = ()


_DIGESTS = SourceState._fields.index("cursor")


class Position(NamedTuple):
    step: int
    # Digests of the seed with `shuffle`, and of the weights with the epochs.
    order: int
    mixture: int
    batch_size: int
    # The commits of the hub's models that the ops loaded, in hexadecimal.
    commits: Sequence[str]
    sources: Sequence[SourceState]

    def encode(self) -> np.ndarray:
        cursors = np.array([[source.cursor for source in self.sources]], np.int64)
        return self.encode_steps(self.step, cursors)[0]

    def encode_steps(self, first_step: int, cursors: np.ndarray) -> np.ndarray:
        """Returns this position at consecutive steps, given cursors as [steps, sources, fields]."""
        commits = np.frombuffer(bytes.fromhex("".join(self.commits)), "<i4").tolist()
        numbers = [VERSION, *self[:4], len(self.commits), *commits, len(self.sources)]
        columns: list[int] = []
        for source in self.sources:
            numbers += source[:_DIGESTS]
            columns += range(len(numbers), len(numbers) + 2 * len(Cursor._fields))
            numbers += [*[0, 0] * len(Cursor._fields), len(source.inherited), *source.inherited]
        vectors = np.tile(np.array([*numbers, 0], "<i4"), (len(cursors), 1))
        vectors[:, 1] = np.arange(first_step, first_step + len(cursors))
        vectors[:, columns] = cursors.astype("<i8").reshape(len(cursors), -1).view("<i4")
        vectors[:, -1] = list(map(_checksum, vectors))
        return vectors

    @classmethod
    def decode(cls, rows: np.ndarray) -> Position:
        """Takes one or more rows of a `_position`."""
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

        def several(count: int) -> list[int]:
            return list(itertools.islice(numbers, count))

        def source() -> SourceState:
            digests = several(_DIGESTS)
            cursor = np.array(several(2 * len(Cursor._fields)), "<i4").view("<i8").tolist()
            return SourceState(*digests, Cursor(*cursor), tuple(several(next(numbers))))  # type: ignore[call-arg, arg-type]

        header = several(4)
        commits = [np.array(several(_COMMIT_INTS), "<i4") for _ in range(next(numbers))]
        hexadecimal = [commit.tobytes().hex() for commit in commits]
        return cls(*header, hexadecimal, [source() for _ in range(next(numbers))])  # type: ignore[call-arg, arg-type]


def rows_of(start: Any) -> np.ndarray:
    """Returns a `_position`, or any part of it that has whole rows, as a matrix."""
    # Of a JAX array that spans several processes, one process has only some rows.
    shards = getattr(start, "addressable_shards", None)
    table = np.asarray(shards[0].data if shards and not start.is_fully_addressable else start)
    if table.dtype.kind not in "iu" or not table.ndim or not table.size or table.shape[-1] < 8:
        raise ConfigError(f"start must be the {KEY!r} of a batch, or the number of steps taken.")
    return table.reshape(-1, table.shape[-1])


def digest(description: Any) -> int:
    """Returns an int32 that stands for anything made of Python's plain values."""
    content = hashlib.sha256(repr(description).encode()).digest()
    return int.from_bytes(content[:4], "little", signed=True)


def _checksum(vector: np.ndarray) -> int:
    return zlib.crc32(vector[:-1].tobytes()) >> 1
