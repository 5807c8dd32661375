"""Ops from text to text."""

from __future__ import annotations

import string

import tensorflow as tf

from tfpp.graph.tensors import is_ragged, map_values
from tfpp.op import (
    Features,
    Map,
    Tensor,
    check_flags,
    each_example,
    example_rank,
    for_every_example,
    is_batched,
    on_feature,
    read,
    read_text,
    register,
    token_keys,
)
from tfpp.op.reading import batch_axis
from tfpp_registry import ConfigError


@register("lower")
def lower(
    *, unicode: bool = False, key: str | None = None, inkey: str = "text", outkey: str = "text"
) -> Map:
    """Lower-cases A to Z only, as big_vision does, or with `unicode` every script.

    "ÉCOLE" gives "École", and with `unicode=True` "école".
    """
    check_flags(unicode=unicode)
    source, target = key or inkey, key or outkey
    facts = token_keys(inkey=source, outkey=target).written()[target]
    return on_feature(
        lambda text: lower_case(text, unicode), source, target, facts, read_text, batchable=True
    )


@register("count_bytes")
def count_bytes(*, inkey: str = "text", outkey: str = "bytes") -> Map:
    """Writes the length of a text in bytes of UTF-8, as bits per byte needs. "né" gives 3."""
    return on_feature(tf.strings.length, inkey, outkey, reader=read_text, batchable=True)


def lower_case(text: Tensor, unicode: bool) -> Tensor:
    return map_values(_lower_unicode if unicode else tf.strings.lower, text)


def _lower_unicode(text: tf.Tensor) -> tf.Tensor:
    # TensorFlow's Unicode folding drops everything after a NUL.
    parts = tf.strings.split(tf.reshape(text, [-1]), "\0")
    lowered = _join(tf.strings.lower(parts, encoding="utf-8"), "\0", [1])
    return tf.ensure_shape(tf.reshape(lowered, tf.shape(text)), text.shape)


@register("strfmt")
def strfmt(template: str, outkey: str = "text") -> Map:
    """Fills a template with features. Numbers and vectors are printed, and "{{" is a brace.

    `strfmt("{n} of {what}")` with n = 3 and what = "cats" gives "3 of cats". A feature that is a
    list of texts gives a list of results.
    """
    literals, fields = _parse_template(template)

    def fill(*values: tf.Tensor) -> tf.Tensor:
        parts = [literals[0]]
        for value, literal in zip(values, literals[1:]):
            parts += [_as_text(value), literal]
        return tf.strings.join(parts)

    def op(data: Features) -> Features:
        values = [read(data, field) for field in fields]
        if not values:
            text = for_every_example(tf.constant(literals[0]))
        elif all(map(_prints_elementwise, values, fields)):
            text = fill(*values)
        else:
            text = each_example(fill, *values)
        return {outkey: text}

    return Map(op, reads=[*fields], writes=[outkey], batchable=True)


def _parse_template(template: str) -> tuple[list[str], list[str]]:
    """Returns the texts around the fields, and the fields."""
    if not isinstance(template, str):
        raise ConfigError(f"the template must be a string, not {template!r}.")
    literals, fields = [""], []
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ConfigError(f"{error}. For a brace as text, double it.") from None
    for literal, field, format_spec, conversion in parts:
        literals[-1] += literal
        if field == "" or format_spec or conversion:
            raise ConfigError(
                f"each field of {template!r} must be a feature's name alone, as in '{{question}}'. "
                "For a brace as text, double it."
            )
        if field is not None:
            fields.append(field)
            literals.append("")
    return literals, fields


def _prints_elementwise(value: Tensor, key: str) -> bool:
    return example_rank(value, key) == 0 and (value.dtype == tf.string or value.dtype.is_integer)


def _as_text(value: tf.Tensor) -> tf.Tensor:
    if value.dtype == tf.string:
        return value
    if _prints_elementwise(value, ""):
        return tf.strings.as_string(value)
    return tf.strings.format("{}", value, summarize=-1)


@register("strjoin")
def strjoin(
    glue: str,
    axis: int | None = None,
    *,
    key: str | None = None,
    inkey: str = "image",
    outkey: str = "image",
) -> Map:
    """Joins all of an example's texts, or those along `axis`.

    `strjoin(", ", key="choices")` turns ["a", "b"] into "a, b".
    """
    if not isinstance(glue, str):
        raise ConfigError(f"glue must be a string, not {glue!r}.")
    source, target = key or inkey, key or outkey

    def op(data: Features) -> Features:
        text = read_text(data, source)
        if axis is None:
            axes = list(range(is_batched(), text.shape.rank))
        else:
            axes = [batch_axis(axis, text, source)]
        return {target: _join(text, glue, axes) if axes else text}

    return Map(op, reads=[source], writes=[target], batchable=True)


def _join(text: Tensor, glue: str, axes: list[int]) -> Tensor:
    if not is_ragged(text):
        return tf.strings.reduce_join(text, axes[::-1], separator=glue)
    # A ragged join leaves out the glue after leading empty strings, so each text brings its own.
    joined = map_values(lambda values: tf.strings.join([glue, values]), text)
    for axis in reversed(axes):
        joined = tf.strings.reduce_join(joined, axis)

    def without_first_glue(values: tf.Tensor) -> tf.Tensor:
        lengths = tf.strings.length(values)
        return tf.strings.substr(values, tf.minimum(lengths, len(glue.encode())), lengths)

    return map_values(without_first_glue, joined)
