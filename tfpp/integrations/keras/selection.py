"""Picks a model's inputs from a batch, under tfpp's names or keras-hub's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Union

import tensorflow as tf

from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

# One key gives its tensor, a list gives a dict, and {name: key} gives a dict with new names.
Selection = Union[str, Sequence[str], Mapping[str, str]]

# Each of keras-hub's inputs, and the keys that may hold it.
_HUB_INPUTS = {
    "token_ids": ("token_ids", "input_ids", "inputs"),
    "padding_mask": ("padding_mask", "attention_mask"),
    "segment_ids": ("token_type_ids",),
    "mask_positions": ("mask_positions", "masked_lm_positions"),
}
# What to tell a user whose batch lacks that input.
_HUB_FIXES = {
    "token_ids": "Use encode, or give the tokenizer op outkey='input_ids'.",
    "padding_mask": "Use encode, or give pad mask_key='attention_mask'.",
    "segment_ids": "It is encode's token_type_ids, not the segment_ids of pack.",
    "mask_positions": "Give mask_tokens max_predictions=.",
}


def check_names(names: str | None) -> None:
    """Checks the `names` argument of the layer and of `as_tuples`."""
    if names not in (None, "keras_hub"):
        raise ConfigError(f"names must be 'keras_hub' or None, not {names!r}.")


def normalize_selection(argument: str, selection: Any) -> Any:
    """Checks a selection, and returns it as a plain str, list or dict, which Keras can save."""
    if selection is None or isinstance(selection, str):
        return selection
    if isinstance(selection, (Mapping, list, tuple)) and selection:
        keys = selection.values() if isinstance(selection, Mapping) else ()
        if all(isinstance(key, str) for key in [*selection, *keys]):
            return dict(selection) if isinstance(selection, Mapping) else list(selection)
    raise ConfigError(
        f"{argument} must be a key, a list of keys or a dict from names to keys, not {selection!r}."
    )


def select(batch: Mapping[str, Any], selection: Selection | None, names: str | None = None) -> Any:
    """Returns the selected feature, or a dict of the selected features.

    With `names`, keras-hub's names can be selected too, and are the keys of the result. Without a
    selection, the result has every feature, or with `names` every input that keras-hub knows.
    """
    hub = _find_hub_inputs(batch) if names else {}

    def get_feature(key: str) -> Any:
        if key in hub:
            if len(candidates := [name for name in _HUB_INPUTS[key] if name in batch]) > 1:
                raise ConfigError(
                    f"keras-hub's {key} could be any of {candidates}. Add drop(...) to the config "
                    "string for those that the model is not to see."
                )
            return hub[key]
        if names and key in _HUB_INPUTS:
            raise ConfigError(
                f"none of the features {sorted(batch)} is keras-hub's {key}. {_HUB_FIXES[key]}"
            )
        if key not in batch:
            raise missing_key(key, {**batch, **hub})
        return batch[key]

    if selection is None:
        selection = ["token_ids", "padding_mask", *hub] if names else list(batch)
    if isinstance(selection, str):
        return get_feature(selection)
    if isinstance(selection, Mapping):
        return {name: get_feature(key) for name, key in selection.items()}
    hub_names = {key: name for name in hub for key in _HUB_INPUTS[name]}
    return {hub_names.get(key, key): get_feature(key) for key in selection}


def _find_hub_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    inputs = {}
    for name, keys in _HUB_INPUTS.items():
        if present := [key for key in keys if key in batch]:
            inputs[name] = batch[present[0]]
    if "padding_mask" not in inputs and "segment_ids" in batch and "positions" in batch:
        # In packed rows, padding is segment 0.
        inputs["padding_mask"] = tf.cast(batch["segment_ids"] > 0, tf.int32)
    return inputs
