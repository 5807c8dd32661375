"""A tokenizer, for ops and for Python callers."""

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
from tfpp.tokenizers.decoding.detokenizer import Detokenizer, unassigned_ids, unknown_id
from tfpp.tokenizers.decoding.in_python import PythonDecoder
from tfpp.tokenizers.decoding.unknown_text import with_unknown_text
from tfpp.tokenizers.engines.base import Engine
from tfpp.tokenizers.engines.choose import engine_for, is_native
from tfpp.tokenizers.engines.never_split import WholeWords
from tfpp.tokenizers.formats.describe import describe
from tfpp.tokenizers.python_values import as_ids, as_text, map_nested, map_rows, to_lists
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.sources.settings import named_tokens, text_of
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError, ConfigWarning
from tfpp_registry.refusals import refuse, tolerating

# Users call these methods in functions of their own, which AutoGraph would follow into.
_plain_graph_code = tf.autograph.experimental.do_not_convert
# Made again from the source, so a pickle leaves them out.
_DERIVED = (
    "description",
    "_engine",
    "_detokenizers",
    "_decoders",
    "_tokens",
    "_ids",
    "_unassigned",
)


class Tokenized(NamedTuple):
    """The tokens of a text tensor. Each field has the text's shape and one ragged axis more."""

    ids: Tensor
    offsets: Tensor | None
    word_ids: Tensor | None


def _role(role: str, meaning: str) -> Any:
    def token_id(tokenizer: Tokenizer) -> int | None:
        return tokenizer.description.roles.get(role)

    return property(token_id, doc=f"The id of the {meaning} token, or None if there is none.")


class Tokenizer:
    """A loaded tokenizer; `tfpp.get_tokenizer` makes one. It follows big_vision's protocol.

    The members from `special_id` on serve tfpp's own ops, and may change.
    """

    def __init__(self, source: TokenizerSource, *, engine: str, parse_special: bool | None) -> None:
        if parse_special not in (True, False, None):
            raise ConfigError(f"parse_special must be True or False, not {parse_special!r}.")
        self.source = source
        self._engine_name = engine
        self._parse_special = source.parse_special if parse_special is None else parse_special
        self._build()
        for doubt in self.description.doubts:
            warnings.warn(doubt, ConfigWarning, stacklevel=1)
        if self.description.is_casing_unknown:
            with tolerating(source.is_saved):
                refuse(
                    f"{source.name} is a cased vocabulary, and nothing says whether its model "
                    "lower-cases text. Pass lower_case=False to keep the case or lower_case=True "
                    "to fold it, or name a folder whose tokenizer_config.json has do_lower_case. "
                    "An op without that option takes \"bert('vocab.txt', lower_case=False)\"."
                )

    def _build(self) -> None:
        self.description = describe(self.source)
        make = WholeWords if self.description.whole_words else engine_for
        self._engine: Engine = make(self.description, self._engine_name)
        self._detokenizers: dict[bool, Detokenizer] = {}
        self._decoders: dict[bool, PythonDecoder] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build()

    def __repr__(self) -> str:
        return f"<Tokenizer {self.source.name!r} with {self.vocab_size} tokens>"

    pad_token = _role("pad", "padding")
    bos_token = _role("bos", "beginning-of-sequence")
    eos_token = _role("eos", "end-of-sequence")
    unk_token = _role("unk", "unknown")
    cls_token = _role("cls", "classification")
    sep_token = _role("sep", "separator")
    mask_token = _role("mask", "mask")

    @property
    def vocab_size(self) -> int:
        """One more than the largest id, added tokens included."""
        return len(self.description.tokens)

    def vocabulary(self) -> dict[str, int]:
        """Returns a new dict from each token to its id."""
        return dict(self.description.ids)

    def to_int(self, text: Any, *, bos: bool = False, eos: bool = False) -> list[Any]:
        """Returns the ids of a text as a list, or of a list of texts as a list of lists."""
        is_one = isinstance(text, (str, bytes))
        is_flat = isinstance(text, (list, tuple)) and all(type(item) is str for item in text)
        if not ((is_one or is_flat) and tf.executing_eagerly()):
            with tf.init_scope():
                return to_lists(self.to_int_tf_op(text, bos=bos, eos=eos))
        # Evaluators call this for each example. Any op beside the engine's would double its time,
        # and might wait for threads that a forked process lacks.
        before = [self.special_id("bos", "Leave out bos=True.")] if bos else []
        after = [self.special_id("eos", "Leave out eos=True.")] if eos else []
        tokens = self._engine.tokenize(
            as_text(text), parse_special=self._parse_special, limit=None, with_offsets=False
        )
        ids, ends = tokens.ids.numpy().tolist(), tokens.row_splits.numpy().tolist()
        lists = [before + ids[start:end] + after for start, end in zip(ends, ends[1:])]
        return lists[0] if is_one else lists

    @_plain_graph_code
    def to_int_tf_op(self, text: Any, *, bos: bool = False, eos: bool = False) -> Tensor:
        """`to_int` as graph ops: an int32 vector for one text, else a ragged tensor."""
        ids = self.tokenize(as_text(text)).ids
        if bos:
            ids = rows.add(ids, self.special_id("bos", "Leave out bos=True."), begin=True)
        if eos:
            ids = rows.add(ids, self.special_id("eos", "Leave out eos=True."), begin=False)
        return ids

    def to_str(self, tokens: Any, *, stop_at_eos: bool = True, skip_special: bool = True) -> Any:
        """Returns the text of a list of ids, or a list of texts for a list of lists.

        `stop_at_eos` drops the first eos token and all after it. Bytes that are not UTF-8 become
        U+FFFD.
        """
        if skip_special not in self._decoders:
            self._decoders[skip_special] = PythonDecoder(
                self.description, self.source.name, skip_special=skip_special
            )
        decode = functools.partial(self._decoders[skip_special], stop_at_eos=stop_at_eos)
        return map_rows(decode, tokens)

    @_plain_graph_code
    def to_str_tf_op(
        self, tokens: Any, *, stop_at_eos: bool = True, skip_special: bool = True
    ) -> Tensor:
        """`to_str` as graph ops, along the last axis. Byte-level BPE gives its bytes unchanged."""
        return self.detokenizer(skip_special)(as_ids(tokens), stop_at_eos=stop_at_eos)

    def to_piece(self, idx: Any) -> Any:
        """Returns the token with an id as the vocabulary spells it, or a list for a list."""

        def piece(value: Any) -> str:
            id_ = operator.index(value)
            if not 0 <= id_ < self.vocab_size or id_ in self._unassigned:
                raise unknown_id(self.source.name, self.vocab_size, id_)
            return self.description.tokens[id_]

        return map_nested(piece, to_lists(idx))

    def from_piece(self, piece: Any) -> Any:
        """Returns the id of a token, or a list for a list. An unknown token is an error."""
        return map_nested(
            lambda token: self.token_id(token.decode() if isinstance(token, bytes) else token),
            to_lists(piece),
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the tokenizer's files and options, so that `get_tokenizer(folder)` loads it."""
        self._whole_source().save(folder)

    def special_id(self, role: str, fix: str = "") -> int:
        """Returns the id of the "pad", "unk", "cls", "sep", "bos", "eos" or "mask" token."""
        if role not in self.description.roles:
            raise ConfigError(f"{self.source.name} has no {role} token. {fix}".strip())
        return self.description.roles[role]

    @property
    def is_native(self) -> bool:
        return is_native(self._engine_name)

    @property
    def digest(self) -> str:
        """A SHA-256 of the files' content and the options, whatever the path or the engine."""
        return self._whole_source().digest()

    @property
    def chat_templates(self) -> dict[str, str]:
        """The model's Jinja chat templates by name. A single one is named "default"."""
        return dict(self.description.chat_templates)

    @property
    def named_tokens(self) -> dict[str, str]:
        """The text of `bos_token`, `eos_token` and the like, as a chat template is given them."""
        description = self.description
        named = {key: text_of(token) for key, token in named_tokens(description.settings).items()}
        roles = {f"{role}_token": description.tokens[i] for role, i in description.roles.items()}
        return {**named, **roles}

    @property
    def bos_doubt(self) -> str | None:
        """Says so if the model frames its input, but never with the token that it calls BOS."""
        description, bos = self.description, self.bos_token
        slots = [slot.content for slot in description.layout.single]
        if (
            bos is None
            or bos in slots
            or len(slots) == 1
            or self.source.options.bos_token is not None
        ):
            return None
        start = (
            "the text itself" if isinstance(slots[0], str) else repr(description.tokens[slots[0]])
        )
        fix = "Leave it out." if isinstance(slots[0], str) else f"Use add_token({start})."
        return (
            f"{self.source.name} never has its BOS, {description.tokens[bos]!r}, in its input, "
            f"which starts with {start}. {fix}"
        )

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
        unknown_as_text: bool = False,
    ) -> Tokenized:
        """Tokenizes text of any known rank in the graph. One text gives dense vectors.

        `unknown_as_text` gives strings in place of ids, and for an unknown token its own text.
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
                ids=with_unknown_text(strings, tokens, flat_values(text), model)
            )

        def shaped(values: tf.Tensor | None) -> Tensor | None:
            if values is None or text.shape.rank == 0:
                return values
            return nest_like(text, ragged(values, tokens.row_splits))

        return Tokenized(shaped(tokens.ids), shaped(tokens.offsets), shaped(tokens.word_ids))

    def with_options(self, **options: Any) -> Tokenizer:
        """Returns the tokenizer that the same files give with further options."""
        updated = self.source.options.updated(Options.from_keywords(options))
        source = dataclasses.replace(self.source, options=updated)
        return Tokenizer(source, engine=self._engine_name, parse_special=self._parse_special)

    def detokenizer(self, skip_special: bool) -> Detokenizer:
        if skip_special not in self._detokenizers:
            self._detokenizers[skip_special] = Detokenizer(
                self.description, self.source.name, skip_special=skip_special
            )
        return self._detokenizers[skip_special]

    def ids_to_tokens_tf_op(self, ids: Tensor) -> Tensor:
        return map_values(lambda values: tf.gather(self._tokens, values), ids)

    def tokens_to_ids_tf_op(self, tokens: Tensor, default: int) -> Tensor:
        return map_values(lambda values: self._ids.lookup(values, default), tokens)

    def _whole_source(self) -> TokenizerSource:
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
