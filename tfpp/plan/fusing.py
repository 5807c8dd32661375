"""Decides whether a plan's ops may use the kernel's ops on rows."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.building import Known
from tfpp.op.effects import Tokenizes
from tfpp.plan.steps import Step
from tfpp.tokenizers.engines import native


def with_kernel(steps: Sequence[Step], engine: str, given: Known, in_process: bool) -> list[Step]:
    """Under "auto" they do only beside a native tokenizer, so that any other string still makes a
    graph which runs without tfpp. `given` is what is known of the input. Ops that run
    in this process always may.
    """
    facts = [
        step.known[effect.key]
        for step in steps
        for effect in step.op.effects
        if isinstance(effect, Tokenizes)
    ]
    tokenizers = [each.tokenizer for each in [*facts, *given.features.values()] if each.tokenizer]
    fuses = engine == "native" or (engine == "auto" and any(each.is_native for each in tokenizers))
    fuses |= in_process and engine == "auto" and native.is_installed()
    return [step.replace(is_fused=fuses) for step in steps]
