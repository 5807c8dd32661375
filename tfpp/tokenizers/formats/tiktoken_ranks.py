"""Reads tiktoken's rank files, which have a base64 token and its rank on each line."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Mapping

from tfpp.tokenizers.description import byte_level, common_steps, steps
from tfpp.tokenizers.description.decoders import ByteLevelDecoder
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.formats.published_ranks import BY_DIGEST, STYLES, PublishedEncoding
from tfpp.tokenizers.formats.vocabulary import tokens_by_id
from tfpp.tokenizers.patterns import building
from tfpp.tokenizers.patterns.tree import PatternError
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError


def read(source: TokenizerSource) -> Description:
    ranks = _read_ranks(source.vocabulary)
    return describe(source, ranks, _identify_encoding(source, ranks))


def describe(
    source: TokenizerSource, ranks: Mapping[bytes, int], encoding: PublishedEncoding
) -> Description:
    """Returns the description of a model's ranks. `encoding` adds what the ranks do not say."""
    file, settings = source.vocabulary, {**encoding.roles, **source.settings()}
    tokens = tokens_by_id({byte_level.to_token(piece): r for piece, r in ranks.items()}, file)
    pieces = [b""] * len(tokens)
    for piece, rank in ranks.items():
        pieces[rank] = piece
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise file.error(f"has no rank for the byte {missing[0]:#04x}; it may be cut short.")
    # A folder's settings may rename the special tokens, as Llama 3's reserved ones often are.
    renamed = {token.id: token for token in special_tokens.find_added_tokens({}, (), settings)}
    names = {token.text for token in renamed.values()}
    own = {
        id_: AddedToken(name, id_) for name, id_ in encoding.special.items() if name not in names
    }
    added = sorted({**own, **renamed}.values(), key=lambda token: token.id)
    for token in added:
        if 0 <= token.id < len(tokens) and tokens[token.id]:
            raise file.error(
                f"uses rank {token.id}, which is {encoding.name}'s {token.text}. Give the "
                "file's own pattern= and special_tokens=."
            )
    try:
        splitter = building.splitter(source.options.pattern or encoding.pattern, "tiktoken")
    except PatternError as error:
        raise ConfigError(f"the split pattern for {source.name} cannot be used: {error}") from None
    description = Description(
        normalizers=(common_steps.normal_form("NFC"),) if encoding.applies_nfc else (),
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
        **special_tokens.token_fields(tokens, added, settings, file),
    )
    layout = special_tokens.parse_layout(encoding.single, encoding.pair, description)
    return dataclasses.replace(description, layout=layout)


def _identify_encoding(source: TokenizerSource, ranks: Mapping[bytes, int]) -> PublishedEncoding:
    """Recognises published ranks by their digest, or else goes by the user's options."""
    file, options = source.vocabulary, source.options
    # The file is written out again, so that its line ends and the like do not change the digest.
    in_order = sorted(ranks, key=ranks.__getitem__)
    lines = (b"%s %d\n" % (base64.b64encode(piece), ranks[piece]) for piece in in_order)
    encoding = BY_DIGEST.get(hashlib.sha256(b"".join(lines)).hexdigest()[:16])
    if encoding is not None:
        if options.style not in (None, encoding.style):
            raise file.error(
                f"holds the ranks of {encoding.name}, and style={options.style!r} would give other "
                "ids than that model's. Leave style= out."
            )
        return encoding
    if options.style in STYLES:
        return STYLES[options.style]
    if options.pattern and options.style is None:
        return PublishedEncoding(source.name, options.pattern, {})
    raise file.error(
        f"holds {len(ranks):,} tiktoken ranks that tfpp does not recognise, and such a file holds "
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
