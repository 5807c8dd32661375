"""Opens each source of a config, and builds and traces its ops."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfpp.data.loading.config import InputConfig, SourceConfig
from tfpp.data.loading.traced_ops import TracedOps
from tfpp.data.sources.index import Index
from tfpp.data.sources.opening import find_wanted_fields, known_facts, open_source
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_files import get_token_files
from tfpp.data.sources.token_stream import TokenStream
from tfpp.op.building import KnownFacts
from tfpp.plan.identity import IdentifiedPlan, bind_arguments, build_identified, replace_paths
from tfpp_registry import ConfigError
from tfpp_registry.language import parse
from tfpp_registry.registry import temporary_ops


@dataclasses.dataclass(frozen=True)
class OpenedSource:
    """A source with its ops, before its order is chosen.

    Attributes:
        index: What gives random access to its examples or its tokens, if anything does.
        identified: The plan of its ops, with what a position records of it.
        calls: A description of each op, which does not depend on how it is spelt.
    """

    config: SourceConfig
    source: Source
    index: Index | TokenStream | None
    identified: IdentifiedPlan
    calls: list[str]
    ops: TracedOps


def open_sources(config: InputConfig, *, finds_members: bool = False) -> dict[int, OpenedSource]:
    """Opens the sources that ever have a weight, keyed by their index in `config.sources`.

    `finds_members` makes each packed row record which examples it holds.
    """
    # Building and tracing are slow, so sources with the same ops and fields share the results.
    plans: dict[Any, tuple[IdentifiedPlan, list[str]]] = {}
    traces: dict[Any, TracedOps] = {}
    opened = {}
    for number, one in enumerate(config.sources):
        if one.weights is not None and not any(weight for _, weight in one.weights):
            continue
        with naming_source_in_errors(one), tf.init_scope(), tf.device("CPU"):
            facts = known_facts(one.files, one.options)
            plan_key = one.pp, *one.ops.values(), facts and (facts.token_key, *facts.items())
            if plan_key not in plans:
                plans[plan_key] = _build_plan(one, config.engine, facts)
            identified, calls = plans[plan_key]
            needs = find_wanted_fields(identified.plan, config.keeps_strings)
            source, index = open_source(
                one.files, one.options, needs, split=one.split, index=one.index
            )
            trace_key = plan_key, tuple(source.fields)
            if trace_key not in traces:
                with source.explain_missing_text():
                    traces[trace_key] = TracedOps(
                        identified.plan, source.fields, config.keeps_strings, finds_members
                    )
            ops = traces[trace_key]
            cuts_token_files = ops.only_cuts and one.index is not False and get_token_files(source)
            access = TokenStream(source) if cuts_token_files else index
        opened[number] = OpenedSource(one, source, access, identified, calls, ops)
    return opened


@contextlib.contextmanager
def naming_source_in_errors(source: SourceConfig) -> Iterator[None]:
    """Puts the source's name before any ConfigError, if it is part of a mixture."""
    try:
        yield
    except ConfigError as error:
        if not source.name:
            raise
        raise ConfigError(f"the source {source.name!r}: {error}") from error


def _build_plan(
    source: SourceConfig, engine: str, facts: KnownFacts | None
) -> tuple[IdentifiedPlan, list[str]]:
    with temporary_ops(**source.ops):
        identified = build_identified(source.pp, engine=engine, facts=facts)
        paths = identified.recorder.seen()[0]
        return identified, [
            replace_paths(repr(bind_arguments(call)), paths) for call in parse(source.pp)
        ]
