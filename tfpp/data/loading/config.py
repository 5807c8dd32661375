"""Reads and checks a config's `input` section."""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from tfpp.data.options import OPTION_NAMES, ReadOptions
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

DEFAULT_LANES = 8

_SOURCE_KEYS = ("files", "weight", "pp", *OPTION_NAMES)
_OPTIONAL_KEYS = ("shuffle", "lanes", "on_error", "keep_strings", "pure", "engine")
_INPUT_KEYS = ("data", "pp", "batch_size", *_OPTIONAL_KEYS)


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    # Empty for the only source.
    name: str
    files: Any
    # Its share of the rows; the shares add up to 1.
    share: float
    # Its own ops and then the common ones.
    pp: str
    options: ReadOptions


@dataclasses.dataclass(frozen=True)
class InputConfig:
    sources: list[SourceConfig]
    batch_size: int
    shuffle: bool = True
    lanes: int = DEFAULT_LANES
    on_error: str = "fail"
    keep_strings: bool | Collection[str] = False
    pure: bool = False
    engine: str = "auto"

    def keeps_strings(self, name: str) -> bool:
        keep = self.keep_strings
        return keep if isinstance(keep, bool) else name in keep

    def rows_of_host(self, host_index: int, host_count: int) -> range:
        check_count("host_count", host_count)
        if not isinstance(host_index, numbers.Integral) or not 0 <= host_index < host_count:
            raise ConfigError(f"host_index must be from 0 to {host_count - 1}, not {host_index!r}.")
        if self.batch_size % host_count:
            raise ConfigError(
                f"input.batch_size is that of all hosts together, and {self.batch_size} rows "
                f"cannot be shared among {host_count}."
            )
        size = self.batch_size // host_count
        return range(host_index * size, (host_index + 1) * size)


def read_input(section: Any) -> InputConfig:
    entries = _as_dict(section)
    if not isinstance(entries, dict) or "data" not in entries:
        has_section = isinstance(entries, dict) and "input" in entries
        raise ConfigError(
            "pass config.input, not the whole config."
            if has_section
            else "the config's input must be a dict with data, as in dict(data='train/*.jsonl', "
            "pp=..., batch_size=256)."
        )
    # Other keys may be the trainer's, as in big_vision's configs, but a near miss is a slip.
    for key in entries.keys() - set(_INPUT_KEYS):
        for meant in difflib.get_close_matches(key, _INPUT_KEYS, 1, cutoff=0.85):
            raise ConfigError(f"there is no input.{key}. Did you mean {meant!r}?")
        if key in OPTION_NAMES:
            raise ConfigError(f"{key} belongs to a source, as in data=dict(files=..., {key}=...).")
    given = {key: entries[key] for key in _OPTIONAL_KEYS if entries.get(key) is not None}
    if isinstance(given.get("keep_strings"), str):
        given["keep_strings"] = [given["keep_strings"]]
    sources = read_sources(entries["data"], entries.get("pp"))
    config = InputConfig(
        sources, check_count("input.batch_size", entries.get("batch_size")), **given
    )
    check_count("input.lanes", config.lanes)
    if not isinstance(config.shuffle, bool):
        raise ConfigError(f"input.shuffle must be True or False, not {config.shuffle!r}.")
    if config.on_error not in ("fail", "skip"):
        raise ConfigError(f"input.on_error must be 'fail' or 'skip', not {config.on_error!r}.")
    if config.pure and config.on_error == "skip":
        raise ConfigError("input.on_error='skip' needs Python, which input.pure=True rules out.")
    return config


def read_sources(data: Any, pp: str | None) -> list[SourceConfig]:
    """Returns the sources in order of name, which is the one order that a ConfigDict keeps."""
    data = _as_dict(data)
    is_mixture = isinstance(data, dict) and isinstance(data.get("files", {}), dict)
    named = {name: _source_entries(name, data[name]) for name in sorted(data)} if is_mixture else {}
    named = named if is_mixture else {"": _source_entries("", data)}
    weights = _weights(named)
    return [
        SourceConfig(
            name,
            entries["files"],
            weights[name] / sum(weights.values()),
            "|".join(_string(ops) for ops in (entries.get("pp"), pp) if ops),
            ReadOptions(**{k: entries[k] for k in OPTION_NAMES if entries.get(k) is not None}),
        )
        for name, entries in named.items()
        if weights[name]
    ]


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def _as_dict(value: Any) -> Any:
    value = value.to_dict() if hasattr(value, "to_dict") else value
    return {k: _as_dict(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _string(pp: Any) -> str:
    if not isinstance(pp, str):
        raise ConfigError(f"pp must be a config string, not {pp!r}.")
    return pp


def _source_entries(name: str, source: Any) -> dict[str, Any]:
    entries = source if isinstance(source, dict) else {"files": source}
    owner = f"the source {name!r}" if name else "input.data"
    for key in entries.keys() - set(_SOURCE_KEYS):
        raise ConfigError(
            f"{owner} has no setting {key!r}.{did_you_mean(key, _SOURCE_KEYS)} "
            f"It takes: {', '.join(_SOURCE_KEYS)}."
        )
    if not entries.get("files"):
        raise ConfigError(f"{owner} names no files.")
    return entries


def _weights(named: dict[str, dict[str, Any]]) -> dict[str, float]:
    weights = {name: entries.get("weight") for name, entries in named.items()}
    if all(weight is None for weight in weights.values()):
        weights = dict.fromkeys(weights, 1)
    for name, weight in weights.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise ConfigError(
                f"the source {name!r} needs a weight of 0 or more, not {weight!r}. Give every "
                "source one, or none for equal shares."
            )
    if not any(weights.values()):
        raise ConfigError("input.data needs a source with a weight above 0.")
    return {name: float(weight or 0) for name, weight in weights.items()}
