"""Reads SentencePiece's .model file, of a unigram or a BPE model."""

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

# sentencepiece scores an unknown character this far below the worst piece.
_UNKNOWN_PENALTY = 10.0


def read(source: TokenizerSource, tokenizer_class: TokenizerClass | None) -> Description:
    file, settings = (
        source.vocabulary,
        tokenizer_class.defaults if tokenizer_class else source.settings(),
    )
    proto = _parse(file)
    if tokenizer_class is not None:
        _renumber(proto, tokenizer_class, file)
    sentinels = _add_extra_pieces(proto, source, settings)
    tokens = [piece.piece for piece in proto.pieces]
    types = [piece.type for piece in proto.pieces]
    ids = {token: id_ for id_, token in enumerate(tokens)}
    user_defined = [id_ for id_, kind in enumerate(types) if kind == PieceType.USER_DEFINED]
    controls = [id_ for id_, kind in enumerate(types) if kind == PieceType.CONTROL]
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    byte_ids = common_steps.byte_fallback_ids(ids) if trainer.byte_fallback else ()
    model = _read_model(proto, tokens, types, user_defined, byte_ids, file)

    # seqio's sentinels take the space before them, and start no new text. transformers' do not.
    spaced = () if tokenizer_class or "extra_ids" in settings else sentinels
    built_in = {
        id_: AddedToken(tokens[id_], id_, normalized=tokens[id_] in spaced)
        for id_ in (model.unk_id, *controls)
    }
    by_id = {**built_in, **_added_by_folder(ids, settings, tokenizer_class)}
    added = [by_id[id_] for id_ in sorted(by_id)]
    # A user-defined "<mask>" is special too, although the model itself matches it in text.
    masks = [AddedToken(tokens[i], i) for i in user_defined if tokens[i] in ("<mask>", "[MASK]")]
    named = {"unk_token": tokens[model.unk_id]}
    for role in ("bos", "eos", "pad"):
        name = getattr(trainer, f"{role}_piece")
        if ids.get(name) in controls:
            named[f"{role}_token"] = name
    fields = special_tokens.token_fields(tokens, masks + added, {**named, **settings}, file)

    prefix = _prepend_scheme(
        normalizer, settings if tokenizer_class and tokenizer_class.honours_legacy else {}
    )
    normalizers, splitters = _read_text_steps(proto, model, user_defined, prefix)
    return Description(
        normalizers=(
            *(tokenizer_class.cleaning(settings) if tokenizer_class else ()),
            *normalizers,
        ),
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
        layout=_default_layout(fields["roles"], settings),
        sentencepiece_model=proto.SerializeToString(),
        **{**fields, "added_tokens": tuple(added)},
    )


def _read_model(
    proto: Any,
    tokens: list[str],
    types: list[int],
    user_defined: list[int],
    byte_ids: tuple[int, ...],
    file: ModelFile,
) -> steps.Model:
    scores = [piece.score for piece in proto.pieces]
    if PieceType.UNKNOWN not in types or not np.isfinite(scores).all():
        raise file.error("is damaged: it needs an unknown piece and finite scores.")
    unk_id = types.index(PieceType.UNKNOWN)
    pieces = tuple(
        token.encode() if kind in (PieceType.NORMAL, PieceType.USER_DEFINED) else b""
        for token, kind in zip(tokens, types)
    )
    if proto.trainer_spec.model_type == ModelType.BPE:
        _refuse_unused_merges(tokens, types, file)
        return _make_bpe(pieces, scores, unk_id, user_defined, byte_ids)
    lowest = min(score for score, kind in zip(scores, types) if kind == PieceType.NORMAL)
    # sentencepiece gives user-defined pieces these scores, so that they always win.
    for id_ in user_defined:
        scores[id_] = float(np.float32(0.1 * (len(pieces[id_]) - 1)))
    unk_score = float(np.float32(lowest - _UNKNOWN_PENALTY))
    return steps.Unigram(
        pieces, tuple(scores), unk_id, unk_score, running_float32=True, byte_ids=byte_ids
    )


def _read_text_steps(
    proto: Any, model: steps.Model, user_defined: list[int], prefix: str
) -> tuple[tuple[steps.Normalizer, ...], tuple[steps.Splitter, ...]]:
    """Returns the normalizers and the splitters. `prefix` is from `_prepend_scheme`."""
    spec = proto.normalizer_spec
    normalizer = steps.SentencePieceNormalizer(
        spec.precompiled_charsmap,
        tuple(model.pieces[id_] for id_ in user_defined),
        prefix == "always",
        spec.remove_extra_whitespaces,
        spec.escape_whitespaces,
        proto.trainer_spec.treat_whitespace_as_suffix,
    )
    marker = steps.MARKER if spec.escape_whitespaces else " "
    pieces = model.pieces[: len(proto.pieces)]  # BPE appends characters that have no id.
    splitters = common_steps.split_before_marker(pieces, marker, counts_words=True)
    if prefix != "first":
        return (normalizer,), splitters
    # Without these two, the normalizer would only mark spaces, as Metaspace does.
    is_needed = spec.precompiled_charsmap or spec.remove_extra_whitespaces
    metaspace = steps.Metaspace(marker, prefix, split=False)
    return (normalizer,) if is_needed else (), (metaspace, *splitters)


def _prepend_scheme(normalizer: Any, settings: Mapping[str, Any]) -> str:
    """Says which stretches between special tokens start with a space, as Metaspace would."""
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


def _renumber(proto: Any, tokenizer_class: TokenizerClass, file: ModelFile) -> None:
    """Puts the class's special tokens before the pieces, as fairseq's models do."""
    if any(piece.type == PieceType.NORMAL for piece in proto.pieces[: tokenizer_class.dropped]):
        raise file.error("does not start with the special pieces that its folder's class expects.")
    del proto.pieces[: tokenizer_class.dropped]
    for id_, text in enumerate(tokenizer_class.leading):
        kind = PieceType.UNKNOWN if text == "<unk>" else PieceType.CONTROL
        proto.pieces.insert(id_, type(proto.pieces[0])(piece=text, type=kind))


def _add_extra_pieces(proto: Any, source: TokenizerSource, settings: Mapping[str, Any]) -> set[str]:
    """Appends `extra_ids` and `extra_pieces` to the model, and returns the sentinels among them.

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
    ids: Mapping[str, int], settings: Mapping[str, Any], tokenizer_class: TokenizerClass | None
) -> dict[int, AddedToken]:
    """Returns the added tokens that the folder's settings name, by id."""
    if tokenizer_class is None:
        tokens = [t for t in special_tokens.find_added_tokens({}, (), settings) if t.id >= len(ids)]
    else:
        # The model's normalizer would put a space before a token, so each is found in raw text.
        found = special_tokens.find_added_tokens(ids, (), settings, next_id=len(ids))
        tokens = [dataclasses.replace(token, normalized=False) for token in found]
    return {token.id: token for token in tokens}


def _make_bpe(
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
    """Refuses UNUSED pieces that can be merged, since sentencepiece then takes them apart again."""
    unused = [token for token, kind in zip(tokens, types) if kind == PieceType.UNUSED]
    known = set(tokens) if unused else set()

    def is_symbol(text: str) -> bool:
        return len(text) == 1 or text in known

    for token in unused:
        if any(is_symbol(token[:cut]) and is_symbol(token[cut:]) for cut in range(1, len(token))):
            raise file.error(
                f"marks the BPE piece {token!r} as UNUSED, which tfpp does not support. "
                "Use the model from before its vocabulary was restricted."
            )


def _default_layout(roles: Mapping[str, int], settings: Mapping[str, Any]) -> InputLayout:
    """Without settings, a model that has a BOS is framed like Llama, and any other like T5."""
    bos = roles.get("bos") if settings.get("add_bos_token", True) else None
    eos = roles.get("eos") if settings.get("add_eos_token", "bos" not in roles) else None
    return special_tokens.framed_layout(bos, eos, second_type=int("bos" in roles))
