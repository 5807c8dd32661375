"""Tells whether two config strings do the same, whatever their spelling and their files' paths.

A run may resume only with the ops that it began with. Stored positions hold digests of what this
module computes, so its results must not change.
"""

from __future__ import annotations

import hashlib
import inspect
from typing import Any, NamedTuple

from tfpp.op.building import KnownFacts
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.tokenizers.sources.bundles import Recorder, recording
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry.language import Call, parse
from tfpp_registry.registry import OP_PREFIX, bind

# The stored form of a tokenizer's rules may change between releases. The ids that they give this
# text do not, so those are digested instead.
_PROBE = "The Café's 1234567 naïve ＴＥＳＴＳ,  don't\tre-run?!\r\n\n 日本語 Привет 🙂 x_y={z}"


class IdentifiedPlan(NamedTuple):
    """A plan that will run in this process, with all that decides what it does."""

    plan: Plan
    # The ops with their arguments, in a standard spelling and without paths.
    calls: str
    # A digest for each tokenizer, and for each other file that an op read.
    vocabularies: list[str]
    # The commits of the hub's models. They may differ where the tokenizers are the same.
    commits: list[str]
    # The files that the ops read.
    recorder: Recorder


def build_identified(pp: str, *, engine: str, facts: KnownFacts | None) -> IdentifiedPlan:
    """Builds a plan for this process, and records the files that its ops read."""
    with recording() as recorder:
        plan = build_plan(pp, engine=engine, facts=facts, in_process=True)
    names = recorder.seen().names
    calls = replace_paths(repr([bind_arguments(call) for call in parse(pp)]), names)
    loaded = plan.builder.tokenizers
    tokenizers = {key: each for key, each in loaded.items() if isinstance(each, Tokenizer)}
    # A tokenizer's key holds the repr of the path that it was loaded from.
    models = [name for name in names if any(repr(name)[1:-1] in key for key in tokenizers)]
    contents = [*map(_describe_tokenizer, tokenizers.values()), *recorder.contents_outside(models)]
    digests = [hashlib.sha256(content).hexdigest() for content in contents]
    return IdentifiedPlan(plan, calls, digests, list(recorder.commits.values()), recorder)


def replace_paths(text: str, names: list[str]) -> str:
    """Replaces each of the paths `names` in `text` by its index, as in "<file 0>"."""
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(repr(name)[1:-1], f"<file {names.index(name)}>")
    return text


def bind_arguments(call: Call) -> tuple[str, list[tuple[str, Any]]]:
    """Returns a call's name and its sorted, named arguments, less those with default values."""
    signature = inspect.signature(bind(call, OP_PREFIX).func)
    given = {}
    for name, value in signature.bind(*call.args, **call.kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(value)
        elif repr(value) != repr(parameter.default):
            given[name] = list(value) if isinstance(value, tuple) else value
    return call.name, sorted(given.items())


def _describe_tokenizer(tokenizer: Tokenizer) -> bytes:
    description = tokenizer.description
    tables = [sorted(table.items()) for table in (description.roles, description.chat_templates)]
    layout = [[tuple(slot) for slot in slots] for slots in description.layout]
    special_ids = sorted(description.special_ids)
    parts = description.tokens, special_ids, tables, layout, tokenizer.to_int(_PROBE)
    return ascii(parts).encode()
