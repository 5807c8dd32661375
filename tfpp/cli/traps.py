"""Warnings of `tfpp check` that depend on the features, and so cannot be seen in a plan alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable

from tfpp.data.schema.fields import Field
from tfpp.op import Features, Map
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp_registry.errors import did_you_mean


def warn_of_absent_names(plan: Plan, warn: Callable[[str], None], *, knows_input: bool) -> Plan:
    """Returns a plan that calls `warn`, as it is traced, if `keep` or `drop` names no feature.

    Unless `knows_input` is true, the real input may have more features than the traced one, so
    only names that look like typing mistakes are reported.
    """

    def make_check(step: Step) -> Step:
        def check(data: Features) -> Features:
            named = {*step.op.drops, *(step.op.keeps or ())}
            for name in sorted(named - data.keys()):
                hint = did_you_mean(name, [key for key in data if key not in named])
                if hint or knows_input:
                    warn(f"{step.text} names {name!r}, which is not among the features.{hint}")
            return {}

        return step.replace(op=Map(check, batchable=True), copies={})

    steps: list[Step] = []
    for step in plan.steps:
        if not step.changes_count and (step.op.drops or step.op.keeps):
            steps.append(make_check(step))
        steps.append(step)
    return plan.with_steps(steps)


def find_output_traps(fields: Sequence[Field]) -> Iterator[str]:
    """Yields a warning for features that a TPU, or a function under `jit_compile`, cannot take."""
    strings = [field.name for field in fields if field.dtype == "string"]
    if strings:
        yield (
            f"a TPU takes no strings, and the output has {', '.join(map(repr, strings))}. "
            "End the string with keep(...) or drop(...)."
        )
    for field in fields:
        if None in field.shape and field.dtype != "string":
            yield (
                f"{field.name!r} has a dynamic shape, so a TPU would refuse it or compile again "
                "for each length. Give it a length with pad(N) or pack(N)."
            )
