"""Ops that change, format, join, measure and hash texts."""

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

# big_vision's SipHash key. The ids in its stored predictions depend on it.
_HASH_KEY = [3714561454027272724, 8800639020734831960]


@register("lower")
def lower(
    *, unicode: bool = False, key: str | None = None, inkey: str = "text", outkey: str = "text"
) -> Map:
    """Converts text to lower case.

    Example:

        lower
        in:  {"text": "ÉCOLE"}
        out: {"text": "École"}

    Args:
        unicode: Converts the letters of every script, so that the example gives "école". By
            default only A to Z change, as in big_vision.
    """
    check_flags(unicode=unicode)
    source, target = key or inkey, key or outkey
    facts = token_keys(inkey=source, outkey=target).written()[target]
    return on_feature(
        lambda text: lower_case(text, unicode), source, target, facts, read_text, batchable=True
    )


@register("count_bytes")
def count_bytes(*, inkey: str = "text", outkey: str = "bytes") -> Map:
    """Counts the UTF-8 bytes of a text, for reporting a loss in bits per byte.

    Example:

        count_bytes
        in:  {"text": "né"}
        out: {"bytes": 3}
    """
    return on_feature(tf.strings.length, inkey, outkey, reader=read_text, batchable=True)


@register("strong_hash")
def strong_hash(*, key: str | None = None, inkey: str = "tfds_id", outkey: str = "tfds_id") -> Map:
    """Hashes a text to a non-negative int64, to give an example a numeric id.

    The number is the same as big_vision's op gives.

    Example:

        strong_hash(key="name")
        in:  {"name": "cat"}
        out: {"name": 5682576489280705107}
    """

    def hash_texts(texts: Tensor) -> Tensor:
        return tf.strings.to_hash_bucket_strong(texts, tf.int64.max, _HASH_KEY)

    source, target = key or inkey, key or outkey
    return on_feature(
        lambda texts: map_values(hash_texts, texts),
        source,
        target,
        reader=read_text,
        batchable=True,
    )


def lower_case(text: Tensor, unicode: bool) -> Tensor:
    """Converts A to Z to lower case, or with `unicode` the letters of every script."""
    return map_values(_lower_unicode if unicode else tf.strings.lower, text)


def _lower_unicode(text: tf.Tensor) -> tf.Tensor:
    # TensorFlow's Unicode folding drops everything after a NUL.
    parts = tf.strings.split(tf.reshape(text, [-1]), "\0")
    lowered = _join(tf.strings.lower(parts, encoding="utf-8"), "\0", [1])
    return tf.ensure_shape(tf.reshape(lowered, tf.shape(text)), text.shape)


@register("strfmt")
def strfmt(template: str, outkey: str = "text") -> Map:
    """Fills a template with the values of features, for example to build a prompt.

    Numbers and lists of numbers are printed. If a feature is a list of texts, the result is a list
    too, with one filled template for each of them.

    Example:

        strfmt("{n} of the {animals}")
        in:  {"n": 3, "animals": "cats"}
        out: {"text": "3 of the cats"}

    Args:
        template: A text with names of features in braces. Write `{{` or `}}` for a brace itself.
    """
    literals, names = _parse_template(template)

    def fill(*values: tf.Tensor) -> tf.Tensor:
        parts = [literals[0]]
        for value, literal in zip(values, literals[1:]):
            parts += [_to_text(value), literal]
        return tf.strings.join(parts)

    def op(data: Features) -> Features:
        values = [read(data, name) for name in names]
        if not values:
            text = for_every_example(tf.constant(literals[0]))
        elif all(map(_is_text_or_integer, values, names)):
            text = fill(*values)
        else:
            text = each_example(fill, *values)
        return {outkey: text}

    return Map(op, reads=[*names], writes=[outkey], batchable=True)


def _parse_template(template: str) -> tuple[list[str], list[str]]:
    """Returns the literal texts of a template, and the feature names that stand between them."""
    if not isinstance(template, str):
        raise ConfigError(f"the template must be a string, not {template!r}.")
    literals, names = [""], []
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ConfigError(f"{error}. For a brace as text, double it.") from None
    for literal, name, format_spec, conversion in parts:
        literals[-1] += literal
        if name == "" or format_spec or conversion:
            raise ConfigError(
                f"each pair of braces in {template!r} must hold a feature's name alone, as in "
                "'{question}'. For a brace as text, double it."
            )
        if name is not None:
            names.append(name)
            literals.append("")
    return literals, names


def _is_text_or_integer(value: Tensor, key: str) -> bool:
    """Whether each example has one text or integer, so that a batch can be printed at once."""
    return example_rank(value, key) == 0 and (value.dtype == tf.string or value.dtype.is_integer)


def _to_text(value: tf.Tensor) -> tf.Tensor:
    if value.dtype == tf.string:
        return value
    if _is_text_or_integer(value, ""):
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
    """Joins a list of texts into one text.

    Example:

        strjoin(", ", key="choices")
        in:  {"choices": ["tea", "milk"]}
        out: {"choices": "tea, milk"}

    Args:
        glue: What to put between two texts.
        axis: The axis to join along. By default all of an example's texts are joined.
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
    # TensorFlow's ragged join omits the separator after leading empty strings. So the glue is put
    # before every text, and the first one is removed afterwards.
    joined = map_values(lambda values: tf.strings.join([glue, values]), text)
    for axis in reversed(axes):
        joined = tf.strings.reduce_join(joined, axis)

    def remove_first_glue(values: tf.Tensor) -> tf.Tensor:
        lengths = tf.strings.length(values)
        return tf.strings.substr(values, tf.minimum(lengths, len(glue.encode())), lengths)

    return map_values(remove_first_glue, joined)
