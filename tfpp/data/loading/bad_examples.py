"""What becomes of an example that cannot be read, that an op fails on, or that a filter drops."""

from __future__ import annotations

import collections
import threading
from collections.abc import Mapping

import pyarrow as pa

from tfpp.data.sources.example_tables import FILE, PLACE
from tfpp.data.sources.source import Source
from tfpp_registry import ConfigError

# More bad examples than a tenth of this many point to a mistake in the config.
_JUDGED_TOGETHER = 1000


class BadExamples:
    """Fails at the first, naming its file and line, or else skips and counts them."""

    def __init__(self, source: Source, *, skip: bool) -> None:
        self._source, self.skip = source, skip
        self._first: ConfigError | None = None
        self._seen: set[tuple[int, int]] = set()
        self._reported = 0
        # For each part of the ops: the examples that it took lately, and the bad ones among them.
        self._lately: dict[object, tuple[int, int]] = {}
        self._filtered: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        """How many different examples this process has skipped."""
        return len(self._seen)

    def note(self, table: pa.Table, row: int, cause: str) -> None:
        """Takes one bad example."""
        if not self.skip:
            raise self._error(table, row, cause)
        with self._lock:
            self._first = self._first or self._error(table, row, cause)
            self._seen.add((table[FILE][row].as_py(), table[PLACE][row].as_py()))
            # This says so for each of the first ten, and then when the count has grown by a tenth.
            if self.count > 1.1 * self._reported:
                self._reported = self.count
                noun = "example" if self.count == 1 else "examples"
                self._source.options.warn(
                    f"skipped {self.count:,} bad {noun} so far. The first: {self._first}"
                )

    def judge(self, part: object, taken: int, bad: int) -> None:
        """Fails if too many of the examples that a part of the ops has taken were bad."""
        with self._lock:
            before = self._lately.pop(part, (0, 0))
            taken, bad = taken + before[0], bad + before[1]
            if 10 * bad > max(taken, _JUDGED_TOGETHER):
                raise self.too_many(f"{bad:,} of the latest {taken:,} examples are bad")
            if taken < _JUDGED_TOGETHER:
                self._lately[part] = taken, bad

    def too_many(self, finding: str) -> ConfigError:
        return ConfigError(f"{finding}, which is too many to skip. The first: {self._first}")

    def note_filtered(self, counts: Mapping[str, int], taken: int) -> None:
        """Logs what each filter has left out, at first and then whenever that has doubled."""
        with self._lock:
            self._filtered[""] += taken
            for op, count in counts.items():
                before = self._filtered[op]
                self._filtered[op] += int(count)
                if self._filtered[op].bit_length() > before.bit_length():
                    self._source.options.warn(
                        f"{op} has left out {self._filtered[op]:,} of the first "
                        f"{self._filtered['']:,} examples of {self._source.label}."
                    )

    def _error(self, table: pa.Table, row: int, cause: str) -> ConfigError:
        if table[FILE][row].as_py() >= 0:
            return self._source.error(table, row, cause)
        return ConfigError(
            f"an op fails on a packed row of {self._source.label}: {cause} `tfpp locate` names the "
            "examples in the rows of a step."
        )
