"""From a config string to a function of a feature dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Callable

import tensorflow as tf

from tfpp.graph.random import child_seeds
from tfpp.graph.tensors import Features
from tfpp.op import context
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.plan.steps import NeededFeatures
from tfpp.run.steps import Run, handed_on, run_steps
from tfpp_registry import ConfigError


def get_preprocess_fn(
    pp: str | None, *, batched: bool = False, engine: str = "auto"
) -> Callable[[Features], Features]:
    """Returns the function that `pp` describes: from a feature dict to a new one.

    It works eagerly, under `tf.function` and in `Dataset.map`. It takes one example, or with
    `batched` features that share a leading batch axis. Random ops use the int64 feature `_seed`
    if there is one, and otherwise TensorFlow's generator. Called inside another op, it takes that
    op's batch and seeds.
    """
    return function_of(build_plan(pp, engine=engine), batched)


def function_of(plan: Plan, batched: bool = False) -> Callable[[Features], Features]:
    for step in plan.steps:
        if step.changes_count:
            raise ConfigError(
                f"{step.name} changes the number of examples, which a function of one example "
                "or batch cannot do. Use tfpp.apply(dataset, pp) instead."
            )

    @tf.autograph.experimental.do_not_convert
    def preprocess(data: Features) -> Features:
        return handed_on(run_steps(plan.steps, data, _inherited(data, batched)), NeededFeatures())

    return preprocess


def _inherited(data: Features, batched: bool) -> Run:
    outer = context.current()
    if outer.batched and not batched and isinstance(data, Mapping):
        # The outer op may instead loop over its batch, which it does in another graph.
        has_rows = all(getattr(getattr(x, "shape", 0), "rank", 1) for x in tf.nest.flatten(data))
        batched = has_rows and outer.graph is tf.compat.v1.get_default_graph()
    number = next(outer.nested)

    def seeds() -> tf.Tensor | None:
        given = outer.seeds()
        if given is None or (outer.batched and not batched):
            return None
        own = child_seeds(given, number)
        if batched and not outer.batched:  # the parts of one example are the batch here
            return child_seeds(own, tf.range(context.batch_size()))
        return own

    return Run(batched, seeds)
