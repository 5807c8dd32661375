"""Builds the steps that several file formats share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfpp.tokenizers.description import steps, unicode

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_NOT_WORD = r"[^\r\n\p{L}\p{N}]"
_LLAMA3_END = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# The well-known split patterns. Both engines have code of their own for each of these.
PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    "llama3": _CONTRACTIONS + "|" + _NOT_WORD + r"?\p{L}+|\p{N}{1,3}" + _LLAMA3_END,
    "qwen": _CONTRACTIONS + "|" + _NOT_WORD + r"?\p{L}+|\p{N}" + _LLAMA3_END,
    "o200k": f"{_NOT_WORD}?{_UPPER}*{_LOWER}+{_CONTRACTIONS}?"
    f"|{_NOT_WORD}?{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    # These two drop what they do not match: whitespace.
    "clip": r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d"
    r"|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+",
    "clip_plain": r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+",
}


def split_pattern(name: str, library: str = "tokenizers") -> steps.SplitPattern:
    """Returns the step for one of `PATTERNS`.

    Args:
        name: The pattern's key.
        library: "tokenizers" or "tiktoken", whose regex engines know different Unicode versions.
    """
    classes = ["letters", "numbers", "spaces", *(["upper", "lower"] if name == "o200k" else [])]
    return steps.SplitPattern(name, *(unicode.table(f"{library}_{kind}") for kind in classes))


def map_chars(
    mapping: Mapping[str, str], removed: unicode.Ranges = (), spaced: unicode.Ranges = ()
) -> steps.MapChars:
    """Returns a step that replaces the keys of `mapping`, and removes or pads other characters."""
    return steps.MapChars(tuple(map(ord, mapping)), tuple(mapping.values()), removed, spaced)


def lowercase() -> steps.MapChars:
    return map_chars(unicode.mapping("lowercase"))


def normal_form(name: str) -> steps.NormalForm:
    """Returns the step for a Unicode normal form: "NFC", "NFD", "NFKC" or "NFKD"."""
    mapping = unicode.mapping("nfkd" if "K" in name else "nfd")
    return steps.NormalForm(
        tuple(map(ord, mapping)),
        tuple(mapping.values()),
        unicode.table("combining"),
        unicode.table("compositions") if name.endswith("C") else (),
    )


def collapse_whitespace(new: str = " ") -> steps.ReplaceRuns:
    """Returns a step that replaces each run of whitespace with `new`."""
    return steps.ReplaceRuns(unicode.table("tokenizers_spaces"), 1, new)


def bert_normalizers(
    lower_case: bool, strip_accents: bool | None, clean: bool = True, space_chinese: bool = True
) -> tuple[steps.Normalizer, ...]:
    """Returns the steps of Hugging Face's BertNormalizer.

    Args:
        lower_case: Whether to lower-case the text.
        strip_accents: Whether to remove accents. None follows `lower_case`.
        clean: Whether to remove control characters and turn all whitespace into spaces.
        space_chinese: Whether to put spaces around each Chinese character.
    """
    removed = unicode.table("bert_controls") if clean else ()
    spaces = set(unicode.chars_in(unicode.table("whitespace"))) if clean else set()
    # Removal wins over replacement. No whitespace lies past U+3000, so the ranges stop there.
    spaces -= {" ", *unicode.chars_in(tuple(min(bound, 0x3001) for bound in removed))}
    spaced = unicode.table("bert_chinese") if space_chinese else ()
    result: list[steps.Normalizer] = [
        map_chars(dict.fromkeys(sorted(spaces), " "), removed, spaced)
    ]
    if lower_case if strip_accents is None else strip_accents:
        result += [normal_form("NFD"), steps.MapChars(removed=unicode.table("bert_accents"))]
    if lower_case:
        result.append(lowercase())
    return tuple(result)


def bert_splitter() -> steps.SplitChars:
    return steps.SplitChars(unicode.table("whitespace"), unicode.table("bert_punctuation"))


def tf_text_normalizers(lower_case: bool) -> tuple[steps.Normalizer, ...]:
    """Returns the steps of tf.text's BertTokenizer: NFKC case folding, NFD, and removing marks."""
    if not lower_case:
        return ()
    return (
        map_chars(unicode.mapping("tf_text_fold"), unicode.table("tf_text_ignored")),
        steps.NormalForm((), (), unicode.table("tf_text_combining")),
        steps.MapChars(removed=unicode.table("tf_text_accents")),
    )


def tf_text_splitter() -> steps.SplitChars:
    return steps.SplitChars(unicode.table("tf_text_spaces"), unicode.table("tf_text_isolated"))


def split_before_marker(
    pieces: Sequence[bytes], marker: str, *, counts_words: bool
) -> tuple[steps.Splitter, ...]:
    """Returns a splitter that cuts before each marker that no piece can reach across.

    A SentencePiece model sees a whole text as one word. Cutting it in this way changes no id, and
    lets the engines reuse the ids of words that recur. The result is empty if no cut is safe.
    """
    encoded = marker.encode()
    if encoded not in pieces:
        # The marker would be unknown, and fuse with an unknown character before it.
        return ()
    inner = b"\xff".join(piece for piece in pieces if piece.find(encoded, 1) > 0)
    # The byte before each marker inside a piece, or b"" where another marker is before it.
    before = {part[-1:] for part in inner.split(encoded)[:-1]} - {b"\xff"}
    joining = b"".join(sorted(before))
    return (steps.SplitBeforeMarker(marker, joining, encoded * 2 in inner, counts_words),)


def byte_fallback_ids(ids: Mapping[str, int]) -> tuple[int, ...]:
    """Returns the id of the piece for each of the 256 bytes, such as <0x41>."""
    return tuple(ids.get(f"<0x{byte:02X}>", steps.NO_ID) for byte in range(256))
