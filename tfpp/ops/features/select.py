"""Ops that choose, copy and rename features."""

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
    """Keeps only the named features. As in big_vision, a name that is absent is no error."""
    _check_names(keys)
    return Map(lambda _: {}, reads=(), keeps=keys, batchable=True)


@register("drop")
def drop(*keys: str) -> Map:
    """Removes the named features. As in big_vision, a name that is absent is no error."""
    _check_names(keys)
    return Map(lambda _: {}, reads=(), drops=keys, batchable=True)


@register("copy")
def copy(inkey: str, outkey: str) -> Map:
    """Copies a feature. Copied tokens keep their tokenizer's special ids."""
    _check_names((inkey, outkey))
    facts = token_keys(inkey=inkey, outkey=outkey).written()
    return Map(lambda data: {outkey: _copy(data, inkey)}, [inkey], [outkey], facts, batchable=True)


@register("rename")
def rename(*old_and_new: str, **new_to_old: str) -> Map:
    """Moves features to other keys, with all that is known about them.

    `rename('content', 'text')` and `rename(text='content')` do the same. Several are moved at once,
    so `rename(a='b', b='a')` swaps two.
    """
    if len(old_and_new) not in (0, 2) or not (old_and_new or new_to_old):
        raise ConfigError("write rename('old', 'new'), or rename(new='old', ...) for several.")
    _check_names((*old_and_new, *new_to_old.values()))
    moves = {old_and_new[1]: old_and_new[0], **new_to_old} if old_and_new else new_to_old
    names = {old: new for new, old in moves.items()}
    if len(names) < len(moves):
        raise ConfigError("a feature can move to one key only; use copy for a second.")
    facts = {key: known for key, known in all_facts().items() if key not in {*moves, *names}}
    facts.update({new: facts_of(old) for new, old in moves.items()})
    return Map(
        lambda data: {new: _copy(data, old) for new, old in moves.items()},
        reads=names,
        writes=moves,
        drops=names.keys() - moves.keys(),
        facts={key: known.renamed(names) for key, known in facts.items()},
        token_key=names.get(default_key()),
        batchable=True,
    )


def _copy(data: Features, key: str) -> Any:
    if key not in data:
        raise missing_key(key, data)
    # A nested dict is rebuilt, so that an op that changes the copy spares the original.
    return tf.nest.map_structure(lambda leaf: leaf, data[key])
