"""The independent tokenizers that give the expected ids and texts."""

import base64
import functools
import json
import pathlib
import re
from unittest import mock

import sentencepiece
import tiktoken
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tiktoken_ext import openai_public


class Oracle:
    # Texts that parse_special turns into one id, and other texts that are always one token.
    special_tokens: list[str]
    other_added_tokens = ()

    def encode(self, texts, parse_special):
        raise NotImplementedError

    def decode(self, ids, skip_special):
        raise NotImplementedError


class HuggingFace(Oracle):
    title = "tokenizers"

    def __init__(self, path):
        path = pathlib.Path(path)
        self._load((path / "tokenizer.json" if path.is_dir() else path).read_text("utf-8"))

    def _load(self, text):
        self.backend = tokenizers.Tokenizer.from_str(text)
        added = self.backend.get_added_tokens_decoder()
        self.special_tokens = [token.content for token in added.values() if token.special]
        self.other_added_tokens = [token.content for token in added.values() if not token.special]
        if isinstance(self.backend.model, tokenizers.models.Unigram):
            self.backend = self._without_special_pieces(text)
        self.backend.no_padding()
        self.backend.no_truncation()

    def _without_special_pieces(self, text):
        """Keeps Unigram from finding "</s>" in ordinary text (see docs/tokenizers.md).

        The pieces get a prefix that no text holds; a second tokenizer maps them back. Only this
        one piece of text is edited, since rewriting the JSON would round the scores anew.
        """
        self._decoder = self.backend
        start = re.search(r'"vocab"\s*:', text).end()
        pieces = text[start:]
        for token in self.special_tokens:
            pieces = pieces.replace(json.dumps(token), json.dumps("\U0010fffe\0" + token), 1)
        edited = tokenizers.Tokenizer.from_str(text[:start] + pieces)
        self._real_ids = {
            edited.token_to_id(token): self._decoder.token_to_id(token)
            for token in self.special_tokens
        }
        return edited

    _decoder = None
    _real_ids = None

    def encodings(self, texts, parse_special):
        self.backend.encode_special_tokens = not parse_special
        return self.backend.encode_batch(texts, add_special_tokens=False)

    def encode(self, texts, parse_special):
        self.backend.encode_special_tokens = not parse_special
        rows = [row.ids for row in self.backend.encode_batch_fast(texts, add_special_tokens=False)]
        if self._real_ids and parse_special:
            return [[self._real_ids.get(id_, id_) for id_ in row] for row in rows]
        return rows

    def decode(self, ids, skip_special):
        return (self._decoder or self.backend).decode(ids, skip_special_tokens=skip_special)


class Clip(HuggingFace):
    title = "CLIPTokenizer"

    def __init__(self, path, merges):
        from transformers import CLIPTokenizer

        lines = pathlib.Path(merges).read_text("utf-8").split("\n")[1:]
        self.reference = CLIPTokenizer(
            vocab=json.loads(pathlib.Path(path).read_text("utf-8")),
            merges=[tuple(line.split(" ")) for line in lines if line],
        )
        self._load(self.reference.backend_tokenizer.to_str())

    def decode(self, ids, skip_special):
        return self.reference.decode(ids, skip_special_tokens=skip_special)


class SplitsAtSpecialTokens(Oracle):
    """For oracles with no such option: the text between special tokens is encoded on its own."""

    special_ids: dict[str, int]

    @property
    def special_tokens(self):
        return list(self.special_ids)

    def encode(self, texts, parse_special):
        if not parse_special:
            return [self.encode_plain(text) for text in texts]
        names = sorted(self.special_ids, key=len, reverse=True)
        pattern = re.compile(f"({'|'.join(map(re.escape, names))})")
        return [
            [
                id_
                for index, part in enumerate(pattern.split(text))
                for id_ in ([self.special_ids[part]] if index % 2 else self.encode_plain(part))
            ]
            for text in texts
        ]


class SentencePiece(SplitsAtSpecialTokens):
    title = "sentencepiece"

    def __init__(self, path, extra_pieces=(), extra_ids=0):
        proto = ModelProto.FromString(pathlib.Path(path).read_bytes())
        kinds = ModelProto.SentencePiece
        for index in range(extra_ids - 1, -1, -1):
            proto.pieces.add(piece=f"▁<extra_id_{index}>", type=kinds.CONTROL)
        for piece in extra_pieces:
            proto.pieces.add(piece=piece, type=kinds.USER_DEFINED)
        self.reference = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
        self.special_ids = {
            piece.piece: id_
            for id_, piece in enumerate(proto.pieces)
            if piece.type in (kinds.CONTROL, kinds.UNKNOWN) and piece.piece[0] != "▁"
        }
        self.other_added_tokens = [p.piece for p in proto.pieces if p.type == kinds.USER_DEFINED]
        self._sentinels = [f"▁<extra_id_{index}>" for index in range(extra_ids)]
        self.other_added_tokens += [name.replace("▁", " ") for name in self._sentinels]
        proto.normalizer_spec.precompiled_charsmap = b""
        proto.normalizer_spec.add_dummy_prefix = False
        proto.normalizer_spec.remove_extra_whitespaces = False
        self._unnormalized = proto.SerializeToString() if extra_ids else None

    def encode(self, texts, parse_special):
        self._finds_sentinels = parse_special and self._sentinels
        return super().encode(texts, parse_special)

    def encode_plain(self, text):
        if not self._finds_sentinels:
            return self.reference.encode(text)
        # seqio's sentinels are found in normalized text, with the space before them.
        parts = re.split(f"({'|'.join(self._sentinels)})", self.reference.normalize(text))
        return [
            id_
            for index, part in enumerate(parts)
            for id_ in ([self.reference[part]] if index % 2 else self._as_it_is.encode(part))
        ]

    @functools.cached_property
    def _as_it_is(self):
        return sentencepiece.SentencePieceProcessor(model_proto=self._unnormalized)

    def offsets(self, text):
        spans = self.reference.encode(text, return_type="offset_mapping")["offsets"]
        return [list(span) for span in spans]

    def decode(self, ids, skip_special):
        return self.reference.decode(ids)


class Tiktoken(Oracle):
    title = "tiktoken"

    def __init__(self, path, style=None, *, like=None, composes=False, **changes):
        """Takes the pattern and special tokens of one of tiktoken's encodings, with `changes`."""
        lines = (line.split() for line in pathlib.Path(path).read_text().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        # The local ranks stand in for a download.
        with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value=ranks):
            definition = {**getattr(openai_public, like or f"{style}_base")(), **changes}
        self.reference = tiktoken.Encoding(**definition)
        self.special_tokens = list(definition["special_tokens"])
        self._special_ids = set(definition["special_tokens"].values())
        self._normalize = tokenizers.normalizers.NFC().normalize_str if composes else str

    def encode(self, texts, parse_special):
        allowed = "all" if parse_special else set()
        return [
            self.reference.encode(
                self._normalize(text), allowed_special=allowed, disallowed_special=()
            )
            for text in texts
        ]

    def decode(self, ids, skip_special):
        return self.reference.decode(
            [i for i in ids if not (skip_special and i in self._special_ids)]
        )


class Tekken(SplitsAtSpecialTokens):
    title = "mistral-common"

    def __init__(self, path):
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        self.reference = Tekkenizer.from_file(path)
        names = self.reference.vocab()[: self.reference.num_special_tokens]
        self.special_ids = {getattr(name, "value", name): id_ for id_, name in enumerate(names)}

    def encode_plain(self, text):
        return self.reference.encode(text, bos=False, eos=False)

    def decode(self, ids, skip_special):
        from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

        # It would replace each half of a character that a skipped token cuts in two.
        kept = [id_ for id_ in ids if not skip_special or id_ >= len(self.special_ids)]
        return self.reference.decode(kept, SpecialTokenPolicy.KEEP)


class Transformers(HuggingFace):
    """For a folder without a tokenizer.json: the one that transformers builds from it."""

    title = "transformers"

    def __init__(self, path):
        from transformers import AutoTokenizer

        self._load(AutoTokenizer.from_pretrained(path).backend_tokenizer.to_str())


class XlNet(SentencePiece):
    """The cleaning of transformers' class, then the model as sentencepiece runs it."""

    def __init__(self, path):
        from transformers import AutoTokenizer

        super().__init__(f"{path}/spiece.model")
        steps = AutoTokenizer.from_pretrained(path).backend_tokenizer.normalizer
        cleaning = [s for s in steps if not isinstance(s, tokenizers.normalizers.Precompiled)]
        self._clean = tokenizers.normalizers.Sequence(cleaning).normalize_str
        self.special_ids["<eop>"] = self.reference.piece_to_id("<eop>")

    def encode_plain(self, text):
        return self.reference.encode(self._clean(re.sub(r"[^\S\x1c-\x1f]+", " ", text)))


class BioGpt(Oracle):
    title = "BioGptTokenizer"

    def __init__(self, path, merges, moses=True):
        from transformers import BioGptTokenizer

        self.reference = BioGptTokenizer(path, merges)
        self.special_tokens = self.reference.all_special_tokens
        if not moses:
            self.reference.moses_tokenize = lambda text, lang: text.split()
            self.reference.moses_detokenize = lambda tokens, lang: " ".join(tokens)

    def encode(self, texts, parse_special):
        options = {"add_special_tokens": False, "split_special_tokens": not parse_special}
        return [self.reference.encode(text, **options) for text in texts]

    def decode(self, ids, skip_special):
        return self.reference.decode(
            ids, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False
        )
