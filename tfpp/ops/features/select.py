"""Ops that keep, drop, copy and rename whole features."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.op import Features, Map, all_facts, default_key, facts_of, register, token_keys
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


def _check_names(keys: tuple[str, ...]) -> None:
    for key in keys:
        if not isinstance(key, str):
            raise ConfigError(f"give each key as its own string, as in ('a', 'b'), not {key!r}.")


@register("keep")
def keep(*keys: str) -> Map:
    """Keeps only the named features, and removes all others.

    End a config string with it, so that the batch holds only what the model needs.

    Example:

        keep("labels")
        in:  {"text": "a cat", "labels": [5, 6]}
        out: {"labels": [5, 6]}

    Args:
        *keys: The features to keep. As in big_vision, a name that is absent is not an error, so
            look at a batch to be sure that a misspelt feature has not gone missing.
    """
    _check_names(keys)
    return Map(lambda _: {}, reads=(), keeps=keys, batchable=True)


@register("drop")
def drop(*keys: str) -> Map:
    """Removes the named features.

    Example:

        drop("text")
        in:  {"text": "a cat", "labels": [5, 6]}
        out: {"labels": [5, 6]}

    Args:
        *keys: The features to remove. As in big_vision, a name that is absent is not an error.
    """
    _check_names(keys)
    return Map(lambda _: {}, reads=(), drops=keys, batchable=True)


@register("copy")
def copy(inkey: str, outkey: str) -> Map:
    """Copies a feature to another key.

    Later ops know the tokenizer of copied tokens, as they know that of the original.

    Example:

        copy("labels", "targets")
        in:  {"labels": [5, 6]}
        out: {"labels": [5, 6], "targets": [5, 6]}
    """
    _check_names((inkey, outkey))
    facts = token_keys(inkey=inkey, outkey=outkey).written()
    return Map(lambda data: {outkey: _copy(data, inkey)}, [inkey], [outkey], facts, batchable=True)


@register("rename")
def rename(*old_and_new: str, **new_to_old: str) -> Map:
    """Renames features, for example to give a file's field the name that an op expects.

    Later ops still know a renamed feature's tokenizer, padding and aligned features.

    Example:

        rename("content", "text")
        in:  {"content": "a cat"}
        out: {"text": "a cat"}

    Args:
        *old_and_new: One feature's old name and its new name.
        **new_to_old: Any number of `new="old"`. They are renamed at once, so `rename(a="b", b="a")`
            swaps two features.
    """
    if len(old_and_new) not in (0, 2) or not (old_and_new or new_to_old):
        raise ConfigError("write rename('old', 'new'), or rename(new='old', ...) for several.")
    _check_names((*old_and_new, *new_to_old.values()))
    old_names = {old_and_new[1]: old_and_new[0], **new_to_old} if old_and_new else new_to_old
    new_names = {old: new for new, old in old_names.items()}
    if len(new_names) < len(old_names):
        raise ConfigError("a feature can move to one key only; use copy for a second.")
    affected = {*old_names, *new_names}
    facts = {key: known for key, known in all_facts().items() if key not in affected}
    facts.update({new: facts_of(old) for new, old in old_names.items()})
    return Map(
        lambda data: {new: _copy(data, old) for new, old in old_names.items()},
        reads=new_names,
        writes=old_names,
        drops=[old for old in new_names if old not in old_names],
        facts={key: known.renamed(new_names) for key, known in facts.items()},
        token_key=new_names.get(default_key()),
        batchable=True,
    )


def _copy(data: Features, key: str) -> Any:
    if key not in data:
        raise missing_key(key, data)
    # A nested dict is rebuilt, so that changing the copy does not change the original.
    return tf.nest.map_structure(lambda leaf: leaf, data[key])
