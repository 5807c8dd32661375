"""Finds what a pipeline may do that its author is unlikely to want."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tfpp.cli import tokens
from tfpp.cli.stages import Stage
from tfpp.data.columns import Field
from tfpp_registry.registry import OP_PREFIX, bind

_END_TOKENS = {"add_sep": "the separator", "add_eos": "the EOS token"}
_START_TOKENS = {"add_cls": "the classification token", "add_bos": "the BOS token"}


@dataclasses.dataclass
class _Sequence:
    """What is certain about the sequences under one key."""

    longest: float = math.inf
    # Descriptions of the tokens that ops put at each end, and of the op that padded it.
    first: str | None = None
    last: str | None = None
    padded_by: dict[str, str] = dataclasses.field(default_factory=dict)
    added: int = 0


def in_ops(stages: Sequence[Stage]) -> Iterator[str]:
    """Follows each token feature through the ops, and warns of misplaced special tokens."""
    sequences: dict[str, _Sequence] = {}
    for stage in stages:
        arguments = _arguments(stage)
        sequence = dataclasses.replace(sequences.get(stage.source, _Sequence()))
        if stage.name in (*_END_TOKENS, *_START_TOKENS, "add_token"):
            yield from _adding(stage, arguments, sequence)
        elif stage.name in ("truncate", "pad", "tolen"):
            yield from _cutting(stage, arguments, sequence)
        elif stage.name == "filter_length":
            sequence.longest = min(sequence.longest, arguments.get("max") or math.inf)
        elif stage.name == "copy":
            sequences[arguments["outkey"]] = sequences.get(arguments["inkey"], _Sequence())
            continue
        elif stage.name in ("encode", "tok"):
            sequences[stage.latest_key] = _framed(stage, arguments)
            continue
        elif stage.name in ("mask_tokens", "keep", "drop"):
            continue
        else:
            # Nothing is known of what any other op leaves.
            for key in stage.step.traits.keys or list(sequences):
                sequences.pop(key, None)
            continue
        sequences[stage.target] = sequence


def in_output(fields: Sequence[Field]) -> Iterator[str]:
    """Warns of features that a TPU, or a function under `jit_compile`, cannot take."""
    strings = [field.name for field in fields if field.dtype == "string"]
    if strings:
        yield (
            f"a TPU takes no strings, and the output has {', '.join(map(repr, strings))}. "
            "End the string with keep(...) or drop(...)."
        )
    for field in fields:
        if None in field.shape and field.dtype != "string":
            yield (
                f"{field.name!r} has a dynamic shape, so a TPU would refuse it or compile again "
                "for each length. Give it a length with pad(N) or pack(N)."
            )


def _arguments(stage: Stage) -> dict[str, Any]:
    factory: Any = bind(stage.step.call, OP_PREFIX)
    bound = inspect.signature(factory.func).bind(*factory.args, **factory.keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _adding(stage: Stage, arguments: dict[str, Any], sequence: _Sequence) -> Iterator[str]:
    at_start = arguments.get("begin", stage.name in _START_TOKENS)
    token = {**_END_TOKENS, **_START_TOKENS}.get(stage.name, "the token")
    if at_start:
        sequence.first = f"{token} that {stage.text} added"
    else:
        sequence.last = f"{token} that {stage.text} added"
    sequence.longest += 1
    sequence.added += 1
    if padder := sequence.padded_by.get("left" if at_start else "right"):
        yield f"{stage.text} puts its token beyond the padding of {padder}. Put it before that op."


def _cutting(stage: Stage, arguments: dict[str, Any], sequence: _Sequence) -> Iterator[str]:
    length, side = arguments["length"], arguments.get("side", "right")
    if stage.name != "truncate":
        sequence.padded_by = {**sequence.padded_by, side: stage.text}
    if not length:
        return
    if sequence.longest > length and arguments.get("truncate", True):
        room = max(length - sequence.added, 0)
        fix = f"Put truncate({room}) before the tokens are added" if sequence.added else None
        if stage.name == "truncate" and side == "left":
            lost, sequence.first = sequence.first, None
        elif arguments.get("sticky_end"):
            lost = None
        else:
            lost, sequence.last = sequence.last, None
        if lost is not None:
            fix = fix or f"Have that op stop at {length} tokens"
            other = "" if stage.name == "truncate" else ", or pass sticky_end=True"
            yield f"{stage.text} cuts off {lost} when a sequence is too long. {fix}{other}."
    sequence.longest = min(sequence.longest, length) if stage.name == "truncate" else length


def _framed(stage: Stage, arguments: dict[str, Any]) -> _Sequence:
    """The result of an op that tokenizes and adds special tokens at once."""
    if stage.name == "tok":
        ends, longest = arguments["eos"] != "no", arguments["length"]
    else:
        known = stage.token_keys[stage.latest_key]
        layout = known.tokenizer.description.layout.single if known.tokenizer else ()
        ends = bool(layout) and layout[-1].content in tokens.role_ids(known).values()
        ends = ends and stage.step.call.kwargs.get("add_special_tokens", True)
        longest = arguments["max_length"] if arguments["truncation"] else None
    return _Sequence(longest or math.inf, last=f"the last token of {stage.name}" if ends else None)
