"""What a user says about how to read files, and what tfpp adds to that as it opens them."""

from __future__ import annotations

import dataclasses
import logging
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from tfpp_registry import ConfigError

_ID_DTYPES = ("uint8", "uint16", "int16", "uint32", "int32", "uint64", "int64")


@dataclasses.dataclass
class ReadOptions:
    """The options of one source. They are checked and put in a standard form as they are made.

    Several readers and threads share them, so derive others with `dataclasses.replace`.

    Attributes:
        format: The name of a format. By default, each file's extension decides.
        fields: The fields to read, such as "text" or "label:int64". By default, all.
        encoding: The encoding of text files.
        delimiter: What separates the cells of a table. By default it is detected.
        quotes: Whether a quote in a table starts a quoted cell. By default it does, but quotes
            that seem to join the rows of a TSV are an error.
        header_line: The line of a table's header, counted from 1. By default it is detected.
        columns: The names of the columns of a table that has no header.
        dtype: The type of the ids in token files.
        eos: The id that ends a document in token files, or False if none does.
        model: The model whose ids the token files hold.
        vocabulary_size, model_eos: What that model says, filled in as the source is opened.
        skip_decode: The top-level features of a TFDS folder whose images stay encoded. By default,
            all do.
        partitions: The columns that folders such as lang=en/ give each file, by its absolute path.
        expected: The names that the ops may read. They help to find a table's header.
        warn: Takes each warning.
    """

    format: str | None = None
    fields: Sequence[str] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    quotes: bool | None = None
    header_line: int | None = None
    columns: Sequence[str] = ()
    dtype: Any = None
    eos: Any = None
    model: Any = None
    vocabulary_size: int | None = None
    model_eos: int | None = None
    skip_decode: Sequence[str] | None = None
    partitions: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    expected: frozenset[str] = frozenset({"text"})
    warn: Callable[[str], None] = logging.getLogger("tfpp").warning

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ConfigError(f"there is no text encoding {self.encoding!r}.") from None
        self.fields, self.columns = _as_names(self.fields), _as_names(self.columns)
        if self.delimiter in ("tab", "\\t"):
            self.delimiter = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ConfigError(
                f"--delimiter must be one character or 'tab', not {self.delimiter!r}."
            )
        self._normalize_token_options()

    def _normalize_token_options(self) -> None:
        if self.dtype is not None:
            name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
            if name not in _ID_DTYPES:
                raise ConfigError(f"dtype must be one of {', '.join(_ID_DTYPES)}, not {name!r}.")
            self.dtype = name
        if self.eos is not None and self.eos is not False:
            is_id = isinstance(self.eos, numbers.Integral) and self.eos is not True
            if not is_id or not 0 <= self.eos < 2**31:
                raise ConfigError(f"eos must be a token's id, or False, not {self.eos!r}.")
            self.eos = int(self.eos)
        if self.model is not None:
            if not isinstance(self.model, (str, os.PathLike)):
                raise ConfigError(f"model must be a path or 'hf://owner/name', not {self.model!r}.")
            self.model = os.fspath(self.model)


def _as_names(names: Sequence[str] | None) -> tuple[str, ...]:
    """Takes a list of names, or one string with commas between them."""
    if not names:
        return ()
    return tuple(names.split(",") if isinstance(names, str) else names)


# The options that are also flags of the command and keys of a source. Stored positions and prepared
# folders hold the values of OPTION_NAMES in this order, so it must not change.
OPTION_NAMES = ("format", "fields", "encoding", "delimiter", "quotes", "header_line", "columns")
TOKEN_OPTION_NAMES = ("dtype", "eos", "model")
ALL_OPTION_NAMES = (*OPTION_NAMES, *TOKEN_OPTION_NAMES)
