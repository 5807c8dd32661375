"""Builds a plan by calling the factories of a config string, in order.

The factories read their files here, and never again.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Callable

import tensorflow as tf

import tfpp.ops  # noqa: F401 (importing the ops registers them)
from tfpp.op.building import (
    Builder,
    KnownFacts,
    engine_name,
    hidden_key,
    runs_in_process,
    use_builder,
)
from tfpp.op.facts import Facts, is_hidden
from tfpp.op.image_cuts import check_no_image_is_cut
from tfpp.op.kinds import Map, Op
from tfpp.plan.drift import find_drift
from tfpp.plan.fusing import may_use_kernel
from tfpp.plan.misplaced_tokens import find_doubled_first_tokens
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.tokenizers.engines.choose import check_engine
from tfpp_registry import ConfigError
from tfpp_registry.errors import with_op_name
from tfpp_registry.language import Call, parse
from tfpp_registry.refusals import refuse
from tfpp_registry.registry import OP_PREFIX, bind
from tfpp_registry.traits import get_traits


def build_plan(
    pp: str | None,
    *,
    engine: str = "auto",
    facts: Mapping[str, Facts] | KnownFacts | None = None,
    after: Plan | None = None,
    in_process: bool = False,
) -> Plan:
    """Builds the ops of a config string, or raises a ConfigError for a mistake in it.

    Args:
        pp: The config string. None is the same as "".
        engine: "auto", "native" or "portable".
        facts: What is known about the input features.
        after: A plan that this string continues. It then supplies the engine and the facts.
        in_process: Promises that the ops will run in this Python process, and so never in an export
            or on the tf.data service. An op may then call Python for what its graph cannot do.
    """
    check_engine(engine)
    calls = [] if pp is None else parse(pp)
    # Misspelt names are reported before any vocabulary is downloaded.
    factories = [bind(call, OP_PREFIX) for call in calls]
    if after is None:
        start = facts if isinstance(facts, KnownFacts) else KnownFacts(dict(facts or {}))
        # A plan that is built inside a factory follows the settings of the outer plan.
        builder = Builder(engine_name() if engine == "auto" else engine, start)
    else:
        start = after.known
        builder = after.builder.fork(start)
    builder.in_process |= in_process or runs_in_process()

    steps: list[Step] = []
    with use_builder(builder), tf.init_scope():
        for number, (call, factory) in enumerate(zip(calls, factories)):
            before = steps[-1].known if steps else start
            steps.append(_build_step(builder, before, call, factory, number))
    is_fused = may_use_kernel(steps, builder.engine, start, builder.in_process)
    plan = Plan([step.replace(is_fused=is_fused) for step in steps], builder, start)
    for message in dict.fromkeys([*find_doubled_first_tokens(plan.steps), *find_drift(plan.steps)]):
        refuse(message)
    return plan


def _build_step(
    builder: Builder, before: KnownFacts, call: Call, factory: Any, number: int
) -> Step:
    builder.start_op(call.name, before)
    streams = builder.random_streams
    try:
        # This reports a missing argument without the Python name of the factory.
        inspect.signature(factory.func).bind(*call.args, **call.kwargs)
        op = factory()
    except (ValueError, TypeError, KeyError) as error:
        raise with_op_name(call.name, error) from error
    if not isinstance(op, Op):
        if not callable(op):
            raise ConfigError(
                f"{call.name}: its factory must return a function of the feature dict, "
                f"not {type(op).__name__}."
            )
        op = _wrap_plain_function(op, before, builder.known)
    text = " ".join(call.text.split())
    check_no_image_is_cut(op, text, before)
    known, copies = _save_segments(before.after(op, text), op)
    is_random = builder.random_streams > streams
    return Step(op, call.name, text, number, is_random, known, copies)


def _wrap_plain_function(
    function: Callable[..., Any], before: KnownFacts, nested: KnownFacts
) -> Map:
    """Makes a Map of a plain function, declaring only what is safe to assume.

    Its factory may have built other ops for it to call. `nested` has the facts after those.
    """
    traits = get_traits(function)
    if traits.keys is None:
        changed = {key: _weaken(facts) for key, facts in nested.items() if facts is not before[key]}
        return Map(
            function,
            writes=None,
            facts=changed,
            batchable=traits.batchable,
            token_key=nested.token_key,
        )
    source, target = traits.keys
    has_new_facts = nested[target] is not before[target]
    has_same_tokenizer = before[source].tokenizer is before[target].tokenizer
    facts = nested[target] if has_new_facts or has_same_tokenizer else Facts()
    facts = _weaken(facts if source == target else facts.vocabulary())
    return Map(function, [source], [target], {target: facts}, batchable=traits.batchable)


def _weaken(facts: Facts) -> Facts:
    """Returns what still holds of tokens that may have been changed in any way."""
    segments = facts.segments if facts.is_packed or not is_hidden(facts.segments) else None
    return facts.replace(segments=segments, may_be_padded=True, history=())


def _save_segments(known: KnownFacts, op: Op) -> tuple[KnownFacts, dict[str, str]]:
    """Arranges hidden copies of the segments features that `op` overwrites or drops.

    After `pack|keep('labels')`, for example, later ops still need to know where each example ends.

    Returns:
        The facts, which now name the copies, and the key of the original for that of each copy.
    """
    copies: dict[str, str] = {}
    features = dict(known.features)
    for key, facts in known.items():
        name = facts.segments
        if name is None or is_hidden(name):
            continue
        is_written = name in (op.writes or ()) or name in op.carries
        # An op that writes the segments and declares the facts of their tokens keeps both right.
        is_lost = key not in op.facts if is_written else not op.passes(name)
        if is_lost:
            if name not in copies:
                copies[name] = hidden_key("segments")
            features[key] = facts.replace(segments=copies[name])
    return KnownFacts(features, known.token_key), {copy: name for name, copy in copies.items()}
