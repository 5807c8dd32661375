"""Some consecutive rows of a source, which have been drawn but not yet read."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.loading.order import Window
from tfpp.data.loading.position import Cursor


class Span(NamedTuple):
    """The rows from `start` to `stop` of a window or a shuffle group that has `count`."""

    take: Callable[[np.ndarray], pa.Table]
    count: int  # type: ignore[assignment]
    start: int
    stop: int
    cursor: Cursor
    # The cursor's field that counts these rows, or None if the cursor is that of their end.
    field: str | None
    window: Window | None = None

    def cursors(self, stops: np.ndarray) -> np.ndarray:
        """Returns the cursor after the rows up to each stop, as a row of numbers."""
        cursors = np.tile(np.array(self.cursor, np.int64), (len(stops), 1))
        if self.field:
            cursors[:, Cursor._fields.index(self.field)] = stops
        return cursors
