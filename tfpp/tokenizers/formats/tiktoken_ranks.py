"""tiktoken's ranks: a base64 token and its rank on each line."""

from __future__ import annotations

import base64

from tfpp.tokenizers import byte_level, components, special_tokens, steps
from tfpp.tokenizers.decoders import ByteLevelDecoder
from tfpp.tokenizers.description import AddedToken, Description
from tfpp.tokenizers.files import File
from tfpp.tokenizers.source import Source
from tfpp.tokenizers.vocabulary import tokens_by_id

# The file holds neither its split pattern nor its special tokens.
_SPECIAL = {
    "gpt2": {"<|endoftext|>": 50256},
    "cl100k": {
        "<|endoftext|>": 100257,
        "<|fim_prefix|>": 100258,
        "<|fim_middle|>": 100259,
        "<|fim_suffix|>": 100260,
        "<|endofprompt|>": 100276,
    },
    "o200k": {"<|endoftext|>": 199999, "<|endofprompt|>": 200018},
}
_STYLE_OF_SIZE = {50256: "gpt2", 100256: "cl100k", 199998: "o200k"}


def read(source: Source) -> Description:
    file = source.vocabulary
    ranks = _read_ranks(file)
    style = source.options.style or _STYLE_OF_SIZE.get(len(ranks))
    if style not in _SPECIAL:
        raise file.error(
            f"holds {len(ranks):,} tiktoken ranks, which tell no split pattern. "
            f"Use bpe_tokenize with a style out of {', '.join(_SPECIAL)}."
        )
    tokens = tokens_by_id({byte_level.to_token(piece): r for piece, r in ranks.items()}, file)
    pieces = [b""] * len(tokens)
    for piece, rank in ranks.items():
        pieces[rank] = piece
    for name, token_id in _SPECIAL[style].items():
        if token_id < len(tokens) and tokens[token_id]:
            raise file.error(f"uses rank {token_id}, which is {style}'s {name}; check style=.")
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise file.error(f"has no rank for the byte {missing[0]:#04x}; it may be cut short.")
    added = [AddedToken(name, token_id) for name, token_id in _SPECIAL[style].items()]
    return Description(
        normalizers=(),
        splitters=(components.split_pattern(style, "tiktoken"),),
        model=steps.Bpe(
            tuple(pieces),
            len(pieces),
            ranks=tuple(range(len(pieces))),
            byte_level=True,
            whole_words=True,
        ),
        decoder=ByteLevelDecoder(),
        ops=("bpe_tokenize",),
        **special_tokens.special_fields(tokens, added, source.settings(), file),
    )


def _read_ranks(file: File) -> dict[bytes, int]:
    ranks = {}
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            try:
                token, rank = line.split()
                ranks[base64.b64decode(token, validate=True)] = int(rank)
            except ValueError:
                cause = f"line {number} is not a base64 token and its rank: {line[:60]!r}."
                raise file.error(cause) from None
    return ranks
