"""`encode` for Python callers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Tensor
from tfpp.op.building import Builder, building
from tfpp.ops.encoding import encode as encode_op
from tfpp.ops.encoding.encoder import check_absent_second
from tfpp.tokenizers.python_values import refuse_surrogates, to_lists
from tfpp.tokenizers.sources.tokenizer_source import Model
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


def encode(
    model: Model | Tokenizer,
    text: Any,
    text_pair: Any = None,
    *,
    engine: str = "auto",
    **options: Any,
) -> dict[str, np.ndarray]:
    """Runs the `encode` op at once, and returns the model's inputs as NumPy arrays.

    `text` and `text_pair` are strings or lists of them, as in a transformers tokenizer's call, and
    `text` may be a list of pairs. A tuple is read as a list, so ("a", "b") is two texts. `text` may
    also be a dict, in which `first` and `second` name the texts: "text" and, if present,
    "text_pair". The options are the op's, with the same defaults.

    Each call reads the model's files; for many calls, pass the result of `get_tokenizer`.
    """
    if isinstance(text, Mapping):
        if text_pair is not None:
            raise ConfigError("text_pair does not go with a dict; name its key with second=.")
        given = text
    else:
        if text_pair is None and _holds_pairs(text, options.get("is_split_into_words", False)):
            text, text_pair = zip(*text)
        # For transformers, one string with an empty partner is no pair.
        is_single = text_pair is None or (isinstance(text, str) and text_pair == "")
        given = {"text": text} if is_single else {"text": text, "text_pair": text_pair}
    may_pair = "text_pair" in given or options.get("second_optional")
    options = {"first": "text", "second": "text_pair" if may_pair else None, **options}
    with building(Builder(engine=engine)):
        # Only Python callers have a path object or a Tokenizer, so the op's signature omits them.
        op = encode_op.encode(cast(str, model), **options)
    first, second = options["first"], options["second"]
    is_absent = second is None or (options.get("second_optional") and given.get(second) is None)
    if is_absent and second is not None and second not in given:
        check_absent_second(second, given.keys() - {first})
    texts = {key: _as_text(given, key) for key in ([first] if is_absent else [first, second])}
    return {key: value.numpy() for key, value in op(texts).items() if key not in texts}


def _holds_pairs(text: Any, is_split_into_words: bool) -> bool:
    def is_list(value: Any) -> bool:
        return isinstance(value, (list, tuple))

    def is_pair(item: Any) -> bool:
        return is_list(item) and len(item) == 2 and is_list(item[0]) == is_split_into_words

    return is_list(text) and len(text) > 0 and all(map(is_pair, text))


def _as_text(given: Mapping[str, Any], key: str) -> Tensor:
    if key not in given:
        raise missing_key(key, given)
    value = given[key]
    if tf.is_tensor(value):
        return value
    try:
        try:
            return tf.convert_to_tensor(value, tf.string)
        except ValueError:
            return tf.ragged.constant(value, tf.string)
    except (TypeError, ValueError) as error:
        refuse_surrogates(to_lists(value))
        raise ConfigError(
            f"{key!r} must be a string or a list of strings, not {value!r:.80}."
        ) from error
