"""The ops of a config string, with the facts between them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tfpp.op.building import Builder, KnownFacts
from tfpp.op.facts import Facts, is_hidden
from tfpp.op.kinds import Map
from tfpp.plan.limits import set_token_limits
from tfpp.plan.needs import needs_before, set_needs
from tfpp.plan.steps import NeededFeatures, Step


class Plan:
    """The steps of a config string, each with what the later steps need of it.

    Args:
        steps: The steps, in order. Their needs and token limits are worked out here.
        builder: The state that their factories left, from which another string can continue.
        start: What is known about the input.
    """

    def __init__(self, steps: Sequence[Step], builder: Builder, start: KnownFacts) -> None:
        self.steps = set_needs(set_token_limits(steps))
        self.builder, self._start = builder, start

    def with_steps(self, steps: Sequence[Step]) -> Plan:
        """Returns a plan of other steps, such as the first few of these, or these and some more."""
        return Plan(steps, self.builder, self._start)

    def then_unknown(self) -> Plan:
        """Returns this plan followed by an op that declares nothing, for another to continue."""
        unknown = Map(dict, writes=None)
        step = Step(unknown, "", known=self.known.after(unknown, ""))
        return self.with_steps([*self.steps, step])

    @property
    def known(self) -> KnownFacts:
        """What is known about the result."""
        return self.steps[-1].known if self.steps else self._start

    @property
    def facts(self) -> Mapping[str, Facts]:
        """The facts of each feature that an op has written."""
        return self.known.features

    @property
    def tokenizers(self) -> list[Any]:
        """The tokenizers that the ops loaded, in order."""
        return list(self.builder.tokenizers.values())

    @functools.cached_property
    def needs(self) -> NeededFeatures:
        """The input features that an op reads, or that reach the result."""
        return needs_before(self.steps, NeededFeatures())

    @property
    def reads(self) -> frozenset[str] | None:
        """The input features that the ops look at if they are present. None means any feature."""
        found = needs_before(self.steps, NeededFeatures(sequences=False, others=False))
        if found.sequences:
            return None
        return frozenset(key for key, value in found.named.items() if value and not is_hidden(key))
