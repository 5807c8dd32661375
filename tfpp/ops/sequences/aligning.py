"""Declares which features go along with tokens."""

from __future__ import annotations

from tfpp.op import Features, Map, all_facts, check_keys, facts_of, read_tokens, register
from tfpp.op.token_ops import read_aligned
from tfpp_registry import ConfigError


@register("align")
def align(key: str, **fillers: float | str) -> Map:
    """Makes features follow the tokens of `key`, each with a filler for new places.

    After `align('labels', loss=0)`, every op that adds, cuts, pads, packs, windows or shifts the
    tokens of `labels` in place does the same to `loss`: `add_bos|pad(4)` turns the loss [1, 1] into
    [0, 1, 1, 0]. Each feature must have one item for each token.
    """
    check_keys([key])
    if not fillers or key in fillers:
        raise ConfigError(f"name other features and their fillers, as in align({key!r}, loss=0).")
    for name, filler in fillers.items():
        if not isinstance(filler, (int, float, str)):
            raise ConfigError(f"the filler of {name!r} is a number or a string, not {filler!r}.")
    # A feature follows one key at a time.
    facts = {
        other: known.replace(aligned=tuple(name for name in known.aligned if name not in fillers))
        for other, known in {**all_facts(), key: facts_of(key)}.items()
    }
    facts[key] = facts[key].replace(aligned=(*facts[key].aligned, *fillers))
    for name, filler in fillers.items():
        facts[name] = facts.get(name, facts_of(name)).replace(filler=filler)
    for other in (key, *facts):  # those that follow a follower move with it
        own = facts[other].aligned
        names = dict.fromkeys([*own, *(further for name in own for further in facts[name].aligned)])
        facts[other] = facts[other].replace(aligned=tuple(name for name in names if name != other))

    def op(data: Features) -> Features:
        tokens = read_tokens(data, key)
        fix = "Put align before the ops that change their length."
        return {name: read_aligned(data, name, tokens, key, fix) for name in fillers}

    return Map(op, reads=[key, *fillers], writes=fillers, facts=facts, batchable=True)
