"""Lets a tokenizer stop early, where later ops keep only the first tokens.

In "bert_tokenize(...)|add_cls|pad(128)", no token after the 128th can reach the result.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.effects import Adds, Cuts, Tokenizes
from tfpp.op.kinds import Stage
from tfpp.plan.steps import Step


def set_token_limits(steps: Sequence[Step]) -> list[Step]:
    """Returns the steps, each with its `token_limit` and `is_redundant` set."""
    result = [step.replace(token_limit=None, is_redundant=False) for step in steps]
    for index, step in enumerate(steps):
        for effect in step.op.effects:
            if isinstance(effect, Tokenizes) and effect.can_stop:
                _set_limit(result, index, effect.key)
    return result


def _set_limit(steps: list[Step], start: int, key: str) -> None:
    """Follows the tokens that step `start` writes to `key`, as far as a step that cuts them."""
    added: list[Adds] = []
    for index in range(start + 1, len(steps)):
        step = steps[index]
        if step.keys is not None and key not in step.keys and not isinstance(step.op, Stage):
            continue
        # Any other use of the tokens needs them all. That includes truncating them into another
        # key, which leaves the whole ones in the result.
        effect = next(iter(step.op.effects), None)
        if effect is None or effect.key != key or step.op.reads != (key,):
            return
        if isinstance(effect, Adds):
            added.append(effect)
            continue
        if not isinstance(effect, Cuts) or effect.side != "right":
            return
        # The text's very last token is needed, unless another has been added after it.
        if effect.keeps_last and all(earlier.at_start for earlier in added):
            return
        steps[start] = steps[start].replace(token_limit=effect.length)
        only_truncates = len(step.op.effects) == 1 and step.keys == {key}
        steps[index] = step.replace(is_redundant=only_truncates and not added)
        return
