"""Decides whether a plan is fused: whether one op of the kernel may replace several graph ops."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.building import KnownFacts
from tfpp.op.effects import Tokenizes
from tfpp.plan.steps import Step
from tfpp.tokenizers.engines import native


def may_use_kernel(steps: Sequence[Step], engine: str, start: KnownFacts, in_process: bool) -> bool:
    """Returns whether the steps may use the kernel's ops on rows.

    A graph that holds those cannot run without tfpp. So the engine "auto" uses them only if that
    costs nothing: if the graph stays in this process, or has a native tokenizer anyway.

    Args:
        steps: The steps of the plan.
        engine: "auto", "native" or "portable".
        start: What is known about the input.
        in_process: Whether the graph stays in this process.
    """
    if engine != "auto":
        return engine == "native"
    facts = list(start.features.values())
    for step in steps:
        facts += [step.known[each.key] for each in step.op.effects if isinstance(each, Tokenizes)]
    has_native_tokenizer = any(each.tokenizer and each.tokenizer.is_native for each in facts)
    return (in_process or has_native_tokenizer) and native.is_installed()
