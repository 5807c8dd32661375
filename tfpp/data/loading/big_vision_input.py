"""Translates big_vision's `input` section, or one of its evaluators, into tfpp's keys."""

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
_TUNING_KEYS = (
    "shuffle_buffer_size cache_raw cache num_parallel_calls prefetch tfdata thread_pool_size "
    "batch_size_eval"
).split()
_FILTER_KEYS = ("pre_filter_fn", "post_filter_fn")
# In big_vision's mixtures, these belong in each source's own section.
_PER_SOURCE_KEYS = (*_FILTER_KEYS, "skip_errors")
KEYS = (*_PER_SOURCE_KEYS, "pack", "keep_only", *_TUNING_KEYS)
# The keys that it adds to a source.
DATA_KEYS = ("name", "data_dir", "skip_decode")
_JSONL_KEYS = ("fname", "fopen_keys", "download_keys", "start", "stop")


class SourceAdditions(NamedTuple):
    """What big_vision's keys add to one source.

    Attributes:
        ops_before, ops_after: The ops that come before and after all its others.
        filters: Its `pre_filter_fn` and `post_filter_fn`, as far as it has them.
        factories: The ops that call those functions, under the same names.
    """

    ops_before: list[str]
    ops_after: list[str]
    filters: list[Callable[..., Any]]
    factories: Mapping[str, Callable[..., Any]]
    skips_errors: bool


def translate_evaluator(entries: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Renames an evaluator's `pp_fn` to `pp`, and drops the settings that are not about input."""
    if "pp_fn" not in entries:
        return entries
    if "pp" in entries:
        raise ConfigError("give either pp or pp_fn, not both.")
    # A key that nearly spells one of ours stays, to be refused.
    ours = (key for key in entries if difflib.get_close_matches(key, known, cutoff=0.85))
    return {**{key: entries[key] for key in ours}, "pp": entries["pp_fn"]}


def is_mixture(data: Any) -> bool:
    """In big_vision's mixtures, `data` holds only weights. Each source has its own section."""
    weights = list(data.values()) if isinstance(data, dict) else []
    return bool(weights) and all(isinstance(weight, numbers.Real) for weight in weights)


def list_sections(entries: Mapping[str, Any]) -> list[str]:
    """Returns the names of such a mixture's sections, including any that it does not use."""
    sections = (
        key for key, value in entries.items() if isinstance(value, dict) and "data" in value
    )
    return [*sections, *entries["data"]] if is_mixture(entries["data"]) else []


def translate_mixture(
    weights: Mapping[str, Any], entries: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """Returns each source of such a mixture in tfpp's form, with its section, by name."""
    found = {}
    if misplaced := [key for key in (*_PER_SOURCE_KEYS, "pp") if entries.get(key)]:
        raise ConfigError(
            f"in this form of mixture, {misplaced[0]} belongs in each source's own section."
        )
    for name, weight in weights.items():
        section = entries.get(name)
        if not (isinstance(section, dict) and "data" in section):
            raise ConfigError(
                f"input.data gives {name!r} only a weight, so input.{name} must be a dict with its "
                "data and pp."
            )
        known = ("data", "pp", *KEYS)
        if unknown := section.keys() - set(known):
            key = min(unknown)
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


def is_named_dataset(data: Mapping[str, Any]) -> bool:
    """Returns whether `data` names one data set, and is no mixture with a source called "name"."""
    name = data.get("name")
    if not isinstance(name, str) or "files" in data:
        return False
    return name.startswith("bv:") or len(data) == 1 or not {"split", "data_dir"}.isdisjoint(data)


def translate_source(
    data: Mapping[str, Any], section: Mapping[str, Any]
) -> tuple[dict[str, Any], SourceAdditions]:
    """Returns a source's keys with `files` in place of `name`, and what its section adds."""
    entries = dict(data)
    before: list[str] = []
    if "name" in entries and "files" in entries:
        raise ConfigError("a source has either files or the name of a TFDS data set, not both.")
    name = entries.pop("name", None)
    if name == "bv:jsonl":
        entries, before = _translate_jsonl(entries)
    elif isinstance(name, str) and name.startswith("bv:"):
        raise ConfigError(f"tfpp reads TFDS data sets and bv:jsonl, but not {name}.")
    elif name is not None:
        entries["files"] = DatasetName(str(name), entries.pop("data_dir", None))
        entries.setdefault("skip_decode", ("image",))
    if "data_dir" in entries:
        raise ConfigError("data_dir goes with the name of a TFDS data set.")
    filters = {key: section[key] for key in _FILTER_KEYS if section.get(key) is not None}
    factories = {key: _make_filter_factory(key, function) for key, function in filters.items()}
    before += ["pre_filter_fn"] if "pre_filter_fn" in filters else []
    after = ["post_filter_fn"] if "post_filter_fn" in filters else []
    if keys := section.get("keep_only"):
        after.append(f"keep({', '.join(map(repr, [keys] if isinstance(keys, str) else keys))})")
    if lengths := section.get("pack"):
        if not isinstance(lengths, dict):
            raise ConfigError("pack must give each key a length, as in pack={'text': 128}.")
        after += [f"truncate({length!r}, key={key!r})" for key, length in lengths.items()]
        after.append(f"pack({lengths!r})")
    skips_errors = bool(section.get("skip_errors"))
    return entries, SourceAdditions(before, after, list(filters.values()), factories, skips_errors)


def _make_filter_factory(key: str, function: Any) -> Callable[[], Filter]:
    if not callable(function):
        raise ConfigError(f"{key} must be a function of an example, not {function!r}.")
    return lambda: Filter(function)


def _translate_jsonl(entries: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns a `bv:jsonl` source in tfpp's form, and the ops that read its `fopen_keys`."""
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
