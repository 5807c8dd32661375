"""What the commands know about a feature of token ids: which are padding, and how many are not."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tfpp.data.columns import Column, Path
from tfpp.ops.context import TokenKey


def role_ids(known: TokenKey) -> dict[str, int]:
    """The ids of "pad", "eos" and so on. What ops were given overrides what the model has."""
    roles = known.tokenizer.description.roles if known.tokenizer else {}
    return {**roles, **dict(known.explicit_ids)}


def unknown_id(known: TokenKey) -> int | None:
    """GPT-2's unknown token is also its EOS, and never stands for text; that gives None."""
    roles = known.tokenizer.description.roles if known.tokenizer else {}
    return None if roles.get("unk") == roles.get("eos") else roles.get("unk")


def holds_ids(column: Column | None) -> bool:
    return column is not None and bool(column.axes) and column.values.dtype.kind in "iu"


def padding(columns: Mapping[Path, Column], key: str, known: TokenKey) -> np.ndarray:
    """Returns whether each value of the feature `key` is padding."""
    column, roles = columns[key,], role_ids(known)
    # These features are 0 on padding, whatever the pad id.
    for name in (f"{key}_segment_ids", "segment_ids", key.replace("input_ids", "attention_mask")):
        mask = columns.get((name,)) if name != key else None
        if mask is not None and holds_ids(mask) and mask.values.shape == column.values.shape:
            return mask.values == 0
    if column.values.dtype == object:
        names = known.tokenizer.description.tokens if known.tokenizer else ()
        return (
            column.values == ("".join(names[roles["pad"] :][:1]) if "pad" in roles else "").encode()
        )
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


def token_features(columns: Mapping[Path, Column], token_keys: Mapping[str, TokenKey]) -> list[str]:
    """Names the features that hold a pipeline's tokens."""
    keys = [key for key in token_keys if (key,) in columns and columns[key,].axes]
    keys = [key for key in keys if key != "mlm_targets"]
    # Token ops also pad such features as a loss mask, which have no tokenizer.
    return [key for key in keys if token_keys[key].tokenizer is not None] or keys[:1]


def count_tokens(columns: Mapping[Path, Column], token_keys: Mapping[str, TokenKey]) -> int:
    """Counts the tokens of a batch, without padding."""
    keys = token_features(columns, token_keys)
    return sum(int(np.count_nonzero(~padding(columns, key, token_keys[key]))) for key in keys)
