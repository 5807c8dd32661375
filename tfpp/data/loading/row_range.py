"""A reference to consecutive rows of a source, of which each host reads only its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tfpp.data.loading.order import Window
from tfpp.data.loading.position import Cursor


@dataclasses.dataclass(frozen=True)
class RowRange:
    """The rows from `start` to `stop` of a window or a shuffle group.

    Attributes:
        read: Returns the rows at any indices of that window or group.
        total: The number of rows in that window or group.
        cursor: The cursor at the start of that window or group.
        counter: The cursor's field that counts the rows taken, "example" or "row". If it is None,
            `cursor` is instead the one after the range.
        window: The window, if the rows are its examples.
    """

    read: Callable[[np.ndarray], pa.Table]
    total: int
    start: int
    stop: int
    cursor: Cursor
    counter: str | None
    window: Window | None = None

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def cursor_after(self) -> Cursor:
        return self.cursor._replace(**{self.counter: self.stop}) if self.counter else self.cursor

    def cursors_at(self, stops: np.ndarray) -> np.ndarray:
        """Returns what `cursor_after` would be for each of some stops, as the rows of a matrix."""
        cursors = np.tile(np.array(self.cursor, np.int64), (len(stops), 1))
        if self.counter:
            cursors[:, Cursor._fields.index(self.counter)] = stops
        return cursors
