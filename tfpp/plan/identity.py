"""Tells whether two config strings do the same, however they are spelt and wherever files lie."""

from __future__ import annotations

import hashlib
import inspect
from typing import Any, NamedTuple

from tfpp.op.building import KnownFacts
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.tokenizers.sources.bundles import Recorder, recording
from tfpp.tokenizers.sources.hub import recording_commits
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry.language import Call, parse
from tfpp_registry.registry import OP_PREFIX, bind

# Its ids stand for a tokenizer's rules, whose stored form may change between releases.
_PROBE = "The Café's 1234567 naïve ＴＥＳＴＳ,  don't\tre-run?!\r\n\n 日本語 Привет 🙂 x_y={z}"


class IdentifiedPlan(NamedTuple):
    """A plan that will run in this process, with all that decides what it does."""

    plan: Plan
    # The ops with their arguments.
    calls: str
    # A digest for each tokenizer, and for each other file that an op read.
    vocabularies: list[str]
    # Those of the hub's models. A later commit may hold the same tokenizer.
    commits: list[str]
    recorder: Recorder


def build_identified(pp: str, *, engine: str, facts: KnownFacts | None) -> IdentifiedPlan:
    with recording() as recorder, recording_commits() as commits:
        plan = build_plan(pp, engine=engine, facts=facts, in_process=True)
    names = recorder.seen()[0]
    calls = without_paths(repr([_bound(call) for call in parse(pp)]), names)
    known = {key: one for key, one in plan.builder.tokenizers.items() if isinstance(one, Tokenizer)}
    models = [name for name in names if any(repr(name)[1:-1] in key for key in known)]
    contents = [*map(_behaviour, known.values()), *recorder.contents_outside(models)]
    digests = [hashlib.sha256(content).hexdigest() for content in contents]
    return IdentifiedPlan(plan, calls, digests, list(commits.values()), recorder)


def without_paths(text: str, names: list[str]) -> str:
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(repr(name)[1:-1], f"<file {names.index(name)}>")
    return text


def _bound(call: Call) -> tuple[str, list[tuple[str, Any]]]:
    """Names each argument, and leaves out those that have their defaults."""
    signature = inspect.signature(bind(call, OP_PREFIX).func)
    given = {}
    for name, value in signature.bind(*call.args, **call.kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(value)
        elif repr(value) != repr(parameter.default):
            given[name] = list(value) if isinstance(value, tuple) else value
    return call.name, sorted(given.items())


def _behaviour(tokenizer: Tokenizer) -> bytes:
    found = tokenizer.description
    tables = [sorted(table.items()) for table in (found.roles, found.chat_templates)]
    layout = [[tuple(slot) for slot in slots] for slots in found.layout]
    facts = found.tokens, sorted(found.special_ids), tables, layout, tokenizer.to_int(_PROBE)
    return ascii(facts).encode()
