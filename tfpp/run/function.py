"""`get_preprocess_fn`, which makes a function of a feature dict from a config string."""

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
from tfpp.run.steps import RunMode, drop_unneeded, run_steps
from tfpp_registry import ConfigError


def get_preprocess_fn(
    pp: str | None, *, batched: bool = False, engine: str = "auto"
) -> Callable[[Features], Features]:
    """Builds the function that a config string describes, as in big_vision.

    The function works eagerly, under `tf.function` and in `Dataset.map`. Its random ops follow the
    int64 feature `_seed` if there is one, and otherwise TensorFlow's global generator. If another
    op calls it, it takes that op's batch and seeds. For a whole dataset, `apply` is faster.

    Args:
        pp: The config string. Its ops must keep the number of examples.
        batched: Whether the function takes features with a leading batch axis, and not one example.
        engine: "auto", "native" or "portable", as for `apply`.

    Returns:
        A function from a feature dict to a new one. It does not change the dict that it is given.

    >>> pp = "bert_tokenize('hf://google-bert/bert-base-uncased')|add_cls|pad(5)"
    >>> preprocess = tfpp.get_preprocess_fn(pp)
    >>> preprocess({"text": "The cat sat"})["labels"].numpy().tolist()
    [101, 1996, 4937, 2938, 0]
    """
    return make_function(build_plan(pp, engine=engine), batched)


def make_function(plan: Plan, batched: bool = False) -> Callable[[Features], Features]:
    """Like `get_preprocess_fn`, for a plan that is already built."""
    for step in plan.steps:
        if step.changes_count:
            raise ConfigError(
                f"{step.name} changes the number of examples, which a function of one example "
                "or batch cannot do. Use tfpp.apply(dataset, pp) instead."
            )

    @tf.autograph.experimental.do_not_convert
    def preprocess(data: Features) -> Features:
        return drop_unneeded(
            run_steps(plan.steps, data, _inherit_from_caller(data, batched)), NeededFeatures()
        )

    return preprocess


def _inherit_from_caller(data: Features, batched: bool) -> RunMode:
    """Takes the batching and the seeds of the op that is calling this pipeline, if one is."""
    outer = context.current_context()
    if outer.batched and not batched and isinstance(data, Mapping):
        # The outer op passes its batch on, unless it loops over it. A loop shows in features that
        # are scalars, or in a body that is traced into another graph.
        has_rows = all(getattr(getattr(x, "shape", 0), "rank", 1) for x in tf.nest.flatten(data))
        batched = has_rows and outer.graph is tf.compat.v1.get_default_graph()
    number = next(outer.nested_numbers)

    def seeds() -> tf.Tensor | None:
        given = outer.seeds()
        if given is None or (outer.batched and not batched):
            return None
        own = child_seeds(given, number)
        if batched and not outer.batched:
            # The outer op has one example, and passes its parts as a batch.
            return child_seeds(own, tf.range(context.batch_size()))
        return own

    return RunMode(batched, seeds)
