"""`_position`, from which a stream continues. This is a stored format: see docs/stored.md.

Each row of a batch has a row of int32s: the version, five digests, the number of the next step,
the row's place in the global batch, and for each source the pool and the row after the last one
that this place took from it. A lane continues after the latest among its places.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpp_registry import ConfigError

KEY = "_position"
VERSION = 1
SUBJECTS = (
    "other files, or other options for reading them",
    "other ops",
    "other vocabularies",
    "other weights",
    "another seed, batch_size, lanes or shuffle",
)

_STEP = 1 + len(SUBJECTS)
_PLACE = _STEP + 1


def header(descriptions: Sequence[Any]) -> np.ndarray:
    """Takes a description of each subject."""
    digests = (hashlib.sha256(repr(item).encode()).digest()[:4] for item in descriptions)
    return np.array(
        [VERSION, *(int.from_bytes(d, "little", signed=True) for d in digests)], np.int32
    )


def read(start: Any, expected: np.ndarray, batch_size: int, sources: int) -> tuple[int, np.ndarray]:
    """Returns the next step, and the pool and row for each place in the batch and each source."""
    if start is None:
        return 0, np.zeros([batch_size, sources, 2], np.int32)
    table = np.asarray(start)
    if (
        table.dtype.kind not in "iu"
        or table.ndim < 2
        or table.shape[-1] <= _PLACE
        or not table.size
    ):
        raise ConfigError(f"start must be the {KEY!r} of a batch, which is a matrix of integers.")
    # Such as one that was split among devices.
    table = table.reshape(-1, table.shape[-1])
    if table[0, 0] != VERSION:
        raise ConfigError(
            f"start has version {table[0, 0]} of {KEY!r}, and this tfpp reads version {VERSION}. "
            "Upgrade tfpp, unless it is some other array."
        )
    differs = (table[:, 1:_STEP] != expected[1:]).any(0)
    if differs.any():
        # The last digest also covers how the files were cut, which follows from the others.
        named = [s for s, is_other in zip(SUBJECTS[:-1], differs) if is_other] or SUBJECTS[-1:]
        raise ConfigError(
            f"start is a position from a run with {' and '.join(named)}, so examples would be lost "
            "or repeated. Restore them, or begin again with start=None."
        )
    if not np.array_equal(table[:, _PLACE], np.arange(batch_size)) or np.ptp(table[:, _STEP]):
        raise ConfigError(
            f"start must hold all {batch_size} rows of one global batch: join every host's "
            f"{KEY!r} of the same step, in the order of host_index."
        )
    if table.shape[1] != _PLACE + 1 + 2 * sources or (table[:, _STEP:] < 0).any():
        raise ConfigError(f"start is damaged: it is not a {KEY!r} that this config gives.")
    return int(table[0, _STEP]), table[:, _PLACE + 1 :].reshape(-1, sources, 2).astype(np.int32)
