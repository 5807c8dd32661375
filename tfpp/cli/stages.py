"""A config string's steps, each with what was known about the token features just after it."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfpp.ops.context import Build, TokenKey
from tfpp.run.steps import Step, build_steps


@dataclasses.dataclass(frozen=True)
class Stage:
    step: Step
    token_keys: dict[str, TokenKey]
    latest_key: str
    # The features that the op reads and writes, if it is a token op.
    source: str
    target: str

    @property
    def name(self) -> str:
        return self.step.call.name

    @property
    def text(self) -> str:
        return " ".join(self.step.call.text.split())


@dataclasses.dataclass
class _RecordedBuild(Build):
    history: list[tuple[str, dict[str, TokenKey]]] = dataclasses.field(default_factory=list)

    def __setattr__(self, name: str, value: Any) -> None:
        # The builder counts each step as it finishes it.
        if name == "step" and value:
            self.history.append((self.latest_key, dict(self.token_keys)))
        super().__setattr__(name, value)


def build_stages(pp: str, engine: str) -> tuple[list[Stage], Build]:
    """Builds `pp` so that each op gives its whole result, whatever later ops keep of it."""
    build = _RecordedBuild(engine=engine, stop_early=False)
    stages = []
    for step, (latest_key, token_keys) in zip(build_steps(pp, build), build.history):
        keywords = step.call.kwargs
        source = keywords.get("key") or keywords.get("inkey") or latest_key
        target = keywords.get("key") or keywords.get("outkey") or source
        stages.append(Stage(step, token_keys, latest_key, source, target))
    return stages, build
