"""A tokenizer, for ops and for Python callers."""

from __future__ import annotations

import functools
from typing import NamedTuple

import tensorflow as tf

from tfpp.engines.choose import engine_for
from tfpp.engines.lookup import StringTable
from tfpp.engines.tensors import Tensor, constant, flat_values, map_values, nest_like, ragged
from tfpp.tokenizers.loading import describe
from tfpp.tokenizers.source import Source
from tfpp_registry import ConfigError


class Tokenized(NamedTuple):
    """The tokens of a text tensor. Each field has the text's shape and one ragged axis more."""

    ids: Tensor
    offsets: Tensor | None
    word_ids: Tensor | None


class Tokenizer:
    """A loaded tokenizer; `tfpp.get_tokenizer` makes one."""

    def __init__(self, source: Source, *, engine: str, parse_special: bool) -> None:
        self.source = source
        self.description = describe(source)
        self._engine = engine_for(self.description, engine)
        self._parse_special = parse_special

    @property
    def vocab_size(self) -> int:
        return len(self.description.tokens)

    def special_id(self, role: str, fix: str = "") -> int:
        """Returns the id of the "pad", "unk", "cls", "sep", "bos", "eos" or "mask" token."""
        if role not in self.description.roles:
            raise ConfigError(f"{self.source.name} has no {role} token. {fix}".strip())
        return self.description.roles[role]

    def token_id(self, token: str) -> int:
        """Returns the id of a token that must be in the vocabulary."""
        if token not in self.description.ids:
            raise ConfigError(f"{self.source.name} has no token {token!r}.")
        return self.description.ids[token]

    def tokenize(
        self,
        text: Tensor,
        *,
        parse_special: bool | None = None,
        limit: int | None = None,
        with_offsets: bool = False,
    ) -> Tokenized:
        """Tokenizes text of any known rank in the graph. One text gives dense vectors."""
        tokens = self._engine.tokenize(
            flat_values(text),
            parse_special=self._parse_special if parse_special is None else parse_special,
            limit=limit,
            with_offsets=with_offsets,
        )

        def shaped(values: tf.Tensor | None) -> Tensor | None:
            if values is None or text.shape.rank == 0:
                return values
            return nest_like(text, ragged(values, tokens.row_splits))

        return Tokenized(shaped(tokens.ids), shaped(tokens.offsets), shaped(tokens.word_ids))

    def ids_to_tokens_tf_op(self, ids: Tensor) -> Tensor:
        return map_values(lambda values: tf.gather(self._tokens, values), ids)

    def tokens_to_ids_tf_op(self, tokens: Tensor, default: int) -> Tensor:
        return map_values(lambda values: self._ids.lookup(values, default), tokens)

    @functools.cached_property
    def _tokens(self) -> tf.Tensor:
        return constant(self.description.tokens)

    @functools.cached_property
    def _ids(self) -> StringTable:
        return StringTable(self.description.ids)
