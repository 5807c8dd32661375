"""The op that makes other features move with a sequence of tokens."""

from __future__ import annotations

from tfpp.op import Facts, Features, Map, all_facts, check_keys, facts_of, read_tokens, register
from tfpp.op.aligned import read_aligned
from tfpp_registry import ConfigError


@register("align")
def align(key: str, **fillers: float | str) -> Map:
    """Ties features such as a loss mask to tokens, so that later ops move them together.

    Every later op that adds, cuts, pads, packs, windows or shifts the tokens of `key` does the same
    to these aligned features, unless it writes its result under another key. Each of them must have
    one item for each token.

    Example:

        align("labels", loss=0)|add_token(1)|pad(4)
        in:  {"labels": [5, 6], "loss": [1, 1]}
        out: {"labels": [1, 5, 6, 0], "loss": [0, 1, 1, 0]}

    Args:
        key: The feature with the tokens.
        **fillers: For each feature to align, its name and its value on added tokens and padding.
    """
    check_keys([key])
    if not fillers or key in fillers:
        raise ConfigError(f"name other features and their fillers, as in align({key!r}, loss=0).")
    for name, filler in fillers.items():
        if not isinstance(filler, (int, float, str)):
            raise ConfigError(f"the filler of {name!r} is a number or a string, not {filler!r}.")
    facts = _facts_after(key, fillers)

    def op(data: Features) -> Features:
        tokens = read_tokens(data, key)
        fix = "Put align before the ops that change their length."
        return {name: read_aligned(data, name, tokens, key, fix) for name in fillers}

    return Map(op, reads=[key, *fillers], writes=fillers, facts=facts, batchable=True)


def _facts_after(key: str, fillers: dict[str, float | str]) -> dict[str, Facts]:
    facts = {**all_facts(), key: facts_of(key)}
    # A feature is aligned with one key at a time, so it leaves any earlier one.
    for other, known in facts.items():
        remaining = tuple(name for name in known.aligned if name not in fillers)
        facts[other] = known.replace(aligned=remaining)
    facts[key] = facts[key].replace(aligned=(*facts[key].aligned, *fillers))
    for name, filler in fillers.items():
        facts[name] = facts.get(name, facts_of(name)).replace(filler=filler)
    # What is aligned with an aligned feature must move with the tokens too.
    for other in (key, *facts):
        names = list(facts[other].aligned)
        for name in facts[other].aligned:
            names += facts[name].aligned
        distinct = tuple(name for name in dict.fromkeys(names) if name != other)
        facts[other] = facts[other].replace(aligned=distinct)
    return facts
