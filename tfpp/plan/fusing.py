"""Decides whether a plan's ops may use the kernel's ops on rows."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.building import Known
from tfpp.op.effects import Tokenizes
from tfpp.plan.steps import Step


def with_kernel(steps: Sequence[Step], engine: str, given: Known) -> list[Step]:
    """Under "auto" they do only beside a native tokenizer, so that any other string still makes a
    graph which runs without tfpp. `given` is what is known of the input.
    """
    facts = [
        step.known[effect.key]
        for step in steps
        for effect in step.op.effects
        if isinstance(effect, Tokenizes)
    ]
    tokenizers = [each.tokenizer for each in [*facts, *given.features.values()] if each.tokenizer]
    fuses = engine == "native" or (engine == "auto" and any(each.is_native for each in tokenizers))
    return [step.replace(is_fused=fuses) for step in steps]
