"""Packs several examples into each row."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.batches import map_batches
from tfpp.graph.tensors import is_ragged
from tfpp.op import (
    Describes,
    Divides,
    Effect,
    Facts,
    Features,
    Filler,
    Pads,
    Stage,
    all_facts,
    check_flags,
    check_int,
    check_keys,
    default_key,
    facts_of,
    is_needed,
    read,
    read_sequences,
    register,
)
from tfpp.op.facts import OTHERS
from tfpp.op.kinds import Cutting
from tfpp.ops.examples.packed_images import PackedImages
from tfpp.ops.examples.packed_rows import (
    Group,
    Packing,
    Tokens,
    cut_rows,
    finish_cut_rows,
    fit_rows,
    fitted_members,
    join,
    nothing,
    whole_examples,
)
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
    """Packs examples into rows of `length`, and adds `segment_ids` and `positions`. Needs `apply`.

    `pack(6)` turns [5, 6, 7] and [8, 9] into the row [5, 6, 7, 8, 9, 0], with the segment ids
    [1, 1, 1, 2, 2, 0] and the positions [0, 1, 2, 0, 1, 0]. Whole examples are placed by first fit,
    longest first, within a buffer of `buffer_rows` rows' worth of tokens. With `split` they are
    joined in order and cut, and only the last row has padding; without it, an example longer than
    a row is an error. No token is lost or repeated, and the rows do not depend on `batch_size`.

    Every other numeric sequence, such as a loss mask, is packed along with the tokens and must be
    as long as they are; `keys` names the features to pack instead. The rest are dropped.
    `pack({'inputs': 512, 'targets': 128})` gives each key its own length, and adds
    `inputs_segment_ids`, `inputs_positions` and so on.

    Rows are filled with the key's filler, the model's pad id, or else 0. `pad_value` overrides that
    for the tokens, or as a dict for any key.

    `max_segments` limits the examples in a row. `per_segment` names features with one value for
    each example, such as an id or a weight; each becomes a list with an entry for each segment,
    which `max_segments` pads to that length. An example with no tokens gets no segment.

    After `chat(images=...)`, each row lists the image files of its chats, in order. `max_images`
    limits those, and `max_patches` the entries of `pixel_values` that they will take.
    """
    check_flags(split=split)
    groups = _groups(length, split, keys, key)
    longest = max(group.length for group in groups)
    least_rows = buffer_rows or _LEAST_BUFFER_ROWS
    if buffer_rows is None:
        # A larger buffer shares the cost of each distinct length among more examples.
        buffer_rows = max(_LEAST_BUFFER_ROWS, min(2048, 2**22 // longest))
    check_int("buffer_rows", buffer_rows, minimum=1)
    chunk_rows = max(1, _SPLIT_CHUNK_TOKENS // longest) if split else buffer_rows
    if chunk_rows * longest > _MAX_BUFFER_TOKENS:
        raise ConfigError(
            f"{chunk_rows:,} rows of {longest:,} tokens are more than the limit of "
            f"{_MAX_BUFFER_TOKENS:,} tokens in the buffer; lower the length or buffer_rows."
        )
    if not isinstance(pad_value, Mapping):
        pad_value = {} if pad_value is None else {group.keys[0]: pad_value for group in groups}
    if max_segments is not None:
        check_int("max_segments", max_segments, minimum=1)
        if split:
            raise ConfigError(
                "split=True fills every row, so it cannot obey max_segments. Drop one."
            )
    per_segment = tuple(check_keys(per_segment)) if per_segment else ()
    takes_all = keys is None and not isinstance(length, Mapping)
    named = [name for group in groups for name in group.keys]
    numbering = [group.prefix + name for group in groups for name in ("segment_ids", "positions")]
    for name in (name for name in named if facts_of(name).segments):
        raise ConfigError(
            f"{name!r} is padded already, and the padding would be packed as tokens. Use truncate "
            "in place of pad, or give encode padding=False."
        )
    limits = {"max_images": max_images, "max_patches": max_patches}
    images = PackedImages.of(named, not isinstance(length, Mapping), split, **limits)
    marks, files = images.keys if images else (None, None)
    groups = [_with_aligned(group, [*named, *numbering, marks]) for group in groups]
    grouped = [name for group in groups for name in group.keys]
    padded = {*all_facts(), *grouped}.difference(per_segment).union(pad_value)
    fillers = {name: _filler(name, pad_value.get(name)) for name in padded}
    packing = Packing(groups, split, fillers, max_segments, per_segment, images)

    def sequences_of(batch: Features) -> Features:
        along = [name for name in batch if takes_all and _is_numbers(batch[name])]
        along = [name for name in along if name not in (*numbering, *per_segment)]
        present = dict.fromkeys([*named, *filter(batch.__contains__, grouped), *along])
        for name in {*pad_value}.difference(present, per_segment):
            raise ConfigError(f"pad_value names {name!r}, which is not among the packed keys.")
        for name in (name for name in per_segment if is_ragged(read(batch, name))):
            raise ConfigError(f"per_segment takes features of a fixed shape, unlike {name!r}.")
        sequences = {name: read_sequences(batch, name) for name in present}
        for name in (name for name in present if name not in named and not is_needed(name)):
            # It may have been emptied, and stays only because stored checkpoints have it.
            owner = next((group for group in groups if name in group.keys), groups[0])
            sequences[name] = _zeros(sequences[owner.keys[0]], sequences[name])
        return {**sequences, **(images.sequences(batch) if images else {})}

    def prepare(batch: Features) -> Tokens:
        return join(packing, sequences_of(batch), batch)

    def joined_sequences(batch: Features) -> Features:
        tokens = read_sequences(batch, named[0])
        return {name: tokens.with_values(values) for name, values in prepare(batch).values.items()}

    def transform(stream: tf.data.Dataset) -> tf.data.Dataset:
        chunks = stream.rebatch(chunk_rows * longest)
        if split:
            return map_batches(chunks, functools.partial(cut_rows, packing))
        step = tf.autograph.experimental.do_not_convert(whole_examples)
        buffers = chunks.scan(nothing(chunks.element_spec), step)
        return map_batches(buffers, functools.partial(fit_rows, packing))

    def finish(tokens: Tokens) -> Features:
        if split:
            return cut_rows(packing, tokens)
        return fit_rows(packing, *whole_examples(nothing(tokens), tokens)[1])

    finish_cut = functools.partial(finish_cut_rows, packing)

    def packed(name: str, group: Group) -> Facts:
        known = facts_of(name)
        if known.segments is not None:  # earlier padding is now inside the segments
            known = known.with_id("packed padding", known.roles.get("pad"))
        known = known.with_id("pad", fillers[name].token_id if name in fillers else 0)
        segments = f"{group.prefix}segment_ids"
        return known.replace(segments=segments, is_packed=True, may_be_padded=True, history=())

    facts = {name: packed(name, groups[0]) for name in [*all_facts(), OTHERS] if takes_all}
    facts.update({name: packed(name, group) for group in groups for name in group.keys})
    facts.update(dict.fromkeys([*numbering, *per_segment], Facts()))
    if images:
        facts[images.images.files] = images.facts(longest)
    effects: list[Effect] = []
    for group in groups:
        first, beside = group.keys[0], (f"{group.prefix}segment_ids", f"{group.prefix}positions")
        effects += [
            Divides(first, group.length),
            Pads(first, group.length),
            Describes(first, beside),
        ]
    return Stage(
        prepare,
        reads=[*named, *per_segment, *pad_value],
        hidden_reads=[marks] if marks else [],
        writes=[*named, *numbering, *per_segment],
        carries={files: files} if files else {},
        facts=facts,
        effects=effects,
        keeps=None if takes_all else grouped,
        transform=transform,
        finish=finish,
        least_tokens=0 if split else least_rows * longest,
        members=None if split else lambda batch: fitted_members(packing, sequences_of(batch)),
        cutting=Cutting(longest, joined_sequences, finish_cut) if split else None,
        only_sequences=True,
    )


def _groups(length: Any, split: bool, keys: Sequence[str] | None, key: str | None) -> list[Group]:
    if not isinstance(length, Mapping):
        check_int("length", length, minimum=1)
        if keys is None:
            return [Group((key or default_key(),), length)]
        if not isinstance(keys, (list, tuple)) or not keys or key:
            raise ConfigError(f"give either key= or a list of names as keys=, not {keys!r}.")
        return [Group(tuple(keys), length)]
    if not length or keys or key:
        raise ConfigError("a dict of lengths names the keys itself, as in {'inputs': 512}.")
    if split and len(length) > 1:
        raise ConfigError(
            "split=True would cut each key at another place. Give one length for aligned keys."
        )
    for name, size in length.items():
        check_int(f"the length of {name!r}", size, minimum=1)
    return [Group((name,), size, f"{name}_") for name, size in length.items()]


def _with_aligned(group: Group, named: Sequence[str | None]) -> Group:
    aligned = [name for key in group.keys for name in facts_of(key).aligned if name not in named]
    return dataclasses.replace(group, keys=(*group.keys, *aligned))


def _filler(key: str, value: float | str | None) -> Filler:
    facts = facts_of(key)
    choices = (value, facts.filler, facts.roles.get("pad"), 0)
    return Filler(next(choice for choice in choices if choice is not None), key, facts)


def _is_numbers(feature: Any) -> bool:
    """Whether a feature of a batch holds a sequence of numbers for each example."""
    is_tensor = isinstance(feature, (tf.Tensor, tf.RaggedTensor))
    return is_tensor and feature.dtype != tf.string and (feature.shape.rank or 0) > 1


def _zeros(tokens: tf.RaggedTensor, like: tf.RaggedTensor) -> tf.RaggedTensor:
    return tokens.with_values(tf.zeros([tf.shape(tokens.values)[0], *like.shape[2:]], like.dtype))
