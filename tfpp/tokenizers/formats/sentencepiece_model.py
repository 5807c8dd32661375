"""SentencePiece's .model file, unigram or BPE."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfpp.tokenizers.description import common_steps, steps
from tfpp.tokenizers.description.decoders import SentencePieceDecoder
from tfpp.tokenizers.description.description import AddedToken, Description, InputLayout
from tfpp.tokenizers.description.sentencepiece_proto import ModelProto, ModelType, PieceType
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.formats.transformers_classes import TokenizerClass
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError

_UNKNOWN_PENALTY = 10.0


def read(source: TokenizerSource, row: TokenizerClass | None) -> Description:
    file, settings = source.vocabulary, row.defaults if row else source.settings()
    proto = _parse(file)
    if row is not None:
        _renumber(proto, row, file)
    sentinels = _extend(proto, source, settings)
    tokens = [piece.piece for piece in proto.pieces]
    types = [piece.type for piece in proto.pieces]
    scores = [piece.score for piece in proto.pieces]
    if PieceType.UNKNOWN not in types or not np.isfinite(scores).all():
        raise file.error("is damaged: it needs an unknown piece and finite scores.")
    ids = {token: id_ for id_, token in enumerate(tokens)}
    pieces = tuple(
        token.encode() if kind in (PieceType.NORMAL, PieceType.USER_DEFINED) else b""
        for token, kind in zip(tokens, types)
    )
    unk_id = types.index(PieceType.UNKNOWN)
    user_defined = [id_ for id_, kind in enumerate(types) if kind == PieceType.USER_DEFINED]
    controls = [id_ for id_, kind in enumerate(types) if kind == PieceType.CONTROL]
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    byte_ids = common_steps.byte_fallback_ids(ids) if trainer.byte_fallback else ()

    model: steps.Model
    if trainer.model_type == ModelType.UNIGRAM:
        lowest = min(score for score, kind in zip(scores, types) if kind == PieceType.NORMAL)
        for id_ in user_defined:
            scores[id_] = float(np.float32(0.1 * (len(pieces[id_]) - 1)))
        unk_score = float(np.float32(lowest - _UNKNOWN_PENALTY))
        model = steps.Unigram(pieces, tuple(scores), unk_id, unk_score, True, byte_ids)
    else:
        _refuse_unused_merges(tokens, types, file)
        model = _bpe(pieces, scores, unk_id, user_defined, byte_ids)

    # seqio's sentinels take the space before them, and start no new text. transformers' do not.
    spaced = () if row or "extra_ids" in settings else sentinels
    own = {i: AddedToken(tokens[i], i, normalized=tokens[i] in spaced) for i in (unk_id, *controls)}
    added = sorted({**own, **_added_by_folder(ids, settings, row)}.values(), key=lambda t: t.id)
    # A user-defined "<mask>" is special too, although the model itself matches it in text.
    marked = [AddedToken(tokens[i], i) for i in user_defined if tokens[i] in ("<mask>", "[MASK]")]
    named = {"unk_token": tokens[unk_id]}
    for role in ("bos", "eos", "pad"):
        name = getattr(trainer, f"{role}_piece")
        if ids.get(name) in controls:
            named[f"{role}_token"] = name
    fields = special_tokens.special_fields(tokens, marked + added, {**named, **settings}, file)
    marker = steps.MARKER if normalizer.escape_whitespaces else " "
    splitters = common_steps.split_before_marker(pieces, marker, counts_words=True)
    prefix = _prefix(normalizer, settings if row and row.honours_legacy else {})
    own_normalizer = steps.SentencePieceNormalizer(
        normalizer.precompiled_charsmap,
        tuple(pieces[id_] for id_ in user_defined),
        prefix == "always",
        normalizer.remove_extra_whitespaces,
        normalizer.escape_whitespaces,
        trainer.treat_whitespace_as_suffix,
    )
    normalizers = (*(row.cleaning(settings) if row else ()), own_normalizer)
    if prefix == "first":
        splitters = (steps.Metaspace(marker, prefix, split=False), *splitters)
        if not (normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces):
            normalizers = normalizers[:-1]  # It would only mark spaces, as Metaspace does.
    return Description(
        normalizers=normalizers,
        splitters=splitters,
        model=model,
        decoder=SentencePieceDecoder(
            trainer.unk_surface,
            prefix != "never",
            normalizer.remove_extra_whitespaces,
            frozenset(controls),
            byte_ids,
            has_denormalizer=bool(proto.denormalizer_spec.precompiled_charsmap),
        ),
        ops=("sp_tokenize",),
        layout=_layout(fields["roles"], settings),
        sentencepiece_model=proto.SerializeToString(),
        **{**fields, "added_tokens": tuple(added)},
    )


def _prefix(normalizer: Any, settings: Mapping[str, Any]) -> str:
    """Which stretches between special tokens start with a space, in Metaspace's words."""
    if settings.get("add_prefix_space") is False:
        return "never"
    if settings.get("legacy") is False:
        return "first"
    return "always" if normalizer.add_dummy_prefix else "never"


def _parse(file: ModelFile) -> Any:
    try:
        proto = ModelProto.FromString(file.data)
    except DecodeError:
        raise file.error("is not a SentencePiece model, or is damaged.") from None
    if not proto.pieces or not proto.HasField("trainer_spec"):
        raise file.error("is not a SentencePiece model, or is cut short.")
    if proto.trainer_spec.model_type not in (ModelType.UNIGRAM, ModelType.BPE):
        kind = ModelType(proto.trainer_spec.model_type).name
        raise file.error(f"is a SentencePiece {kind} model; tfpp reads UNIGRAM and BPE.")
    return proto


def _renumber(proto: Any, row: TokenizerClass, file: ModelFile) -> None:
    """fairseq's models put special tokens of their own before the pieces."""
    if any(piece.type == PieceType.NORMAL for piece in proto.pieces[: row.dropped]):
        raise file.error("does not start with the special pieces that its folder's class expects.")
    del proto.pieces[: row.dropped]
    for id_, text in enumerate(row.leading):
        kind = PieceType.UNKNOWN if text == "<unk>" else PieceType.CONTROL
        proto.pieces.insert(id_, type(proto.pieces[0])(piece=text, type=kind))


def _extend(proto: Any, source: TokenizerSource, settings: Mapping[str, Any]) -> set[str]:
    """Appends pieces, and returns the sentinels among them.

    A piece that the model has already keeps its id and changes its type.
    """
    count = source.options.extra_ids
    count = settings.get("extra_ids", 0) if count is None else count
    source.vocabulary.check_size(len(proto.pieces) + count)
    extra = {f"<extra_id_{index}>": PieceType.CONTROL for index in reversed(range(count))}
    for text in source.options.extra_pieces:
        extra[text.replace(" ", steps.MARKER)] = PieceType.USER_DEFINED
    existing = {piece.piece: piece for piece in proto.pieces} if extra else {}
    for text, kind in extra.items():
        piece = existing[text] if text in existing else proto.pieces.add(piece=text)
        if piece.type in (PieceType.UNKNOWN, PieceType.BYTE):
            raise ConfigError(f"{text!r} cannot be an extra piece: the model reserves it.")
        piece.type, piece.score = kind, 0.0
    return {text for text, kind in extra.items() if kind == PieceType.CONTROL}


def _added_by_folder(
    ids: Mapping[str, int], settings: Mapping[str, Any], row: TokenizerClass | None
) -> dict[int, AddedToken]:
    if row is None:
        tokens = [t for t in special_tokens.added_tokens_of({}, (), settings) if t.id >= len(ids)]
    else:
        # The model's normalizer would put a space before a token, so each is found in raw text.
        found = special_tokens.added_tokens_of(ids, (), settings, next_id=len(ids))
        tokens = [dataclasses.replace(token, normalized=False) for token in found]
    return {token.id: token for token in tokens}


def _bpe(
    pieces: tuple[bytes, ...],
    scores: list[float],
    unk_id: int,
    user_defined: list[int],
    byte_ids: tuple[int, ...],
) -> steps.Bpe:
    # sentencepiece merges text, so a character need not be a piece to end up inside one.
    known = set(pieces)
    unlisted = sorted({char.encode() for char in set(b"".join(pieces).decode())} - known)
    ranks = np.unique(-np.array(scores), return_inverse=True)[1].tolist()
    return steps.Bpe(
        (*pieces, *unlisted),
        len(pieces),
        ranks=(*ranks, *[0] * len(unlisted)),
        frozen=tuple(user_defined),
        unk_id=unk_id,
        fuse_unk=True,
        byte_ids=byte_ids,
    )


def _refuse_unused_merges(tokens: list[str], types: list[int], file: ModelFile) -> None:
    """sentencepiece would merge such a piece and then take it apart again."""
    unused = [token for token, kind in zip(tokens, types) if kind == PieceType.UNUSED]
    known = set(tokens) if unused else set()
    for token in unused:
        halves = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
        if any(all(len(half) == 1 or half in known for half in pair) for pair in halves):
            raise file.error(
                f"marks the BPE piece {token!r} as UNUSED, which tfpp does not support. "
                "Use the model from before its vocabulary was restricted."
            )


def _layout(roles: Mapping[str, int], settings: Mapping[str, Any]) -> InputLayout:
    """With no settings, a model that has a BOS is framed like Llama, and any other like T5."""
    bos = roles.get("bos") if settings.get("add_bos_token", True) else None
    eos = roles.get("eos") if settings.get("add_eos_token", "bos" not in roles) else None
    return special_tokens.framed_layout(bos, eos, second_type=int("bos" in roles))
