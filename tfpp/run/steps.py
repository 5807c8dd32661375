"""Runs the ops of a plan, each in its context and with errors that name it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.batches import for_each, tensors_of
from tfpp.graph.tensors import Features, to_tensor
from tfpp.op.context import Context, running
from tfpp.op.facts import is_hidden
from tfpp.op.kinds import Map
from tfpp.plan.steps import LAST_SEED_KEY, SEED_KEY, NeededFeatures, Step
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key, named


@dataclasses.dataclass(frozen=True)
class Run:
    """What the ops are run on: one example or a batch, and the seeds of their positions."""

    batched: bool = False
    seeds: Callable[[], tf.Tensor | None] = lambda: None


def run_steps(steps: Sequence[Step], data: Features, run: Run) -> Features:
    """Applies Map ops. On a batch, it loops over the examples for ops that cannot take one."""
    if not isinstance(data, Mapping):
        raise ConfigError(
            f"Ops take a dict of features, not a {type(data).__name__}. "
            "For a dataset of strings, first apply .map(lambda text: {'text': text})."
        )
    data = _copy_dicts(data)
    for loops, group in itertools.groupby(
        steps, lambda step: run.batched and not step.op.batchable
    ):
        if loops:
            some = list(group)
            data = on_each_example(lambda one, run, some=some: run_steps(some, one, run), data, run)
        else:
            for step in group:
                data = _run_map(step, data, run)
    return data


def on_each_example(function: Callable[..., Any], batch: Features, run: Run) -> Any:
    """Stacks the results of `function(example, run)`."""
    seeds = run.seeds()
    inputs = (tensors_of(batch),) if seeds is None else (tensors_of(batch), seeds)
    return for_each(lambda one: function(one[0], Run(False, lambda: (*one, None)[1])), inputs)


@contextlib.contextmanager
def entering(step: Step, data: Features, run: Run) -> Iterator[Features]:
    """Gives the features that an op may see. `data` gains the hidden ones that outlive it."""
    if SEED_KEY in data:
        data[LAST_SEED_KEY] = data[SEED_KEY]
    data.update({copy: data[key] for copy, key in step.copies.items() if key in data})
    op, own_seeds = step.op, data.get(LAST_SEED_KEY)
    asked = {*(op.reads or ()), *op.hidden_reads, *op.carries.values()}
    shown = {key: value for key, value in data.items() if not is_hidden(key) or key in asked}
    context = Context(
        batched=run.batched,
        seeds=run.seeds if own_seeds is None else lambda: _checked_seeds(own_seeds, run.batched),
        # The ops that an undeclared one calls cannot know what it needs of them.
        needs=NeededFeatures() if op.writes is None else step.needs,
        token_limit=step.token_limit,
        data=shown,
        graph=tf.compat.v1.get_default_graph(),
        nested=itertools.count(step.number << 16),
    )
    try:
        scope = tf.name_scope(step.name if step.name.isalpha() else "tfpp")
        with running(context), fusing(step), scope:
            yield shown
    except Exception as raised:
        # AutoGraph wraps an error in one of another type.
        error = raised.__context__ if hasattr(raised, "ag_error_metadata") else raised
        if not isinstance(error, (ValueError, TypeError, KeyError)):
            raise
        if type(error) is KeyError and error.args and error.args[0] not in shown:
            error = missing_key(error.args[0], shown)
        raise named(step.name, error) from raised


def fusing(step: Step) -> contextlib.AbstractContextManager[None]:
    return kernel.using(native.ops() if step.is_fused else None)


def handed_on(data: Features, needs: NeededFeatures) -> Features:
    """Drops what no later op needs."""
    repeated = LAST_SEED_KEY if SEED_KEY in data else None
    return {key: value for key, value in data.items() if needs(key) and key != repeated}


def _run_map(step: Step, data: Features, run: Run) -> Features:
    assert isinstance(step.op, Map)
    if step.is_redundant:
        return data
    before = dict(data)
    with entering(step, before, run) as shown:
        result = step.op(shown)
    hidden = {key: value for key, value in before.items() if is_hidden(key) and step.op.passes(key)}
    if step.op.writes is None:
        for key, facts in step.known.items():
            if not facts.is_packed and result.get(key) is not data.get(key):
                hidden.pop(str(facts.segments), None)
    return {**hidden, **result}


def _copy_dicts(data: Mapping[str, Any]) -> Features:
    """Ops written for big_vision change their dict in place, nested ones too."""
    return {
        key: _copy_dicts(value) if isinstance(value, Mapping) else value
        for key, value in data.items()
    }


def _checked_seeds(feature: Any, batched: bool) -> tf.Tensor:
    seeds = to_tensor(feature)
    if not seeds.dtype.is_integer or seeds.shape.rank != int(batched):
        raise ConfigError(
            f"{SEED_KEY!r} must be one int64 for each example, "
            f"not {seeds.dtype.name} of shape {seeds.shape}."
        )
    return tf.cast(seeds, tf.int64)
