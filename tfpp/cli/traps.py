"""Finds the traps that show only in the features that a pipeline is given and makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfpp.data.schema.fields import Field
from tfpp.op import Features, Map
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp_registry.errors import did_you_mean


def noting_absent_names(plan: Plan, found: dict[str, None], knows_input: bool) -> Plan:
    """Returns a plan that, when traced, adds a warning for each absent name to keep or drop."""

    def look_before(step: Step) -> Step:
        def look(data: Features) -> Features:
            named = {*step.op.drops, *(step.op.keeps or ())}
            for name in sorted(named - data.keys()):
                hint = did_you_mean(name, data.keys() - named)
                if hint or knows_input:
                    found[f"{step.text} names {name!r}, which is not among the features.{hint}"] = (
                        None
                    )
            return {}

        return step.replace(op=Map(look, batchable=True), copies={})

    steps: list[Step] = []
    for step in plan.steps:
        selects = not step.changes_count and (step.op.drops or step.op.keeps)
        steps += [look_before(step), step] if selects else [step]
    return plan.with_steps(steps)


def in_output(fields: Sequence[Field]) -> Iterator[str]:
    """Warns of features that a TPU, or a function under `jit_compile`, cannot take."""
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
