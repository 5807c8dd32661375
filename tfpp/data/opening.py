"""The one place where a name becomes a source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Union

from tfpp.data.options import ReadOptions
from tfpp.data.prepared.reading import PreparedSource, facts_of, folders_among
from tfpp.data.schema import Needs, Type, fields_in
from tfpp.data.source import PathLike, Source
from tfpp.op.building import Known
from tfpp.plan.plan import Plan

Files = Union[PathLike, Sequence[PathLike]]


def known_facts(files: Files) -> Known | None:
    """What a source says about its features, which a plan needs before the source is opened."""
    folders = folders_among(files)
    return facts_of(folders) if folders else None


def open_source(files: Files, options: ReadOptions, needs: Needs | None = None) -> Source:
    folders = folders_among(files)
    return PreparedSource(folders, options, needs) if folders else Source(files, options, needs)


def needs_of(plan: Plan, keeps_strings: Callable[[str], bool] = lambda name: True) -> Needs:
    """`keeps_strings` says whether a field's text is wanted if it reaches the output."""
    reads = plan.reads

    def passes(name: str, type_: Type) -> bool:
        fields = fields_in(type_)
        numeric = [field for field in fields if field.dtype != "string"]
        is_sequence = any(field.shape for field in numeric)
        # An op that declares nothing may read text that the output then drops.
        is_wanted = bool(numeric) or reads is None or keeps_strings(name)
        return is_wanted and plan.needs(name, is_sequence)

    return Needs(reads, passes)
