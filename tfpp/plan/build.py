"""Calls the factories of a config string, in order. Files are read here and never again."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, Callable

import tensorflow as tf

import tfpp.ops  # noqa: F401
from tfpp.op import building
from tfpp.op.building import Builder, KnownFacts
from tfpp.op.facts import Facts, is_hidden
from tfpp.op.image_cuts import check_images_are_spared
from tfpp.op.kinds import Map, Op
from tfpp.plan.drift import drifts
from tfpp.plan.fusing import with_kernel
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.tokenizers.engines.choose import check_engine
from tfpp_registry import ConfigError
from tfpp_registry.errors import named
from tfpp_registry.language import Call, parse
from tfpp_registry.refusals import refuse
from tfpp_registry.registry import OP_PREFIX, bind
from tfpp_registry.traits import traits_of


def build_plan(
    pp: str | None,
    *,
    engine: str = "auto",
    facts: Mapping[str, Facts] | KnownFacts | None = None,
    after: Plan | None = None,
    in_process: bool = False,
) -> Plan:
    """Builds the ops of a config string.

    `facts` is what is known of the input. `after` is a plan that this string continues.
    `in_process` promises that the ops will run in this Python process, and so never in an export
    or on the tf.data service. An op may then call Python for what its graph cannot do.
    """
    check_engine(engine)
    calls = [] if pp is None else parse(pp)
    # Misspelt names are reported before any vocabulary is downloaded.
    factories = [bind(call, OP_PREFIX) for call in calls]
    known = facts if isinstance(facts, KnownFacts) else KnownFacts(dict(facts or {}))
    builder = Builder(building.engine_name() if engine == "auto" else engine, known)
    if after is not None:
        tokenizers = dict(after.builder.tokenizers)
        builder = dataclasses.replace(after.builder, known=after.known, tokenizers=tokenizers)
    builder.in_process |= in_process or building.runs_in_process()
    start = builder.known
    with building.building(builder), tf.init_scope():
        steps = [_step(builder, *parts) for parts in zip(calls, factories, range(len(calls)))]
    plan = Plan(with_kernel(steps, builder.engine, start, builder.in_process), builder, start)
    for message in dict.fromkeys(drifts(plan.steps)):
        refuse(message)
    return plan


def _step(builder: Builder, call: Call, factory: Any, number: int) -> Step:
    before, streams, builder.name = builder.known, builder.random_streams, call.name
    try:
        inspect.signature(factory.func).bind(*call.args, **call.kwargs)
        op = factory()
    except (ValueError, TypeError, KeyError) as error:
        raise named(call.name, error) from error
    if not isinstance(op, Op):
        if not callable(op):
            raise ConfigError(
                f"{call.name}: its factory must return a function of the feature dict, "
                f"not {type(op).__name__}."
            )
        op = _declared(op, before, builder.known)
    text = " ".join(call.text.split())
    check_images_are_spared(op, text, before)
    builder.known, copies = _saving_segments(before.after(op, text), op)
    is_random = builder.random_streams > streams
    return Step(op, call.name, text, number, is_random, builder.known, copies)


def _declared(closure: Callable[..., Any], before: KnownFacts, nested: KnownFacts) -> Map:
    """Describes a plain closure. `nested` has the facts of any ops that its factory built."""
    traits = traits_of(closure)
    if traits.keys is None:
        changed = {key: facts for key, facts in nested.items() if facts is not before[key]}
        facts = {key: _unsure(facts) for key, facts in changed.items()}
        return Map(
            closure,
            writes=None,
            facts=facts,
            batchable=traits.batchable,
            token_key=nested.token_key,
        )
    source, target = traits.keys
    same_tokens = before[source].tokenizer is before[target].tokenizer
    kept = nested[target] if nested[target] is not before[target] or same_tokens else Facts()
    kept = _unsure(kept if source == target else kept.vocabulary())
    return Map(closure, [source], [target], {target: kept}, batchable=traits.batchable)


def _unsure(facts: Facts) -> Facts:
    """What still holds of tokens that may have been changed in any way."""
    segments = facts.segments if facts.is_packed or not is_hidden(facts.segments) else None
    return facts.replace(segments=segments, may_be_padded=True, history=())


def _saving_segments(known: KnownFacts, op: Op) -> tuple[KnownFacts, dict[str, str]]:
    """Points facts at hidden copies of the segment ids that `op` overwrites or drops."""
    copies: dict[str, str] = {}
    features = dict(known.features)
    for key, facts in known.items():
        name = facts.segments
        if name is None or is_hidden(name):
            continue
        is_written = name in (op.writes or ()) or name in op.carries
        if key not in op.facts if is_written else not op.passes(name):
            if name not in copies:
                copies[name] = building.hidden_key("segments")
            features[key] = facts.replace(segments=copies[name])
    return KnownFacts(features, known.token_key), {copy: name for name, copy in copies.items()}
