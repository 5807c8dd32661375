"""Reads and checks a config's `input` section. docs/input.md describes its keys."""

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
_ALL_INPUT_KEYS = (*_INPUT_KEYS, *big_vision_input.KEYS)
# What to do in place of a key that people expect in `input`.
_ADVICE = {
    **dict.fromkeys(["seed", "host_index", "host_count", "start"], "Pass it as an argument."),
    **dict.fromkeys(["repeat", "num_epochs"], "Set epochs to end the stream."),
    "filter_fn": "Name it pre_filter_fn or post_filter_fn.",
    "lanes": "Remove it: the hosts now share the work by themselves.",
    "pure": "Remove it. On the tf.data service, use tfpp.apply on a dataset of your own.",
}
_MOST_WINDOW_MB = 2**20


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    """The settings of one source.

    Attributes:
        name: Its key in `input.data`, or "" if that is a single source.
        pp: Its own ops, and then those that all sources share.
        weights: Pairs of a first training step and a weight, from step 0. It is None if no source
            has a weight.
        index: The path of an index file, or False to do without the source's own index.
        ops: The factories of the ops that only its string has, by name.
        filters: big_vision's filter functions, which those ops call.
        skips_errors: Whether it skips bad examples, whatever the input's `on_error`.
    """

    name: str
    files: Any
    pp: str
    options: ReadOptions
    weights: Sequence[tuple[int, float]] | None = None
    epochs: int | None = None
    split: str | None = None
    window_mb: float | None = None
    index: Any = None
    ops: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    filters: Sequence[Callable[..., Any]] = ()
    skips_errors: bool = False

    @property
    def label(self) -> str:
        """The name that messages and counts use."""
        return self.name or "data"


@dataclasses.dataclass(frozen=True)
class InputConfig:
    """A checked `input` section.

    Attributes:
        sources: The sources, in order of name.
        is_evaluation: Whether the sources come one after another, and a bad example's row becomes
            a filler row. Such batches have no `_position`.
    """

    sources: list[SourceConfig]
    batch_size: int
    shuffle: bool = True
    on_error: str = "fail"
    keep_strings: bool | Collection[str] = False
    engine: str = "auto"
    is_evaluation: bool = False

    def keeps_strings(self, name: str) -> bool:
        """Returns whether a string feature of this name reaches the batch."""
        keep = self.keep_strings
        return keep if isinstance(keep, bool) else name in keep

    def host_rows(self, host_index: int | None, host_count: int) -> np.ndarray:
        """Returns the rows of each global batch that one host takes."""
        _check_count("host_count", host_count)
        if host_index is None and host_count > 1:
            raise ConfigError(
                f"host_count={host_count} needs host_index=, from 0 to {host_count - 1}. Without "
                "it, every host would get the same rows."
            )
        host_index = 0 if host_index is None else host_index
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
    """Checks an `input` section, a dict or a ConfigDict. `batch_size` replaces its own."""
    entries = _to_plain_dicts(section)
    if not isinstance(entries, dict) or "data" not in entries:
        if isinstance(entries, dict) and "input" in entries:
            raise ConfigError("pass config.input, not the whole config.")
        raise ConfigError(
            "the config's input must be a dict with data, as in dict(data='train/*.jsonl', "
            "pp=..., batch_size=256)."
        )
    entries = big_vision_input.translate_evaluator(entries, _ALL_INPUT_KEYS)
    unknown = entries.keys() - {*_ALL_INPUT_KEYS, *big_vision_input.list_sections(entries)}
    if unknown:
        raise _unknown_input_key_error(min(unknown))
    given = {key: entries[key] for key in _OPTIONAL_KEYS if entries.get(key) is not None}
    if isinstance(given.get("keep_strings"), str):
        given["keep_strings"] = [given["keep_strings"]]
    sources = read_sources(entries["data"], entries.get("pp"), entries.get("epochs"), entries)
    size = entries.get("batch_size") if batch_size is None else batch_size
    config = InputConfig(sources, _check_count("input.batch_size", size), **given)
    if not isinstance(config.shuffle, bool):
        raise ConfigError(f"input.shuffle must be True or False, not {config.shuffle!r}.")
    if config.on_error not in ("fail", "skip"):
        raise ConfigError(f"input.on_error must be 'fail' or 'skip', not {config.on_error!r}.")
    return config


def read_sources(
    data: Any, pp: str | None, epochs: Any = None, section: Any = None
) -> list[SourceConfig]:
    """Checks `input.data`. Returns its sources by name, the one order that a ConfigDict keeps.

    Args:
        data: One source, or a dict of them.
        pp, epochs: The settings that all sources share.
        section: The whole `input`, in which big_vision's keys say more about the sources.
    """
    data, section = _to_plain_dicts(data), _to_plain_dicts(section)
    section = section if isinstance(section, dict) else {}
    if big_vision_input.is_mixture(data):
        by_name = big_vision_input.translate_mixture(data, section)
    elif _is_mixture(data):
        by_name = {name: (source, section) for name, source in data.items()}
    else:
        by_name = {"": (data, section)}
    sources = [_read_source(name, *by_name[name], pp, epochs) for name in sorted(by_name)]
    unweighted = [source.name for source in sources if source.weights is None]
    if 0 < len(unweighted) < len(sources):
        raise ConfigError(
            f"the source {unweighted[0]!r} needs a weight. Give every source one, or none."
        )
    for step in sorted({0, *(step for source in sources for step, _ in source.weights or ())}):
        if not any(weight_at(source, step) for source in sources):
            when = f" at step {step:,}" if step else ""
            raise ConfigError(f"input.data needs a source with a weight above 0{when}.")
    return sources


def weight_at(source: SourceConfig, step: int) -> float:
    """Returns a source's weight at a training step, or 1 if it has none."""
    return [weight for first, weight in source.weights or [(0, 1.0)] if first <= step][-1]


def _to_plain_dicts(value: Any) -> Any:
    value = value.to_dict() if hasattr(value, "to_dict") else value
    if isinstance(value, Mapping):
        return {key: _to_plain_dicts(item) for key, item in value.items()}
    return value


def _unknown_input_key_error(key: str) -> ConfigError:
    if key in _ALL_SOURCE_KEYS:
        return ConfigError(f"{key} belongs to a source, as in data=dict(files=..., {key}=...).")
    advice = _ADVICE.get(key) or (
        f"{did_you_mean(key, _ALL_INPUT_KEYS)} It takes: {', '.join(_INPUT_KEYS)}. Keep your "
        "trainer's settings elsewhere."
    )
    return ConfigError(f"there is no input.{key}. {advice.strip()}")


def _is_mixture(data: Any) -> bool:
    """A dict with the key "files" is one source, unless that is the name of one of several."""
    if not isinstance(data, dict):
        return False
    if "files" not in data:
        return not big_vision_input.is_named_dataset(data)
    for key, value in data.items():
        is_setting = difflib.get_close_matches(key, _SOURCE_KEYS, cutoff=0.7)
        if isinstance(value, dict) or (not is_setting and _looks_like_files(value)):
            return True
    return False


def _looks_like_files(value: Any) -> bool:
    is_path = isinstance(value, (str, os.PathLike)) and ("." in str(value) or "/" in str(value))
    return is_path or isinstance(value, list)


def _read_source(name: str, source: Any, section: Any, pp: str | None, epochs: Any) -> SourceConfig:
    entries = source if isinstance(source, dict) else {"files": source}
    entries, additions = big_vision_input.translate_source(entries, section)
    owner = f"the source {name!r}" if name else "input.data"
    for key in entries:
        if key not in _ALL_SOURCE_KEYS:
            raise ConfigError(
                f"{owner} has no setting {key!r}.{did_you_mean(key, _ALL_SOURCE_KEYS)} "
                f"It takes: {', '.join(_ALL_SOURCE_KEYS)}."
            )
    entries = {key: value for key, value in entries.items() if value is not None}
    if not entries.get("files"):
        raise ConfigError(f"{owner} names no files.")
    window_mb, index = entries.get("window_mb"), entries.get("index")
    if window_mb is not None and not (_is_amount(window_mb) and 0 < window_mb <= _MOST_WINDOW_MB):
        raise ConfigError(f"window_mb of {owner} must be a number above 0, not {window_mb!r}.")
    if not (index is None or index is False or isinstance(index, (str, os.PathLike))):
        raise ConfigError(
            f"index of {owner} must be the file that `tfpp index` wrote, not {index!r}."
        )
    options = {key: entries[key] for key in (*ALL_OPTION_NAMES, "skip_decode") if key in entries}
    if isinstance(options.get("skip_decode"), str):
        options["skip_decode"] = [options["skip_decode"]]
    epochs = entries.get("epochs", epochs)
    return SourceConfig(
        name=name,
        files=entries["files"],
        pp=_join_ops([*additions.ops_before, entries.get("pp"), pp, *additions.ops_after]),
        options=ReadOptions(**options),
        weights=_read_weights(owner, entries["weight"]) if "weight" in entries else None,
        epochs=None if epochs is None else _check_count(f"epochs of {owner}", epochs),
        split=entries.get("split"),
        window_mb=window_mb,
        index=index,
        ops=additions.factories,
        filters=additions.filters,
        skips_errors=additions.skips_errors,
    )


def _join_ops(strings: Sequence[Any]) -> str:
    for string in strings:
        if string and not isinstance(string, str):
            raise ConfigError(f"pp must be a config string, not {string!r}.")
    return "|".join(filter(None, strings))


def _read_weights(owner: str, weight: Any) -> list[tuple[int, float]]:
    stages = weight if isinstance(weight, (list, tuple)) else [(0, weight)]
    are_pairs = all(isinstance(stage, (list, tuple)) and len(stage) == 2 for stage in stages)
    if not (are_pairs and stages and all(_is_amount(weight) for _, weight in stages)):
        raise ConfigError(
            f"{owner} needs a weight of 0 or more, or a list of (first_step, weight), "
            f"not {weight!r}."
        )
    steps = [step for step, _ in stages]
    are_whole = all(_is_amount(step) and step == int(step) for step in steps)
    if not (are_whole and steps[0] == 0 and steps == sorted(set(steps))):
        raise ConfigError(
            f"the steps in the weight of {owner} must be whole numbers that rise from 0, as in "
            f"[(0, 0.7), (90_000, 0.3)], not {steps}."
        )
    return [(int(step), float(weight)) for step, weight in stages]


def _is_amount(value: Any) -> bool:
    """Returns whether a value is a finite number of 0 or more."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 <= float(value) < math.inf


def _check_count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)
