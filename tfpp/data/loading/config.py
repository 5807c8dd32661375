"""Reads and checks a config's `input` section."""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Callable

import numpy as np

from tfpp.data.formats.options import ALL_OPTION_NAMES, ReadOptions
from tfpp.data.loading import big_vision_input
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_SOURCE_KEYS = ("files", "weight", "pp", "epochs", "split", "window_mb", "index", *ALL_OPTION_NAMES)
_ALL_SOURCE_KEYS = (*_SOURCE_KEYS, *big_vision_input.DATA_KEYS)
_OPTIONAL_KEYS = ("shuffle", "on_error", "keep_strings", "engine")
_INPUT_KEYS = ("data", "pp", "batch_size", "epochs", *_OPTIONAL_KEYS)
# What to do in place of a key that people expect in `input`.
_INSTEAD = {
    **dict.fromkeys(["seed", "host_index", "host_count", "start"], "Pass it as an argument."),
    **dict.fromkeys(["repeat", "num_epochs"], "Set epochs to end the stream."),
    "filter_fn": "Name it pre_filter_fn or post_filter_fn.",
    "lanes": "Remove it: the hosts now share the work by themselves.",
    "pure": "Remove it. On the tf.data service, use tfpp.apply on a dataset of your own.",
}


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    # Empty for the only source.
    name: str
    files: Any
    # Its own ops and then the common ones.
    pp: str
    options: ReadOptions
    # Pairs of a first step and a weight, starting at step 0. None if no source has a weight.
    weights: Sequence[tuple[int, float]] | None = None
    epochs: int | None = None
    split: str | None = None
    window_mb: float | None = None
    # The path of an index file, or False to do without the source's own index.
    index: Any = None
    # The factories of ops that only its string has, such as big_vision's filters.
    ops: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    # Whether it skips bad examples, whatever the input's on_error.
    skips_errors: bool = False

    @property
    def label(self) -> str:
        return self.name or "data"


@dataclasses.dataclass(frozen=True)
class InputConfig:
    sources: list[SourceConfig]
    batch_size: int
    shuffle: bool = True
    on_error: str = "fail"
    keep_strings: bool | Collection[str] = False
    engine: str = "auto"
    # Whether this is an evaluation, which takes the sources one after another.
    in_turn: bool = False

    def keeps_strings(self, name: str) -> bool:
        keep = self.keep_strings
        return keep if isinstance(keep, bool) else name in keep

    def rows_of_host(self, host_index: int, host_count: int) -> np.ndarray:
        check_count("host_count", host_count)
        if not isinstance(host_index, numbers.Integral) or not 0 <= host_index < host_count:
            raise ConfigError(f"host_index must be from 0 to {host_count - 1}, not {host_index!r}.")
        if self.batch_size % host_count:
            raise ConfigError(
                f"input.batch_size is that of all hosts together, and {self.batch_size} rows "
                f"cannot be shared among {host_count}."
            )
        size = self.batch_size // host_count
        return np.arange(host_index * size, (host_index + 1) * size)


def read_input(section: Any, batch_size: int | None = None) -> InputConfig:
    """`batch_size` replaces the section's own."""
    entries = _as_dict(section)
    if not isinstance(entries, dict) or "data" not in entries:
        has_section = isinstance(entries, dict) and "input" in entries
        raise ConfigError(
            "pass config.input, not the whole config."
            if has_section
            else "the config's input must be a dict with data, as in dict(data='train/*.jsonl', "
            "pp=..., batch_size=256)."
        )
    known = (*_INPUT_KEYS, *big_vision_input.KEYS)
    entries = big_vision_input.without_evaluator_keys(entries, known)
    entries = entries if batch_size is None else {**entries, "batch_size": batch_size}
    for key in sorted(entries.keys() - {*known, *big_vision_input.sections_of(entries)}):
        if key in _ALL_SOURCE_KEYS:
            raise ConfigError(f"{key} belongs to a source, as in data=dict(files=..., {key}=...).")
        otherwise = (
            "It takes: " + ", ".join(_INPUT_KEYS) + ". Keep your trainer's settings elsewhere."
        )
        hint = _INSTEAD.get(key) or f"{did_you_mean(key, known)} {otherwise}".strip()
        raise ConfigError(f"there is no input.{key}. {hint}")
    given = {key: entries[key] for key in _OPTIONAL_KEYS if entries.get(key) is not None}
    if isinstance(given.get("keep_strings"), str):
        given["keep_strings"] = [given["keep_strings"]]
    sources = read_sources(entries["data"], entries.get("pp"), entries.get("epochs"), entries)
    config = InputConfig(
        sources, check_count("input.batch_size", entries.get("batch_size")), **given
    )
    if not isinstance(config.shuffle, bool):
        raise ConfigError(f"input.shuffle must be True or False, not {config.shuffle!r}.")
    if config.on_error not in ("fail", "skip"):
        raise ConfigError(f"input.on_error must be 'fail' or 'skip', not {config.on_error!r}.")
    return config


def read_sources(
    data: Any, pp: str | None, epochs: Any = None, section: Any = None
) -> list[SourceConfig]:
    """Returns the sources in order of name, which is the one order that a ConfigDict keeps.

    `section` is the whole `input`, in which big_vision says more about them.
    """
    data, section = _as_dict(data), _as_dict(section)
    section = section if isinstance(section, dict) else {}
    named: dict[str, tuple[Any, Any]] = {"": (data, section)}
    if big_vision_input.is_mixture(data):
        named = big_vision_input.mixture(data, section)
    elif _is_mixture(data):
        named = {name: (source, section) for name, source in data.items()}
    sources = [_source(name, *named[name], pp, epochs) for name in sorted(named)]
    unweighted = [source.name for source in sources if source.weights is None]
    if 0 < len(unweighted) < len(sources):
        raise ConfigError(
            f"the source {unweighted[0]!r} needs a weight. Give every source one, or none."
        )
    for step in sorted({step for source in sources for step, _ in source.weights or ()} or [0]):
        if not sources or not any(weight_at(source, step) for source in sources):
            when = f" at step {step:,}" if step else ""
            raise ConfigError(f"input.data needs a source with a weight above 0{when}.")
    return sources


def weight_at(source: SourceConfig, step: int) -> float:
    return [weight for first, weight in source.weights or [(0, 1.0)] if first <= step][-1]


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


def _is_mixture(data: Any) -> bool:
    """A dict with `files` is one source, unless that is the name of a source among others."""
    if not isinstance(data, dict) or "files" not in data:
        return isinstance(data, dict) and not big_vision_input.is_named(data)
    names = (key for key in data if not difflib.get_close_matches(key, _SOURCE_KEYS, cutoff=0.7))
    paths = (data[name] for name in names if isinstance(data[name], (str, list, os.PathLike)))
    has_files = any(isinstance(path, list) or {*"./"} & {*str(path)} for path in paths)
    return has_files or any(isinstance(value, dict) for value in data.values())


def _source(name: str, source: Any, section: Any, pp: str | None, epochs: Any) -> SourceConfig:
    entries = source if isinstance(source, dict) else {"files": source}
    entries, extras = big_vision_input.source(entries, section)
    owner = f"the source {name!r}" if name else "input.data"
    for key in entries.keys() - set(_ALL_SOURCE_KEYS):
        raise ConfigError(
            f"{owner} has no setting {key!r}.{did_you_mean(key, _ALL_SOURCE_KEYS)} "
            f"It takes: {', '.join(_ALL_SOURCE_KEYS)}."
        )
    entries = {key: value for key, value in entries.items() if value is not None}
    if not entries.get("files"):
        raise ConfigError(f"{owner} names no files.")
    options = {key: entries[key] for key in ALL_OPTION_NAMES if key in entries}
    skipped = entries.get("skip_decode")
    epochs, window, index = (
        entries.get("epochs", epochs),
        entries.get("window_mb"),
        entries.get("index"),
    )
    if window is not None and not (_is_weight(window) and 0 < window <= 2**20):
        raise ConfigError(f"window_mb of {owner} must be a number above 0, not {window!r}.")
    if not (index is None or index is False or isinstance(index, (str, os.PathLike))):
        raise ConfigError(
            f"index of {owner} must be the file that `tfpp index` wrote, not {index!r}."
        )
    return SourceConfig(
        name,
        entries["files"],
        "|".join(
            _string(ops) for ops in (*extras.before, entries.get("pp"), pp, *extras.after) if ops
        ),
        ReadOptions(**options, skip_decode=[skipped] if isinstance(skipped, str) else skipped),
        _weights(owner, entries["weight"]) if "weight" in entries else None,
        None if epochs is None else check_count(f"epochs of {owner}", epochs),
        entries.get("split"),
        window,
        index,
        extras.ops,
        extras.skips_errors,
    )


def _is_weight(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 <= float(value) < math.inf


def _weights(owner: str, weight: Any) -> list[tuple[int, float]]:
    stages = weight if isinstance(weight, (list, tuple)) else [(0, weight)]
    are_pairs = all(isinstance(stage, (list, tuple)) and len(stage) == 2 for stage in stages)
    if not (are_pairs and stages and all(_is_weight(weight) for _, weight in stages)):
        raise ConfigError(
            f"{owner} needs a weight of 0 or more, or a list of (first_step, weight), "
            f"not {weight!r}."
        )
    steps = [step for step, _ in stages]
    are_whole = all(_is_weight(step) and step == int(step) for step in steps)
    if not (are_whole and steps[0] == 0 and steps == sorted(set(steps))):
        raise ConfigError(
            f"the steps in the weight of {owner} must be whole numbers that rise from 0, as in "
            f"[(0, 0.7), (90_000, 0.3)], not {steps}."
        )
    return [(int(step), float(weight)) for step, weight in stages]
