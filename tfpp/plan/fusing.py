"""Decides whether a plan's ops may use the kernel's ops on rows."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.building import KnownFacts
from tfpp.op.effects import Tokenizes
from tfpp.plan.steps import Step
from tfpp.tokenizers.engines import native


def with_kernel(
    steps: Sequence[Step], engine: str, given: KnownFacts, in_process: bool
) -> list[Step]:
    """Returns the steps, each marked with whether it may use the kernel.

    They may, unless the engine is portable or the graph could then no longer run without tfpp.
    That matters only for a graph that can leave this process and has no native tokenizer anyway.
    `given` is what is known of the input.
    """
    facts = [
        step.known[effect.key]
        for step in steps
        for effect in step.op.effects
        if isinstance(effect, Tokenizes)
    ]
    tokenizers = [each.tokenizer for each in [*facts, *given.features.values()] if each.tokenizer]
    loses_nothing = in_process or any(each.is_native for each in tokenizers)
    fuses = engine == "native" or (engine == "auto" and loses_nothing and native.is_installed())
    return [step.replace(is_fused=fuses) for step in steps]
