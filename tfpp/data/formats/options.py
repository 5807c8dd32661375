"""What a user says about how to read files. Each option is also a flag of the command."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from typing import Callable

from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """None leaves an option to the file."""

    format: str | None = None
    # Such as "text" or "label:int64". Empty reads them all.
    fields: Sequence[str] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    quotes: bool | None = None
    header_line: int | None = None
    # The names of the columns of a table that has no header.
    columns: Sequence[str] = ()
    # Names that the pipeline may read, which help to find a table's header.
    expected: frozenset[str] = frozenset({"text"})
    warn: Callable[[str], None] = logging.getLogger("tfpp").warning

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ConfigError(f"there is no text encoding {self.encoding!r}.") from None
        for name in ("fields", "columns"):
            names = getattr(self, name) or ()
            names = names.split(",") if isinstance(names, str) else names
            object.__setattr__(self, name, tuple(names))
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ConfigError(
                f"--delimiter must be one character or 'tab', not {self.delimiter!r}."
            )


OPTION_NAMES = ("format", "fields", "encoding", "delimiter", "quotes", "header_line", "columns")
