"""Turns a vocabulary and a list of merges into the tables that a model step holds."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Sequence

from tfpp.tokenizers.description import byte_level
from tfpp.tokenizers.sources.model_files import ModelFile


def tokens_by_id(ids: Mapping[str, int], file: ModelFile) -> list[str]:
    """Checks a vocabulary, and returns each id's token, or "" for an id that no token has."""
    if not ids:
        raise file.error("must map each token to an id, but has no token.")
    for token, id_ in ids.items():
        if type(id_) is not int or id_ < 0:
            raise file.error(
                f"must map each token to an id, a whole number from 0, but gives {token!r} "
                f"the value {reprlib.repr(id_)}."
            )
    count = max(ids.values()) + 1
    file.check_size(count)
    tokens = [""] * count
    for token, id_ in ids.items():
        if tokens[id_]:
            raise file.error(f"gives both {tokens[id_]!r} and {token!r} the id {id_}.")
        tokens[id_] = token
    return tokens


def to_pieces(tokens: Iterable[str], *, is_byte_level: bool = False) -> tuple[bytes, ...]:
    """Returns the bytes of text that each token matches."""
    return tuple(map(byte_level.to_bytes if is_byte_level else str.encode, tokens))


def merge_ids(
    merges: Iterable[Sequence[str]], ids: Mapping[str, int], file: ModelFile, prefix: str = ""
) -> tuple[int, ...]:
    """Returns the ids of the left, right and merged token of each merge, as one flat tuple.

    A right token loses its `prefix`, such as "##", when it merges.
    """
    result: list[int] = []
    for left, right in merges:
        try:
            result += ids[left], ids[right], ids[left + right[len(prefix) :]]
        except KeyError as error:
            raise file.error(
                f"merges {left!r} with {right!r}, but the vocabulary lacks {error}. "
                "Check that both belong to the same model, and num_merges."
            ) from None
    file.check_size(len(result) // 3)
    return tuple(result)
