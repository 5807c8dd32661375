"""Reports and counts the examples that cannot be read, that an op fails on or a filter drops."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator, Mapping

import pyarrow as pa

from tfpp.data.sources.example_tables import FILE, PLACE
from tfpp.data.sources.source import Source
from tfpp_registry import ConfigError

# If more than a tenth of this many consecutive examples are bad, the config has a mistake.
_EXAMPLES_IN_A_RATE = 1000


class BadExamples:
    """One source's bad examples. Several threads may use it at a time.

    Attributes:
        are_skipped: Whether they are counted and skipped. Otherwise the first is an error.
    """

    def __init__(self, source: Source, *, are_skipped: bool) -> None:
        self._source, self.are_skipped = source, are_skipped
        self._first_error: ConfigError | None = None
        self._origins: set[tuple[int, int]] = set()
        self._logged_count = 0
        # For each part of the ops: the examples that it took lately, and the bad ones among them.
        self._recent: dict[object, tuple[int, int]] = {}
        # The examples that the filters have seen, and how many each filter has left out.
        self._filter_inputs = 0
        self._filtered: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        """How many different examples this process has skipped."""
        return len(self._origins)

    def add(self, table: pa.Table, row: int, cause: str) -> None:
        """Counts one bad example, or raises an error that names its file and line."""
        if not self.are_skipped:
            raise self._make_error(table, row, cause)
        with self._lock:
            self._first_error = self._first_error or self._make_error(table, row, cause)
            self._origins.add((table[FILE][row].as_py(), table[PLACE][row].as_py()))
            # This warns of each of the first ten, and then whenever the count has grown by a tenth.
            if self.count > 1.1 * self._logged_count:
                self._logged_count = self.count
                noun = "example" if self.count == 1 else "examples"
                self._source.options.warn(
                    f"skipped {self.count:,} bad {noun} so far. The first: {self._first_error}"
                )

    def check_rate(self, part: object, *, examples: int, bad: int) -> None:
        """Adds to what a part of the ops has taken lately, and fails if too much of it was bad."""
        with self._lock:
            examples_before, bad_before = self._recent.pop(part, (0, 0))
            examples, bad = examples + examples_before, bad + bad_before
            if 10 * bad > max(examples, _EXAMPLES_IN_A_RATE):
                raise self.too_many_error(f"{bad:,} of the latest {examples:,} examples are bad")
            if examples < _EXAMPLES_IN_A_RATE:
                self._recent[part] = examples, bad

    def too_many_error(self, finding: str) -> ConfigError:
        return ConfigError(f"{finding}, which is too many to skip. The first: {self._first_error}")

    def log_filtered(self, left_out: Mapping[str, int], examples: int) -> None:
        """Logs how many examples each filter has left out, whenever that has doubled."""
        with self._lock:
            self._filter_inputs += examples
            for op, count in left_out.items():
                before = self._filtered[op]
                self._filtered[op] += int(count)
                if self._filtered[op].bit_length() > before.bit_length():
                    self._source.options.warn(
                        f"{op} has left out {self._filtered[op]:,} of the first "
                        f"{self._filter_inputs:,} examples of {self._source.label}."
                    )

    def _make_error(self, table: pa.Table, row: int, cause: str) -> ConfigError:
        if table[FILE][row].as_py() >= 0:
            return self._source.error(table, row, cause)
        return ConfigError(
            f"an op fails on a packed row of {self._source.label}: {cause} `tfpp locate` names the "
            "examples in the rows of a step."
        )


class SkippedCounts(Mapping[str, int]):
    """For each source's name, how many different examples this process has skipped so far."""

    def __init__(self, by_source: Mapping[str, BadExamples]) -> None:
        self._by_source = by_source

    def __getitem__(self, name: str) -> int:
        return self._by_source[name].count

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_source)

    def __len__(self) -> int:
        return len(self._by_source)

    def __repr__(self) -> str:
        return repr(dict(self))
