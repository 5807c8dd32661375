"""What the commands know about a feature of token ids: which are padding, and how many are not."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tfpp.ops.context import Build, TokenKey
from tfpp.records.columns import Column, Path

# Features that are 0 on padding, as ops name them, whatever the pad id.
_PADDING_MASKS = ("{key}_segment_ids", "segment_ids", "attention_mask")


def role_ids(known: TokenKey) -> dict[str, int]:
    """The ids of "pad", "eos" and so on. What ops were given overrides what the model has."""
    roles = known.tokenizer.description.roles if known.tokenizer else {}
    return {**roles, **dict(known.explicit_ids)}


def holds_ids(column: Column | None) -> bool:
    return column is not None and bool(column.axes) and column.values.dtype.kind in "iu"


def padding(columns: Mapping[Path, Column], key: str, known: TokenKey) -> np.ndarray:
    """Returns whether each value of the feature `key` is padding."""
    column, roles = columns[key,], role_ids(known)
    for name in _PADDING_MASKS:
        mask = columns.get((name.format(key=key),))
        if mask is not None and holds_ids(mask) and mask.values.shape == column.values.shape:
            return mask.values == 0
    if "pad" not in roles:
        return np.zeros(column.values.shape, bool)
    is_pad = column.values == roles["pad"]
    is_special = known.tokenizer and roles["pad"] in known.tokenizer.description.special_ids
    ends_with_pad_id = roles["pad"] == roles.get("eos")
    if (is_special and not ends_with_pad_id) or not is_pad.any():
        return is_pad

    # The id also serves as a token, so only a run of it at either end of a row is padding.
    splits = column.splits(len(column.axes) - 1)
    lengths = np.diff(splits)
    others = np.concatenate([[0], np.cumsum(~is_pad)])
    leading = others[1:] == np.repeat(others[splits[:-1]], lengths)
    trailing = others[:-1] == np.repeat(others[splits[1:]], lengths)
    if ends_with_pad_id and "eos" in dict(known.explicit_ids):
        trailing &= np.roll(is_pad, 1)
    return leading | trailing


def token_features(columns: Mapping[Path, Column], build: Build) -> list[str]:
    """Names the features that hold a pipeline's tokens."""
    return [
        key
        for key in build.token_keys
        if (key,) in columns and columns[key,].axes and not key.startswith("mlm_")
    ]


def count_tokens(columns: Mapping[Path, Column], build: Build) -> int:
    """Counts the tokens of a batch, without padding."""
    count = 0
    for key in token_features(columns, build):
        count += len(columns[key,].values)
        if holds_ids(columns[key,]):
            count -= int(padding(columns, key, build.token_keys[key]).sum())
    return count
