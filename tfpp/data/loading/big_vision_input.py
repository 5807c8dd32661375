"""Rewrites the keys of big_vision's `input` section, or of one of its evaluators, as tfpp's."""

from __future__ import annotations

import difflib
import numbers
import os
from collections.abc import Collection, Mapping
from typing import Any, Callable, NamedTuple

from tfpp.data.sources.tfds import DatasetName
from tfpp.op import Filter
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

# These tune big_vision's own pipeline, and change no example.
_TUNING = (
    "shuffle_buffer_size cache_raw cache num_parallel_calls prefetch tfdata thread_pool_size "
    "batch_size_eval"
).split()
_FILTERS = ("pre_filter_fn", "post_filter_fn")
_OF_ONE_PIPELINE = (*_FILTERS, "skip_errors")
KEYS = (*_OF_ONE_PIPELINE, "pack", "keep_only", *_TUNING)
DATA_KEYS = ("name", "data_dir", "skip_decode")
_JSONL_KEYS = ("fname", "fopen_keys", "download_keys", "start", "stop")


class Extras(NamedTuple):
    """What big_vision's keys add to one source."""

    # The ops that come before and after all its others.
    before: list[str]
    after: list[str]
    # The factories of ops that only this source's string has.
    ops: Mapping[str, Callable[..., Any]]
    skips_errors: bool


def without_evaluator_keys(entries: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """An evaluator calls its string `pp_fn`, and has settings of its own beside it."""
    if "pp_fn" not in entries:
        return entries
    if "pp" in entries:
        raise ConfigError("give either pp or pp_fn, not both.")
    # A key that nearly spells one of ours stays, to be refused.
    ours = (key for key in entries if difflib.get_close_matches(key, known, cutoff=0.85))
    return {**{key: entries[key] for key in ours}, "pp": entries["pp_fn"]}


def is_mixture(data: Any) -> bool:
    """In its mixtures, `data` holds weights, and each source has a section under its own name."""
    weights = list(data.values()) if isinstance(data, dict) else []
    return bool(weights) and all(isinstance(weight, numbers.Real) for weight in weights)


def sections_of(entries: Mapping[str, Any]) -> list[str]:
    """The names of those sections, including any that the mixture does not use."""
    sections = (
        key for key, value in entries.items() if isinstance(value, dict) and "data" in value
    )
    return [*sections, *entries["data"]] if is_mixture(entries["data"]) else []


def mixture(weights: Mapping[str, Any], entries: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Returns each source of such a mixture in tfpp's form, with its section."""
    found = {}
    for key in (key for key in (*_OF_ONE_PIPELINE, "pp") if entries.get(key)):
        raise ConfigError(f"in this form of mixture, {key} belongs in each source's own section.")
    for name, weight in weights.items():
        section = entries.get(name)
        if not (isinstance(section, dict) and "data" in section):
            raise ConfigError(
                f"input.data gives {name!r} only a weight, so input.{name} must be a dict with its "
                "data and pp."
            )
        known = ("data", "pp", *KEYS)
        for key in sorted(section.keys() - set(known)):
            raise ConfigError(
                f"there is no input.{name}.{key}.{did_you_mean(key, known)} It takes: "
                f"{', '.join(known)}."
            )
        if section.get("pack") and entries.get("pack"):
            raise ConfigError(f"pack is in both input and input.{name}. Remove one.")
        data = section["data"] if isinstance(section["data"], dict) else {"files": section["data"]}
        shared = {key: entries[key] for key in ("pack", "keep_only") if entries.get(key)}
        pp = "|".join(filter(None, [data.get("pp"), section.get("pp")]))
        found[name] = {**data, "pp": pp, "weight": weight}, {**section, **shared}
    return found


def is_named(data: Mapping[str, Any]) -> bool:
    """Whether `data` is one data set, and no mixture with a source called "name"."""
    name = data.get("name")
    if not isinstance(name, str) or "files" in data:
        return False
    return name.startswith("bv:") or len(data) == 1 or not {"split", "data_dir"}.isdisjoint(data)


def source(data: Mapping[str, Any], section: Mapping[str, Any]) -> tuple[dict[str, Any], Extras]:
    """Returns a source's keys with `files` in place of `name`, and what its section adds."""
    entries = dict(data)
    before: list[str] = []
    if "name" in entries and "files" in entries:
        raise ConfigError("a source has either files or the name of a TFDS data set, not both.")
    name = entries.pop("name", None)
    if name == "bv:jsonl":
        entries, before = _jsonl(entries)
    elif isinstance(name, str) and name.startswith("bv:"):
        raise ConfigError(f"tfpp reads TFDS data sets and bv:jsonl, but not {name}.")
    elif name is not None:
        entries["files"] = DatasetName(str(name), entries.pop("data_dir", None))
        entries.setdefault("skip_decode", ("image",))
    if "data_dir" in entries:
        raise ConfigError("data_dir goes with the name of a TFDS data set.")
    ops = {key: _filter(key, section[key]) for key in _FILTERS if section.get(key) is not None}
    before += [key for key in ops if key == "pre_filter_fn"]
    after = [key for key in ops if key == "post_filter_fn"]
    if keys := section.get("keep_only"):
        after.append(f"keep({', '.join(map(repr, [keys] if isinstance(keys, str) else keys))})")
    if lengths := section.get("pack"):
        if not isinstance(lengths, dict):
            raise ConfigError("pack must give each key a length, as in pack={'text': 128}.")
        after += [f"truncate({length!r}, key={key!r})" for key, length in lengths.items()]
        after.append(f"pack({lengths!r})")
    return entries, Extras(before, after, ops, bool(section.get("skip_errors")))


def _filter(key: str, function: Any) -> Callable[[], Filter]:
    if not callable(function):
        raise ConfigError(f"{key} must be a function of an example, not {function!r}.")
    return lambda: Filter(function)


def _jsonl(entries: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    path, opened, downloaded, start, stop = (entries.pop(key, None) for key in _JSONL_KEYS)
    if downloaded:
        raise ConfigError("tfpp downloads nothing. Fetch the download_keys first, and list paths.")
    if not path:
        raise ConfigError("bv:jsonl needs the fname of its file.")
    stop = None if stop == float("inf") else stop
    if start or stop:
        if entries.get("split"):
            raise ConfigError("give either split, or start and stop.")
        entries["split"] = f"[{start or ''}:{stop or ''}]"
    roots = opened if isinstance(opened, dict) else dict.fromkeys(opened or (), "")
    ops = [f"read_file({key!r}, {os.fspath(root)!r})" for key, root in roots.items()]
    return {"format": "jsonl", **entries, "files": path}, ops
