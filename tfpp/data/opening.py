"""The one place where a name becomes a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable, Union

from tfpp.data.options import ReadOptions
from tfpp.data.schema import Needs, Type, fields_in
from tfpp.data.source import PathLike, Source
from tfpp.plan.plan import Plan

Files = Union[PathLike, Sequence[PathLike]]


def known_facts(files: Files) -> Mapping[str, Any] | None:
    """What a source says about its features, which a plan needs before the source is opened."""
    return None


def open_source(files: Files, options: ReadOptions, needs: Needs | None = None) -> Source:
    return Source(files, options, needs)


def needs_of(plan: Plan, keeps_strings: Callable[[str], bool] = lambda name: True) -> Needs:
    """`keeps_strings` says whether a field's text is wanted if it reaches the output."""

    def passes(name: str, type_: Type) -> bool:
        fields = fields_in(type_)
        numeric = [field for field in fields if field.dtype != "string"]
        is_sequence = any(field.shape for field in numeric)
        return bool(numeric or keeps_strings(name)) and plan.needs(name, is_sequence)

    return Needs(plan.reads, passes)
