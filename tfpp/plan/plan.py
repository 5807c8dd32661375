"""The ops of a config string, with the facts between them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tfpp.op.building import Builder, KnownFacts
from tfpp.op.facts import Facts, is_hidden
from tfpp.op.kinds import Map
from tfpp.plan import needs
from tfpp.plan.limits import with_limits
from tfpp.plan.steps import NeededFeatures, Step


class Plan:
    def __init__(self, steps: Sequence[Step], builder: Builder, start: KnownFacts) -> None:
        self.steps = needs.with_needs(with_limits(steps))
        self.builder, self._start = builder, start

    def with_steps(self, steps: Sequence[Step]) -> Plan:
        """Returns a plan of other steps, such as the first few, or these with more between."""
        return Plan(steps, self.builder, self._start)

    def then_unknown(self) -> Plan:
        """Returns this plan followed by an op that declares nothing, for `build_plan(after=)`."""
        unknown = Map(dict, writes=None)
        return self.with_steps(
            [*self.steps, Step(unknown, "", known=self.known.after(unknown, ""))]
        )

    @property
    def known(self) -> KnownFacts:
        """What is known about the result."""
        return self.steps[-1].known if self.steps else self._start

    @property
    def facts(self) -> Mapping[str, Facts]:
        return self.known.features

    @property
    def tokenizers(self) -> list[Any]:
        """Those that the ops loaded, in order."""
        return list(self.builder.tokenizers.values())

    @functools.cached_property
    def needs(self) -> NeededFeatures:
        """`needs(key, is_sequence=True)`: whether an input is read or reaches the result."""
        return needs.before(self.steps, NeededFeatures())

    @property
    def reads(self) -> frozenset[str] | None:
        """The input features that ops look at if they are there; None if that may be any."""
        found = needs.before(self.steps, NeededFeatures(sequences=False, others=False))
        if found.sequences:
            return None
        return frozenset(key for key, value in found.named.items() if value and not is_hidden(key))
