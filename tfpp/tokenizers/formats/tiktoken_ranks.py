"""tiktoken's ranks: a base64 token and its rank on each line."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Mapping

from tfpp.tokenizers import patterns
from tfpp.tokenizers.description import byte_level, common_steps, steps
from tfpp.tokenizers.description.decoders import ByteLevelDecoder
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.formats.published_ranks import BY_DIGEST, STYLES, Published
from tfpp.tokenizers.formats.vocabulary import tokens_by_id
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError


def read(source: TokenizerSource) -> Description:
    ranks = _read_ranks(source.vocabulary)
    return describe(source, ranks, _published(source, ranks))


def describe(source: TokenizerSource, ranks: Mapping[bytes, int], known: Published) -> Description:
    """`known` has what the ranks do not say. The folder may rename its special tokens."""
    file, settings = source.vocabulary, {**known.roles, **source.settings()}
    tokens = tokens_by_id({byte_level.to_token(piece): r for piece, r in ranks.items()}, file)
    pieces = [b""] * len(tokens)
    for piece, rank in ranks.items():
        pieces[rank] = piece
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise file.error(f"has no rank for the byte {missing[0]:#04x}; it may be cut short.")
    renamed = {token.id: token for token in special_tokens.added_tokens_of({}, (), settings)}
    names = {token.text for token in renamed.values()}
    own = {id_: AddedToken(name, id_) for name, id_ in known.special.items() if name not in names}
    added = sorted({**own, **renamed}.values(), key=lambda token: token.id)
    for token in added:
        if 0 <= token.id < len(tokens) and tokens[token.id]:
            raise file.error(
                f"uses rank {token.id}, which is {known.name}'s {token.text}. Give the file's own "
                "pattern= and special_tokens=."
            )
    try:
        splitter = patterns.splitter(source.options.pattern or known.pattern, "tiktoken")
    except patterns.PatternError as error:
        raise ConfigError(f"the split pattern for {source.name} cannot be used: {error}") from None
    description = Description(
        normalizers=(common_steps.normal_form("NFC"),) if known.composes else (),
        splitters=(splitter,),
        model=steps.Bpe(
            tuple(pieces),
            len(pieces),
            ranks=tuple(range(len(pieces))),
            byte_level=True,
            whole_words=True,
        ),
        decoder=ByteLevelDecoder(),
        ops=("bpe_tokenize",),
        **special_tokens.special_fields(tokens, added, settings, file),
    )
    layout = special_tokens.layout_of(known.single, known.pair, description)
    return dataclasses.replace(description, layout=layout)


def _published(source: TokenizerSource, ranks: Mapping[bytes, int]) -> Published:
    file, options = source.vocabulary, source.options
    lines = (
        b"%s %d\n" % (base64.b64encode(p), ranks[p]) for p in sorted(ranks, key=ranks.__getitem__)
    )
    known = BY_DIGEST.get(hashlib.sha256(b"".join(lines)).hexdigest()[:16])
    if known is not None:
        if options.style not in (None, known.style):
            raise file.error(
                f"holds the ranks of {known.name}, and style={options.style!r} would give other "
                "ids than that model's. Leave style= out."
            )
        return known
    if options.style in STYLES:
        return STYLES[options.style]
    if options.pattern and options.style is None:
        return Published(source.name, options.pattern, {})
    raise file.error(
        f"holds {len(ranks):,} tiktoken ranks that tfpp does not recognise, and such a file tells "
        "no split pattern. Use bpe_tokenize with the model's own pattern= and special_tokens=, "
        "which its code gives to tiktoken.Encoding."
    )


def _read_ranks(file: ModelFile) -> dict[bytes, int]:
    ranks = {}
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            try:
                token, rank = line.split()
                # Whisper spells its empty token as "=".
                ranks[b"" if token == "=" else base64.b64decode(token, validate=True)] = int(rank)
            except ValueError:
                cause = f"line {number} is not a base64 token and its rank: {line[:60]!r}."
                raise file.error(cause) from None
    return ranks
