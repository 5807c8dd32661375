"""Builds the ops of a config string, and runs them with errors that name the op."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

import tfpp.ops  # noqa: F401
from tfpp.graph.tensors import to_tensor
from tfpp.ops.base import Features, Op, StreamOp
from tfpp.ops.context import Build, Run, building, running
from tfpp.tokenizers.engines.choose import check_engine
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError, missing_key
from tfpp_registry.language import Call, parse
from tfpp_registry.registry import OP_PREFIX, bind
from tfpp_registry.traits import Traits, traits_of

SEED_KEY = "_seed"

_autograph = tf.__internal__.autograph
# Taken outside any trace, where AutoGraph is neither switched on nor off.
_CONVERT_BY_DEFAULT = _autograph.control_status_ctx()


@dataclasses.dataclass(frozen=True)
class Step:
    """One built op of a config string."""

    call: Call
    op: Op | StreamOp
    is_random: bool

    @property
    def traits(self) -> Traits:
        return Traits() if isinstance(self.op, StreamOp) else traits_of(self.op)


def build_steps(pp: str | None, build: Build) -> list[Step]:
    """Calls each op's factory. Files are read here and never again."""
    check_engine(build.engine)
    calls = [] if pp is None else parse(pp)
    # Misspelt names are reported before any vocabulary is downloaded.
    factories = [bind(call, OP_PREFIX) for call in calls]
    steps = []
    with building(build), tf.init_scope():
        for call, factory in zip(calls, factories):
            streams = build.random_streams
            try:
                inspect.signature(factory.func).bind(*call.args, **call.kwargs)
                op = factory()
            except (ValueError, TypeError, KeyError) as error:
                raise _naming(call, error) from error
            if not (callable(op) or isinstance(op, StreamOp)):
                raise ConfigError(
                    f"{call.name}: its factory must return a function of the feature dict, "
                    f"not {type(op).__name__}."
                )
            steps.append(Step(call, op, is_random=build.random_streams > streams))
            build.step += 1
    return steps


def run_steps(steps: Sequence[Step], data: Features, run: Run) -> Features:
    """Applies ops to one example or batch. A `_seed` feature takes the place of `run.seeds`."""
    if not isinstance(data, Mapping):
        raise ConfigError(
            f"Ops take a dict of features, not a {type(data).__name__}. "
            "For a dataset of strings, first apply .map(lambda text: {'text': text})."
        )
    data = _copy_dicts(data)
    if SEED_KEY in data and any(step.is_random for step in steps):
        run = dataclasses.replace(run, seeds=_seed_feature(data, run.batched))
    with running(run):
        for step in steps:
            data = _run_step(step, data)
    return data


def _run_step(step: Step, data: Features) -> Features:
    op: Any = step.op
    if not tf.executing_eagerly():
        # Users' ops may branch on tensors, as they can when Dataset.map calls them directly.
        op = _autograph.tf_convert(op, _CONVERT_BY_DEFAULT)
    try:
        with tf.name_scope(step.call.name if step.call.name.isalpha() else "tfpp"):
            result = op(data)
    except Exception as raised:
        # AutoGraph wraps an error in one of another type.
        error = raised.__context__ if hasattr(raised, "ag_error_metadata") else raised
        if not isinstance(error, (ValueError, TypeError, KeyError)):
            raise
        if type(error) is KeyError and error.args and error.args[0] not in data:
            error = missing_key(error.args[0], data)
        raise _naming(step.call, error) from raised
    if not isinstance(result, Mapping):
        raise ConfigError(
            f"{step.call.name}: an op must return the feature dict, not {type(result).__name__}."
        )
    return dict(result)


def _naming(call: Call, error: Exception) -> ConfigError:
    kind = UnknownNameError if isinstance(error, KeyError) else ConfigError
    return kind(f"{call.name}: {error}")


def _copy_dicts(data: Mapping[str, Any]) -> Features:
    """Ops written for big_vision change their dict in place, nested ones too."""
    return {
        key: _copy_dicts(value) if isinstance(value, Mapping) else value
        for key, value in data.items()
    }


def _seed_feature(data: Features, batched: bool) -> tf.Tensor:
    seeds = to_tensor(data[SEED_KEY])
    if not seeds.dtype.is_integer or seeds.shape.rank != int(batched):
        raise ConfigError(
            f"{SEED_KEY!r} must be one int64 for each example, "
            f"not {seeds.dtype.name} of shape {seeds.shape}."
        )
    return tf.cast(seeds, tf.int64)
