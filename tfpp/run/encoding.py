"""`tfpp.encode`, which runs the `encode` op on Python strings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Tensor
from tfpp.op.building import Builder, use_builder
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
    """Makes a model's inputs from text, as calling a transformers tokenizer does.

    It runs the op `encode` at once, without a dataset.

    Args:
        model: The model, as for `get_tokenizer`. Each call reads its files, so for many calls pass
            the `Tokenizer` that `get_tokenizer` returns.
        text: A string, a list of strings, or a list of pairs. A tuple is read as a list, so
            ("a", "b") is two texts. It may also be a dict, in which the options `first` and
            `second` name the texts. Their defaults are "text" and, if present, "text_pair".
        text_pair: The second string of the pair, or a list of them.
        engine: "auto", "native" or "portable", as for `get_tokenizer`.
        **options: The options of the op `encode`, such as `max_length`, with the same defaults.

    Returns:
        A NumPy array for each of the model's inputs, such as "input_ids" and "attention_mask".

    >>> inputs = tfpp.encode("hf://google-bert/bert-base-uncased", "A cat", "Dogs", max_length=8)
    >>> inputs["input_ids"].tolist()
    [101, 1037, 4937, 102, 6077, 102, 0, 0]
    >>> inputs["token_type_ids"].tolist()
    [0, 0, 0, 0, 1, 1, 0, 0]
    """
    if isinstance(text, Mapping):
        if text_pair is not None:
            raise ConfigError("text_pair does not go with a dict; name its key with second=.")
        given = text
    else:
        if text_pair is None and _holds_pairs(text, options.get("is_split_into_words", False)):
            text, text_pair = zip(*text)
        # transformers treats a single string whose `text_pair` is empty as one text.
        is_single = text_pair is None or (isinstance(text, str) and text_pair == "")
        given = {"text": text} if is_single else {"text": text, "text_pair": text_pair}
    may_pair = "text_pair" in given or options.get("second_optional")
    options = {"first": "text", "second": "text_pair" if may_pair else None, **options}
    with use_builder(Builder(engine=engine)):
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
