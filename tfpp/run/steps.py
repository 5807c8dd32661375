"""Calls the ops of a plan, each in its context and with errors that name it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.batches import map_examples, to_tensors
from tfpp.graph.tensors import Features, to_tensor
from tfpp.op.context import Context, use_context
from tfpp.op.facts import is_hidden
from tfpp.op.kinds import Map
from tfpp.plan.steps import LAST_SEED_KEY, SEED_KEY, NeededFeatures, Step
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key, with_op_name


@dataclasses.dataclass(frozen=True)
class RunMode:
    """How the ops are run: on one example or on a batch, and with which seeds."""

    batched: bool = False
    # Returns an int64 for each example, or None. It is a function so that its owner can tell
    # whether any op asked for seeds.
    seeds: Callable[[], tf.Tensor | None] = lambda: None


def run_steps(steps: Sequence[Step], data: Features, run: RunMode) -> Features:
    """Applies Map ops. On a batch, it loops over the examples for ops that cannot take one."""
    if not isinstance(data, Mapping):
        raise ConfigError(
            f"Ops take a dict of features, not a {type(data).__name__}. "
            "For a dataset of strings, first apply .map(lambda text: {'text': text})."
        )
    data = _copy_dicts(data)
    for batchable, group in itertools.groupby(steps, lambda step: step.op.batchable):
        if run.batched and not batchable:
            data = on_each_example(functools.partial(run_steps, list(group)), data, run)
        else:
            for step in group:
                data = _run_map(step, data, run)
    return data


def on_each_example(function: Callable[..., Any], batch: Features, run: RunMode) -> Any:
    """Calls `function(example, run)` on each example of a batch, and stacks the results."""

    def on_one(example: Features, seed: tf.Tensor | None = None) -> Any:
        return function(example, RunMode(batched=False, seeds=lambda: seed))

    seeds = run.seeds()
    inputs = (to_tensors(batch),) if seeds is None else (to_tensors(batch), seeds)
    return map_examples(lambda parts: on_one(*parts), inputs)


@contextlib.contextmanager
def enter_step(step: Step, data: Features, run: RunMode) -> Iterator[Features]:
    """Sets up the context in which a step's op is called, and puts its name on any error.

    Args:
        step: The step.
        data: Its input. This dict gains the hidden copies that must outlive the op.
        run: How the op is run.

    Yields:
        The features to give the op, which include only the hidden ones that it declares.
    """
    if SEED_KEY in data:
        data[LAST_SEED_KEY] = data[SEED_KEY]
    data.update({copy: data[key] for copy, key in step.copies.items() if key in data})
    op, own_seeds = step.op, data.get(LAST_SEED_KEY)
    asked = {*(op.reads or ()), *op.hidden_reads, *op.carries.values()}
    visible = {key: value for key, value in data.items() if not is_hidden(key) or key in asked}
    context = Context(
        batched=run.batched,
        seeds=run.seeds if own_seeds is None else lambda: _check_seeds(own_seeds, run.batched),
        # A plain function may call other ops, and may use any of their results.
        needs=NeededFeatures() if op.writes is None else step.needs,
        token_limit=step.token_limit,
        data=visible,
        graph=tf.compat.v1.get_default_graph(),
        nested_numbers=itertools.count(step.number << 16),
    )
    try:
        scope = tf.name_scope(step.name if step.name.isalpha() else "tfpp")
        with use_context(context), use_kernel_for(step), scope:
            yield visible
    except Exception as raised:
        # AutoGraph wraps an error in one of another type.
        error = raised.__context__ if hasattr(raised, "ag_error_metadata") else raised
        if not isinstance(error, (ValueError, TypeError, KeyError)):
            raise
        if type(error) is KeyError and error.args and error.args[0] not in visible:
            error = missing_key(error.args[0], visible)
        raise with_op_name(step.name, error) from raised


def use_kernel_for(step: Step) -> contextlib.AbstractContextManager[None]:
    """Allows the kernel's ops on rows inside the block, if the step may use them."""
    return kernel.use_ops(native.ops() if step.is_fused else None)


def drop_unneeded(data: Features, needs: NeededFeatures) -> Features:
    """Drops the features that no later op needs."""
    # While `_seed` itself is present, its hidden copy can be made again.
    repeated = LAST_SEED_KEY if SEED_KEY in data else None
    return {key: value for key, value in data.items() if needs(key) and key != repeated}


def _run_map(step: Step, data: Features, run: RunMode) -> Features:
    assert isinstance(step.op, Map)
    if step.is_redundant:
        return data
    before = dict(data)
    with enter_step(step, before, run) as visible:
        result = step.op(visible)
    hidden = {key: value for key, value in before.items() if is_hidden(key) and step.op.passes(key)}
    if step.op.writes is None:
        # If a plain function replaced some tokens, the positions of their padding are unknown.
        for key, facts in step.known.items():
            if not facts.is_packed and result.get(key) is not data.get(key):
                hidden.pop(str(facts.segments), None)
    return {**hidden, **result}


def _copy_dicts(data: Mapping[str, Any]) -> Features:
    """Copies nested dicts too, because ops written for big_vision change their dicts in place."""
    return {
        key: _copy_dicts(value) if isinstance(value, Mapping) else value
        for key, value in data.items()
    }


def _check_seeds(feature: Any, batched: bool) -> tf.Tensor:
    seeds = to_tensor(feature)
    if not seeds.dtype.is_integer or seeds.shape.rank != int(batched):
        raise ConfigError(
            f"{SEED_KEY!r} must be one int64 for each example, "
            f"not {seeds.dtype.name} of shape {seeds.shape}."
        )
    return tf.cast(seeds, tf.int64)
