"""Refuses ops and mixtures whose rows cannot share a batch, before the first batch is made."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from tfpp.data.loading import position
from tfpp.data.loading.config import InputConfig
from tfpp.data.loading.opening import OpenedSource, naming_source_in_errors
from tfpp.data.loading.traced_ops import TracedOps
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

# The feature that is false on filler rows.
MASK_KEY = "_mask"
# A model's versions differ in a few added or reserved tokens.
_LEAST_SHARE_OF_SAME_IDS = 0.9


def check_rows_fit_batches(config: InputConfig, opened: Mapping[int, OpenedSource]) -> None:
    """Fails unless all sources give the same features, with fixed shapes and one vocabulary."""
    sources = list(opened.values())
    for source in sources:
        with naming_source_in_errors(source.config):
            _check_ops(source.ops)
    for source in sources[1:]:
        _check_same_features(sources[0], source)
    _check_same_vocabularies(sources)
    _check_kept_strings(config, sources[0])


def _check_ops(ops: TracedOps) -> None:
    for field in ops.second_half.fields:
        if None in field.shape:
            raise ConfigError(
                f"{field.name!r} has no fixed shape, which a batch needs. Give it one with pad(N) "
                f"or pack(N), or end the ops with drop({field.path[0]!r}) or keep(...)."
            )
        if field.name in (position.KEY, MASK_KEY):
            raise ConfigError(
                f"the ops give a feature {field.name!r}, which is tfpp's; drop or rename it."
            )
    for step in ops.plan.steps:
        if step.op.spans_batch:
            raise ConfigError(
                f"{step.text} depends on the other examples of a batch, and so on the number of "
                "hosts. Give it a fixed length."
            )


def _check_same_features(first: OpenedSource, other: OpenedSource) -> None:
    firsts, others = _describe_features(first), _describe_features(other)
    if firsts != others:
        raise ConfigError(
            f"the sources must give the same features, but only {first.config.name!r} gives "
            f"{sorted(firsts - others)} and only {other.config.name!r} gives "
            f"{sorted(others - firsts)}. End the ops with keep(...), or give a source ops of its "
            "own."
        )


def _check_same_vocabularies(sources: Sequence[OpenedSource]) -> None:
    # For each feature: the first source that gives it a tokenizer, and that one's tokens.
    vocabularies: dict[str, tuple[str, Sequence[str]]] = {}
    for source in sources:
        for key in _feature_keys(source):
            tokenizer = source.ops.plan.known[key].tokenizer
            if not tokenizer:
                continue
            tokens = tokenizer.description.tokens
            first_name, first_tokens = vocabularies.setdefault(key, (source.config.name, tokens))
            if tokens is first_tokens:
                continue
            is_same = list(map(operator.eq, tokens, first_tokens))
            if sum(is_same) < _LEAST_SHARE_OF_SAME_IDS * len(is_same):
                raise ConfigError(
                    f"the sources {first_name!r} and {source.config.name!r} give {key!r} in "
                    "different vocabularies, so an id would mean two tokens. Tokenize both with "
                    "one model."
                )


def _check_kept_strings(config: InputConfig, source: OpenedSource) -> None:
    keys = _feature_keys(source)
    for name in () if isinstance(config.keep_strings, bool) else sorted(config.keep_strings):
        if name not in keys:
            known = sorted({*keys, *source.source.sampled_names} - {name})
            raise ConfigError(
                f"input.keep_strings names {name!r}, which the ops do not leave."
                + did_you_mean(name, known)
            )


def _feature_keys(source: OpenedSource) -> list[str]:
    return sorted({field.path[0] for field in source.ops.second_half.fields})


def _describe_features(source: OpenedSource) -> set[str]:
    fields = source.ops.second_half.fields
    return {f"{field.name}: {field.dtype}{list(field.shape)}" for field in fields}
