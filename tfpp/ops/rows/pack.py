"""The op that packs several examples into each row: its arguments and what it declares."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tfpp.op import (
    Describes,
    Divides,
    Effect,
    Facts,
    Filler,
    Pads,
    Stage,
    all_facts,
    check_flags,
    check_int,
    check_keys,
    default_key,
    facts_of,
    register,
)
from tfpp.op.facts import OTHERS
from tfpp.op.kinds import Cutting
from tfpp.ops.rows.packed_images import PackedImages
from tfpp.ops.rows.packer import KeyGroup, Packer
from tfpp_registry import ConfigError

_SPLIT_CHUNK_TOKENS = 2**17
_LEAST_BUFFER_ROWS = 64
_MAX_BUFFER_TOKENS = 2**28


@register("pack")
def pack(
    length: int | Mapping[str, int],
    *,
    split: bool = False,
    keys: Sequence[str] | None = None,
    pad_value: float | str | Mapping[str, float | str] | None = None,
    buffer_rows: int | None = None,
    max_segments: int | None = None,
    per_segment: Sequence[str] = (),
    max_images: int | None = None,
    max_patches: int | None = None,
    key: str | None = None,
) -> Stage:
    """Packs several examples into each row, so that little of a batch is padding.

    It also writes `segment_ids`, which number a row's examples from 1 and are 0 on padding, and
    `positions`, which start from 0 in each example. The model must keep its attention within a
    segment. No token is lost or repeated, and the rows do not depend on the batch size.

    Every other sequence of numbers, such as a loss mask, is packed along with the tokens and must
    be as long as they are. All other features are dropped. Do not pad before packing. After
    `chat(images=...)`, each row also lists the image files of its chats, in order.

    It changes the number of examples, so it runs under `tfpp.iterate`, `tfpp.load` and
    `tfpp.apply`, but not in the function that `tfpp.get_preprocess_fn` returns.

    Example:

        pack(6)
        in:  {"labels": [5, 6, 7]}
        in:  {"labels": [8, 9]}
        out: {"labels": [5, 6, 7, 8, 9, 0],
              "segment_ids": [1, 1, 1, 2, 2, 0],
              "positions": [0, 1, 2, 0, 1, 0]}

    Args:
        length: The length of a row. A dict such as `{"inputs": 512, "targets": 128}` gives each
            key its own length, and its own `inputs_segment_ids`, `inputs_positions` and so on.
        split: Joins the examples in order and cuts them wherever a row ends, as is usual in
            pretraining. Only the last row then has padding. By default each example stays whole,
            and one that is longer than a row is an error.
        keys: The features to pack, instead of every sequence of numbers.
        pad_value: What to pad the tokens with, or a dict with a value for any key. By default a
            feature gets the filler that `align` gave it, or the model's pad token, or 0.
        buffer_rows: How many rows' worth of whole examples are placed together, longest first and
            each in the first row with room. The default is from 64 to 2,048, by the length.
        max_segments: The most examples in a row.
        per_segment: Features with one value for each example, such as an id or a weight. Each
            becomes a list with an entry for each segment, padded to `max_segments` if that is
            given. An example with no tokens gets no segment.
        max_images, max_patches: For chats with images, the most images in a row, and the most
            entries of `pixel_values` that they may take.
    """
    check_flags(split=split)
    groups = _parse_groups(length, split, keys, key)
    longest = max(group.length for group in groups)
    chunk_tokens = _chunk_rows(longest, split, buffer_rows) * longest
    if not isinstance(pad_value, Mapping):
        pad_value = {} if pad_value is None else {group.named[0]: pad_value for group in groups}
    if max_segments is not None:
        check_int("max_segments", max_segments, minimum=1)
        if split:
            raise ConfigError(
                "split=True fills every row, so it cannot obey max_segments. Drop one."
            )
    per_segment = tuple(check_keys(per_segment)) if per_segment else ()
    named = [name for group in groups for name in group.named]
    numbering = [name for group in groups for name in group.numbering_keys]
    for name in named:
        if facts_of(name).segments:
            raise ConfigError(
                f"{name!r} is padded already, and the padding would be packed as tokens. Use "
                "truncate in place of pad, or give encode padding=False."
            )
    has_one_length = not isinstance(length, Mapping)
    images = PackedImages.for_keys(named, has_one_length, split, max_images, max_patches)
    marks, files = images.keys if images else (None, None)
    groups = [_add_aligned(group, excluded=[*named, *numbering, marks]) for group in groups]
    grouped = [name for group in groups for name in group.keys]
    padded = [name for name in (*grouped, *all_facts()) if name not in per_segment]
    packer = Packer(
        groups,
        packs_all=keys is None and has_one_length,
        split=split,
        chunk_tokens=chunk_tokens,
        fillers={name: _make_filler(name, pad_value.get(name)) for name in (*padded, *pad_value)},
        pad_value_keys=tuple(pad_value),
        max_segments=max_segments,
        per_segment=per_segment,
        images=images,
    )
    effects: list[Effect] = []
    for group in groups:
        first = group.named[0]
        effects += [
            Divides(first, group.length),
            Pads(first, group.length),
            Describes(first, group.numbering_keys),
        ]
    return Stage(
        packer.join,
        reads=[*named, *per_segment, *pad_value],
        hidden_reads=[marks] if marks else [],
        writes=[*named, *numbering, *per_segment],
        carries={files: files} if files else {},
        facts=_facts_after(packer),
        effects=effects,
        keeps=None if packer.packs_all else grouped,
        transform=packer.pack_dataset,
        finish=packer.pack_stream,
        least_tokens=0 if split else (buffer_rows or _LEAST_BUFFER_ROWS) * longest,
        members=None if split else packer.row_members,
        cutting=Cutting(longest, packer.sequences_to_cut, packer.finish_cut_rows)
        if split
        else None,
        only_sequences=True,
    )


def _parse_groups(
    length: Any, split: bool, keys: Sequence[str] | None, key: str | None
) -> list[KeyGroup]:
    if not isinstance(length, Mapping):
        check_int("length", length, minimum=1)
        if keys is None:
            return [KeyGroup((key or default_key(),), length)]
        if not isinstance(keys, (list, tuple)) or not keys or key:
            raise ConfigError(f"give either key= or a list of names as keys=, not {keys!r}.")
        return [KeyGroup(tuple(keys), length)]
    if not length or keys or key:
        raise ConfigError("a dict of lengths names the keys itself, as in {'inputs': 512}.")
    if split and len(length) > 1:
        raise ConfigError(
            "split=True would cut each key at another place. Give one length for aligned keys."
        )
    for name, size in length.items():
        check_int(f"the length of {name!r}", size, minimum=1)
    return [KeyGroup((name,), size, f"{name}_") for name, size in length.items()]


def _chunk_rows(length: int, split: bool, buffer_rows: int | None) -> int:
    """Returns how many rows' worth of tokens `apply` packs at once."""
    if buffer_rows is None:
        # A larger buffer shares the cost of each distinct length among more examples.
        buffer_rows = max(_LEAST_BUFFER_ROWS, min(2048, 2**22 // length))
    check_int("buffer_rows", buffer_rows, minimum=1)
    rows = max(1, _SPLIT_CHUNK_TOKENS // length) if split else buffer_rows
    if rows * length > _MAX_BUFFER_TOKENS:
        raise ConfigError(
            f"{rows:,} rows of {length:,} tokens are more than the limit of "
            f"{_MAX_BUFFER_TOKENS:,} tokens in the buffer; lower the length or buffer_rows."
        )
    return rows


def _add_aligned(group: KeyGroup, excluded: Sequence[str | None]) -> KeyGroup:
    aligned = [name for key in group.named for name in facts_of(key).aligned]
    return dataclasses.replace(
        group, aligned=tuple(name for name in aligned if name not in excluded)
    )


def _make_filler(key: str, value: float | str | None) -> Filler:
    facts = facts_of(key)
    choices = (value, facts.filler, facts.roles.get("pad"), 0)
    return Filler(next(choice for choice in choices if choice is not None), key, facts)


def _facts_after(packer: Packer) -> dict[str, Facts]:
    def packed_facts(key: str, group: KeyGroup) -> Facts:
        known = facts_of(key)
        if known.segments is not None:
            # Its earlier padding now lies inside the segments, and must still count as special.
            known = known.with_id("packed padding", known.roles.get("pad"))
        known = known.with_id("pad", packer.fillers[key].token_id if key in packer.fillers else 0)
        segments = group.numbering_keys[0]
        return known.replace(segments=segments, is_packed=True, may_be_padded=True, history=())

    facts = {}
    if packer.packs_all:
        facts = {key: packed_facts(key, packer.groups[0]) for key in [*all_facts(), OTHERS]}
    for group in packer.groups:
        facts.update({key: packed_facts(key, group) for key in group.keys})
    numbering = [key for group in packer.groups for key in group.numbering_keys]
    facts.update(dict.fromkeys([*numbering, *packer.per_segment], Facts()))
    if packer.images:
        facts[packer.images.images.files] = packer.images.facts(packer.groups[0].length)
    return facts
