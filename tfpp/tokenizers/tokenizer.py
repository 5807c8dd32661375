"""The public `Tokenizer`, which joins a model's description to an engine and a decoder."""

from __future__ import annotations

import dataclasses
import functools
import operator
import os
import warnings
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.lookup import StringTable
from tfpp.graph.tensors import Tensor, constant, flat_values, map_values, nest_like, ragged
from tfpp.tokenizers.decoding.detokenizer import Detokenizer, unassigned_ids, unknown_id_error
from tfpp.tokenizers.decoding.in_python import PythonDecoder
from tfpp.tokenizers.decoding.unknown_text import restore_unknown_text
from tfpp.tokenizers.engines.base import Engine
from tfpp.tokenizers.engines.choose import get_engine, is_native
from tfpp.tokenizers.engines.never_split import NeverSplitEngine
from tfpp.tokenizers.formats.describe import describe
from tfpp.tokenizers.python_values import (
    map_nested,
    map_rows,
    to_id_tensor,
    to_lists,
    to_text_tensor,
)
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.sources.settings import named_tokens, token_text
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError, ConfigWarning
from tfpp_registry.refusals import refuse, tolerating

# Users call some methods in their own `tf.function`s, and AutoGraph would then convert tfpp too.
_without_autograph = tf.autograph.experimental.do_not_convert
# The attributes that a pickle holds, under released names. All others are built from these.
_PICKLED = ("source", "_engine_name", "_parse_special")


class Tokenized(NamedTuple):
    """The tokens of a text tensor. Each field has the text's shape and one more, ragged, axis.

    Attributes:
        ids: The int32 ids.
        offsets: Each token's start and end in the text, in characters, if they were asked for.
        word_ids: The number of each token's word in its text, if offsets were asked for.
    """

    ids: Tensor
    offsets: Tensor | None
    word_ids: Tensor | None


class Tokenizer:
    """Turns text into a model's ids and back, in Python or inside a TensorFlow graph.

    Make one with `tfpp.get_tokenizer`. It gives the same ids as the tokenizer ops, and has the
    members that big_vision expects of a tokenizer. It can be pickled: the pickle holds the content
    of the model's files, so it loads where they are missing.

    >>> t5 = tfpp.get_tokenizer("hf://google-t5/t5-small")
    >>> t5.to_int("Hello world", eos=True)
    [8774, 296, 1]
    >>> t5.to_str([8774, 296, 1])
    'Hello world'
    >>> t5.eos_token, t5.bos_token, t5.vocab_size
    (1, None, 32100)

    The public members are `to_int` and `to_str` with their `_tf_op` forms, `to_piece`,
    `from_piece`, `vocabulary`, `vocab_size`, `save`, and the ids of special tokens, such as
    `eos_token`. The others serve tfpp's own ops, and may change.

    Args:
        source: The content of the model's files, and the user's options.
        engine: "native", "portable", or "auto" for the native one if it is installed.
        parse_special: Whether a special token that is written in a text, such as "</s>", becomes
            its id. None keeps the choice of a saved tokenizer, and otherwise means False.
    """

    def __init__(self, source: TokenizerSource, *, engine: str, parse_special: bool | None) -> None:
        if parse_special not in (True, False, None):
            raise ConfigError(f"parse_special must be True or False, not {parse_special!r}.")
        self.source = source
        self._engine_name = engine
        self._parse_special = source.parse_special if parse_special is None else parse_special
        self._build()
        for message in self.description.warnings:
            warnings.warn(message, ConfigWarning, stacklevel=1)
        if self.description.is_casing_unknown:
            # Earlier releases saved such tokenizers, which must still open. Those only warn.
            with tolerating(source.is_saved):
                refuse(
                    f"{source.name} is a cased vocabulary, and nothing says whether its model "
                    "lower-cases text. Pass lower_case=False to keep the case or lower_case=True "
                    "to fold it, or name a folder whose tokenizer_config.json has do_lower_case. "
                    "An op without that option takes \"bert('vocab.txt', lower_case=False)\"."
                )

    def _build(self) -> None:
        self.description = describe(self.source)
        make_engine = NeverSplitEngine if self.description.never_split else get_engine
        self._engine: Engine = make_engine(self.description, self._engine_name)
        # Both kinds of decoder are built on first use, for each value of `skip_special`.
        self._detokenizers: dict[bool, Detokenizer] = {}
        self._decoders: dict[bool, PythonDecoder] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PICKLED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build()

    def __repr__(self) -> str:
        return f"<Tokenizer {self.source.name!r} with {self.vocab_size} tokens>"

    @property
    def pad_token(self) -> int | None:
        """The id of the padding token, or None if the model has none."""
        return self.description.roles.get("pad")

    @property
    def bos_token(self) -> int | None:
        """The id of the beginning-of-sequence token, or None if the model has none."""
        return self.description.roles.get("bos")

    @property
    def eos_token(self) -> int | None:
        """The id of the end-of-sequence token, or None if the model has none."""
        return self.description.roles.get("eos")

    @property
    def unk_token(self) -> int | None:
        """The id of the token for unknown text, or None if the model has none."""
        return self.description.roles.get("unk")

    @property
    def cls_token(self) -> int | None:
        """The id of the classification token, such as [CLS], or None if the model has none."""
        return self.description.roles.get("cls")

    @property
    def sep_token(self) -> int | None:
        """The id of the separator token, such as [SEP], or None if the model has none."""
        return self.description.roles.get("sep")

    @property
    def mask_token(self) -> int | None:
        """The id of the mask token, or None if the model has none."""
        return self.description.roles.get("mask")

    @property
    def vocab_size(self) -> int:
        """One more than the largest id, added tokens included."""
        return len(self.description.tokens)

    def vocabulary(self) -> dict[str, int]:
        """Returns a new dict from each token to its id, added tokens included.

        >>> tfpp.get_tokenizer("hf://google-t5/t5-small").vocabulary()["</s>"]
        1
        """
        return dict(self.description.ids)

    def to_int(self, text: Any, *, bos: bool = False, eos: bool = False) -> list[Any]:
        """Tokenizes text, and returns Python lists. No special token is added unless asked for.

        >>> t5 = tfpp.get_tokenizer("hf://google-t5/t5-small")
        >>> t5.to_int("Hello world")
        [8774, 296]
        >>> t5.to_int(["Hello world", "Hello"], eos=True)
        [[8774, 296, 1], [8774, 1]]

        Args:
            text: A str or bytes, or a list, array or eager tensor of them, nested to any depth.
            bos: Whether each text's ids start with `bos_token`.
            eos: Whether each text's ids end with `eos_token`.

        Returns:
            A list of ids for each text, nested as the texts are.

        Raises:
            ConfigError: If `text` is not text, or the model lacks a token that was asked for.
        """
        is_single = isinstance(text, (str, bytes))
        is_flat_list = isinstance(text, (list, tuple)) and all(type(item) is str for item in text)
        if not ((is_single or is_flat_list) and tf.executing_eagerly()):
            with tf.init_scope():
                return to_lists(self.to_int_tf_op(text, bos=bos, eos=eos))
        # Evaluators call this for each example, so it runs no op but the engine's. Another would
        # double its time, and might wait for threads that a forked process lacks.
        before = [self.special_id("bos", "Leave out bos=True.")] if bos else []
        after = [self.special_id("eos", "Leave out eos=True.")] if eos else []
        tokens = self._engine.tokenize(
            to_text_tensor(text), parse_special=self._parse_special, limit=None, with_offsets=False
        )
        ids, ends = tokens.ids.numpy().tolist(), tokens.row_splits.numpy().tolist()
        lists = [before + ids[start:end] + after for start, end in zip(ends, ends[1:])]
        return lists[0] if is_single else lists

    @_without_autograph
    def to_int_tf_op(self, text: Any, *, bos: bool = False, eos: bool = False) -> Tensor:
        """Tokenizes text with graph ops, for use in `Dataset.map` or a `tf.function`.

        >>> import tensorflow as tf
        >>> t5 = tfpp.get_tokenizer("hf://google-t5/t5-small")
        >>> t5.to_int_tf_op(tf.constant(["Hello world", "Hello"]), eos=True)
        <tf.RaggedTensor [[8774, 296, 1], [8774, 1]]>

        Args:
            text: A string tensor of known rank, dense or ragged, or whatever `to_int` takes.
            bos: Whether each text's ids start with `bos_token`.
            eos: Whether each text's ids end with `eos_token`.

        Returns:
            The int32 ids: a vector for a single text, and otherwise a ragged tensor with one more
            axis than `text`.
        """
        ids = self.tokenize(to_text_tensor(text)).ids
        if bos:
            ids = rows.add(ids, self.special_id("bos", "Leave out bos=True."), begin=True)
        if eos:
            ids = rows.add(ids, self.special_id("eos", "Leave out eos=True."), begin=False)
        return ids

    def to_str(self, tokens: Any, *, stop_at_eos: bool = True, skip_special: bool = True) -> Any:
        """Decodes ids, and returns Python strings. Bytes that are not UTF-8 become U+FFFD.

        >>> t5 = tfpp.get_tokenizer("hf://google-t5/t5-small")
        >>> t5.to_str([[8774, 296, 1, 296], [8774]])
        ['Hello world', 'Hello']
        >>> t5.to_str([8774, 1], stop_at_eos=False, skip_special=False)
        'Hello</s>'

        Args:
            tokens: A list, array or eager tensor whose last axis holds sequences of ids.
            stop_at_eos: Whether to drop the first `eos_token` and all that follows it. For a model
                such as GPT-2, whose texts also start with that token, one in the first place does
                not count.
            skip_special: Whether to leave special tokens out of the text.

        Returns:
            A str for one sequence, and otherwise lists of them, nested as the sequences are.

        Raises:
            ConfigError: If an id is not in the vocabulary, such as the -100 that pads labels.
        """
        if skip_special not in self._decoders:
            self._decoders[skip_special] = PythonDecoder(
                self.description, self.source.name, skip_special=skip_special
            )
        decode = functools.partial(self._decoders[skip_special], stop_at_eos=stop_at_eos)
        return map_rows(decode, tokens)

    @_without_autograph
    def to_str_tf_op(
        self, tokens: Any, *, stop_at_eos: bool = True, skip_special: bool = True
    ) -> Tensor:
        """Decodes ids with graph ops, for use in `Dataset.map` or a `tf.function`.

        >>> import tensorflow as tf
        >>> t5 = tfpp.get_tokenizer("hf://google-t5/t5-small")
        >>> t5.to_str_tf_op(tf.constant([[8774, 296], [8774, 0]])).numpy().tolist()
        [b'Hello world', b'Hello']

        Args:
            tokens: An integer tensor, dense or ragged, whose last axis holds sequences of ids. An
                id that is not in the vocabulary fails when the graph runs.
            stop_at_eos, skip_special: As in `to_str`.

        Returns:
            A string tensor with one axis fewer than `tokens`. A byte-level model's bytes are
            unchanged, even where they are not UTF-8.
        """
        return self.detokenizer(skip_special)(to_id_tensor(tokens), stop_at_eos=stop_at_eos)

    def to_piece(self, idx: Any) -> Any:
        """Looks up tokens by id, as the vocabulary spells them.

        >>> tfpp.get_tokenizer("hf://google-t5/t5-small").to_piece([8774, 1])
        ['▁Hello', '</s>']

        Args:
            idx: An id, or a list, array or eager tensor of ids.

        Returns:
            A str for one id, and otherwise lists of them, nested as the ids are.

        Raises:
            ConfigError: If an id is not in the vocabulary.
        """

        def look_up(value: Any) -> str:
            id_ = operator.index(value)
            if not 0 <= id_ < self.vocab_size or id_ in self._unassigned:
                raise unknown_id_error(self.source.name, self.vocab_size, id_)
            return self.description.tokens[id_]

        return map_nested(look_up, to_lists(idx))

    def from_piece(self, piece: Any) -> Any:
        """Looks up ids by token. This is the reverse of `to_piece`, and does not tokenize.

        >>> tfpp.get_tokenizer("hf://google-t5/t5-small").from_piece(["▁Hello", "</s>"])
        [8774, 1]

        Args:
            piece: A token as the vocabulary spells it, or a list, array or eager tensor of them.

        Returns:
            An int for one token, and otherwise lists of them, nested as the tokens are.

        Raises:
            ConfigError: If a token is not in the vocabulary.
        """
        return map_nested(
            lambda token: self.token_id(token.decode() if isinstance(token, bytes) else token),
            to_lists(piece),
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder from which `get_tokenizer` and the ops load the same tokenizer.

        The folder gets the model's original files, and a tfpp_tokenizer.json that holds the
        options. No config.json is written, so it is safe to save into a checkpoint's folder.

        >>> t5 = tfpp.get_tokenizer("hf://google-t5/t5-small", special_tokens=["<tool>"])
        >>> t5.save("my_tokenizer")
        >>> tfpp.get_tokenizer("my_tokenizer").from_piece("<tool>")
        32100

        Args:
            folder: Where to write, as any path that `tf.io.gfile` opens. It is made if needed.
        """
        self._source_with_parse_special().save(folder)

    # The members from here on serve tfpp's own ops.

    def special_id(self, role: str, fix: str = "") -> int:
        """Returns the id of a special token, or raises a ConfigError if the model lacks it.

        Args:
            role: "pad", "unk", "cls", "sep", "bos", "eos" or "mask".
            fix: A sentence for the error, which tells the user what to do.
        """
        if role not in self.description.roles:
            raise ConfigError(f"{self.source.name} has no {role} token. {fix}".strip())
        return self.description.roles[role]

    @property
    def is_native(self) -> bool:
        """Whether the tokenizer runs in the C++ kernel."""
        return is_native(self._engine_name)

    @property
    def digest(self) -> str:
        """A SHA-256 of the files' content and the options, whatever the path or the engine."""
        return self._source_with_parse_special().digest()

    @property
    def chat_templates(self) -> dict[str, str]:
        """The model's Jinja chat templates by name. A single one is named "default"."""
        return dict(self.description.chat_templates)

    @property
    def named_tokens(self) -> dict[str, str]:
        """The text of `bos_token`, `eos_token` and the like, as a chat template is given them."""
        description = self.description
        named = {
            key: token_text(token) for key, token in named_tokens(description.settings).items()
        }
        roles = {f"{role}_token": description.tokens[i] for role, i in description.roles.items()}
        return {**named, **roles}

    @property
    def bos_warning(self) -> str | None:
        """A warning for an op that adds BOS, if the model was not trained with that token.

        BioGPT, for one, names a BOS token but starts its input with another.
        """
        tokens, bos = self.description.tokens, self.bos_token
        slots = [slot.content for slot in self.description.layout.single]
        adds_no_tokens = len(slots) == 1
        is_users_choice = self.source.options.bos_token is not None
        if bos is None or bos in slots or adds_no_tokens or is_users_choice:
            return None
        if isinstance(slots[0], str):
            start, fix = "the text itself", "Leave it out."
        else:
            start = repr(tokens[slots[0]])
            fix = f"Use add_token({start})."
        return (
            f"{self.source.name} never has its BOS, {tokens[bos]!r}, in its input, "
            f"which starts with {start}. {fix}"
        )

    def token_id(self, token: str) -> int:
        """Returns the id of a token, or raises a ConfigError if the vocabulary lacks it.

        Args:
            token: The token as the vocabulary spells it.
        """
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
        unknown_as_text: bool = False,
    ) -> Tokenized:
        """Tokenizes with graph ops, adding no special tokens. A single text gives dense vectors.

        Args:
            text: A string tensor of known rank, dense or ragged.
            parse_special: Overrides the tokenizer's own setting, unless it is None.
            limit: Each text gives at most this many tokens, and the engine may stop early.
            with_offsets: Whether to compute offsets and word ids too.
            unknown_as_text: Whether to give tokens as strings in place of ids, with each unknown
                token replaced by the text that it stands for.
        """
        tokens = self._engine.tokenize(
            flat_values(text),
            parse_special=self._parse_special if parse_special is None else parse_special,
            limit=limit,
            with_offsets=with_offsets or unknown_as_text,
        )
        if unknown_as_text:
            strings, model = tf.gather(self._tokens, tokens.ids), self.description.model
            tokens = tokens._replace(
                ids=restore_unknown_text(strings, tokens, flat_values(text), model)
            )

        def nest_like_text(values: tf.Tensor | None) -> Tensor | None:
            if values is None or text.shape.rank == 0:
                return values
            return nest_like(text, ragged(values, tokens.row_splits))

        return Tokenized(
            nest_like_text(tokens.ids),
            nest_like_text(tokens.offsets),
            nest_like_text(tokens.word_ids),
        )

    def with_options(self, **options: Any) -> Tokenizer:
        """Returns the tokenizer that the same files give with further options.

        Args:
            **options: Fields of `Options`, which replace the present ones.
        """
        updated = self.source.options.updated(Options.from_keywords(options))
        source = dataclasses.replace(self.source, options=updated)
        return Tokenizer(source, engine=self._engine_name, parse_special=self._parse_special)

    def detokenizer(self, skip_special: bool) -> Detokenizer:
        """Returns the function that decodes ids with graph ops.

        Args:
            skip_special: Whether it leaves special tokens out of the text.
        """
        if skip_special not in self._detokenizers:
            self._detokenizers[skip_special] = Detokenizer(
                self.description, self.source.name, skip_special=skip_special
            )
        return self._detokenizers[skip_special]

    def ids_to_tokens_tf_op(self, ids: Tensor) -> Tensor:
        """Does what `to_piece` does, with graph ops.

        Args:
            ids: An integer tensor, dense or ragged.
        """
        return map_values(lambda values: tf.gather(self._tokens, values), ids)

    def tokens_to_ids_tf_op(self, tokens: Tensor, default: int) -> Tensor:
        """Does what `from_piece` does, with graph ops.

        Args:
            tokens: A string tensor, dense or ragged.
            default: The id for a token that the vocabulary lacks.
        """
        return map_values(lambda values: self._ids.lookup(values, default), tokens)

    def _source_with_parse_special(self) -> TokenizerSource:
        return dataclasses.replace(self.source, parse_special=bool(self._parse_special))

    @functools.cached_property
    def _tokens(self) -> tf.Tensor:
        return constant(self.description.tokens)

    @functools.cached_property
    def _ids(self) -> StringTable:
        return StringTable(self.description.ids)

    @functools.cached_property
    def _unassigned(self) -> frozenset[int]:
        return frozenset(unassigned_ids(self.description))
