"""Resolves the arguments that token ops share: their keys, their model, and a token to insert."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tfpp.graph.tensors import Tensor
from tfpp.op.building import default_key, facts_of
from tfpp.op.facts import Facts
from tfpp.op.models import load_tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.refusals import tolerating


@dataclasses.dataclass(frozen=True)
class TokenKeys:
    """The features that a token op works on. `token_keys` makes one.

    Attributes:
        source: The key that the op reads.
        target: The key that it writes.
        facts: The facts of `source`, to pass on to later ops.
        own: The same facts, but with the tokenizer that the op's `model` argument names, if it has
            one. The op should look up its special ids here.
    """

    source: str
    target: str
    facts: Facts
    own: Facts

    def written(self, facts: Facts | None = None) -> dict[str, Facts]:
        """Returns the `facts=` to declare for an op that leaves each token in its position.

        Args:
            facts: The facts of `target`, if they differ from those of `source`.
        """
        facts = facts or self.facts
        return {self.target: facts if self.source == self.target else facts.replace(aligned=())}


def token_keys(
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
    model: str | None = None,
    **model_options: Any,
) -> TokenKeys:
    """Resolves the usual arguments of a token op, as tfpp's own ops do. Call it in a factory.

    Args:
        key: The feature to read and to write. It overrides `inkey` and `outkey`.
        inkey: The feature to read. The default is the one that the latest tokenizer op wrote.
        outkey: The feature to write. The default is the one that is read.
        model: A tokenizer to take special ids from, in place of the one that made the tokens.
        **model_options: Options for loading `model`, as for `tfpp.get_tokenizer`.

    Returns:
        The two keys, and the facts of the one that is read.

    >>> keys = tfpp.op.token_keys(outkey="inputs")
    >>> keys.source, keys.target
    ('labels', 'inputs')
    """
    source = key or inkey or default_key()
    facts = own = facts_of(source)
    if model is not None:
        # These ops tokenize no text, so it cannot matter whether the model lowers its case.
        with tolerating():
            own = facts.replace(tokenizer=load_tokenizer(model, **model_options))
    return TokenKeys(source, key or outkey or source, facts if facts.tokenizer else own, own)


class Filler:
    """A token to put into sequences, which may hold either ids or string tokens.

    Make it in the factory. If a tokenizer is known, an id can fill strings and a string can fill
    ids.

    Args:
        value: The token, as a number or a string.
        key: The feature that it will go into, for error messages.
        facts: The facts of that feature.

    >>> import tensorflow as tf
    >>> tfpp.op.Filler(-100, "labels", tfpp.op.Facts()).like(tf.constant([5, 6]))
    -100
    """

    def __init__(self, value: float | str, key: str, facts: Facts) -> None:
        if not isinstance(value, (int, float, str)):
            raise ConfigError(f"a token is an id or a string, not {value!r}.")
        self._key = key
        self._number = None if isinstance(value, str) else value
        self._text = value if isinstance(value, str) else None
        if facts.tokenizer is not None:
            if isinstance(value, str):
                self._number = facts.tokenizer.token_id(value)
            elif isinstance(value, int) and 0 <= value < facts.tokenizer.vocab_size:
                self._text = facts.tokenizer.description.tokens[value]

    @property
    def token_id(self) -> int | None:
        """The token's id, or None if that is not known."""
        return self._number if isinstance(self._number, int) else None

    def like(self, tokens: Tensor) -> float | str:
        """Returns the token as a string or as a number, or raises if it cannot be converted.

        Args:
            tokens: The sequences that it will go into, whose dtype decides.
        """
        is_text = tokens.dtype == tf.string
        value = self._text if is_text else self._number
        if value is None:
            given, wanted = (self._number, "a string") if is_text else (self._text, "an id")
            raise ConfigError(
                f"{self._key!r} holds {tokens.dtype.name} values, and no tokenizer is known that "
                f"could convert {given!r}. Give {wanted}, or pass model=."
            )
        return value


def pad_value_of(keys: TokenKeys, given: float | str | None, argument: str) -> float | str | None:
    """Chooses the value that an op pads with.

    Args:
        keys: The op's keys.
        given: The value in the config string, or None.
        argument: How to pass that value, such as "pad_value=". The error for a model without a pad
            token suggests it.

    Returns:
        The first of these that exists: `given`, the feature's filler, the model's pad id, None.
    """
    if given is not None:
        return given
    if keys.facts.filler is not None:
        return keys.facts.filler
    return keys.own.special_id("pad", argument) if keys.own.tokenizer else None
