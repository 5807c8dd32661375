"""Writes tfpp/tokenizers/description/unicode_tables.json.

The libraries that tfpp must agree with follow several versions of Unicode, none of them necessarily
that of the user's Python. So each library is asked about every code point. Run `python
tools/generate_unicode_tables.py` after changing the pinned version of one of them.
"""

from __future__ import annotations

import json
import pathlib
import unicodedata
from collections.abc import Iterable
from typing import Any, Callable

import regex
import tensorflow as tf
import tensorflow_text
import tiktoken
from huggingface_hub import hf_hub_download
from tensorflow_text.python.ops.bert_tokenizer import BasicTokenizer
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from tfpp.tokenizers.description.unicode import Ranges, ranges_of

OUTPUT = pathlib.Path(__file__).parent.parent / "tfpp/tokenizers/description/unicode_tables.json"
CHARS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
EVERYTHING = "".join(CHARS)
PATTERN_CLASSES = {
    "letters": r"\p{L}",
    "numbers": r"\p{N}",
    "spaces": r"\s",
    "upper": r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    "lower": r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
}


def chars_where(test: Callable[[str], object]) -> Ranges:
    return ranges_of(filter(test, CHARS))


def is_hangul_syllable(char: str) -> bool:
    """The kernel decomposes these by arithmetic."""
    return "\uac00" <= char <= "\ud7a3"


def changes(results: Iterable[str]) -> dict[str, str]:
    pairs = zip(CHARS, results)
    return {old: new for old, new in pairs if new != old and not is_hangul_syllable(old)}


def combining_classes(nfd: Callable[[str], str]) -> list[int]:
    """Unicode never changes a class, so Python's holds for each mark that the library knows."""
    table = []
    for char in CHARS:
        if unicodedata.combining(char) and nfd(char) == char:
            # A mark that the library does not know keeps the two around it from swapping.
            probe = f"\u0345{char}\u0334"
            if nfd(probe) != probe:
                table += [ord(char), unicodedata.combining(char)]
    return table


def compositions() -> list[int]:
    table = []
    for char in CHARS:
        parts = unicodedata.decomposition(char).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            pair = [int(part, 16) for part in parts]
            if normalizers.NFC().normalize_str("".join(map(chr, pair))) == char:
                table += [*pair, ord(char)]
    return table


def bert_step(**enabled: bool) -> Callable[[str], str]:
    steps = dict.fromkeys(
        ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False
    )
    return normalizers.BertNormalizer(**{**steps, **enabled}).normalize_str


def hugging_face_tables() -> dict[str, Any]:
    def splits_into(count: int, splitter: Any) -> Ranges:
        return chars_where(lambda char: len(splitter.pre_tokenize_str(f"a{char}a")) == count)

    nfd = normalizers.NFD().normalize_str
    clean, chinese = bert_step(clean_text=True), bert_step(handle_chinese_chars=True)
    strip = bert_step(strip_accents=True)
    single_word = Tokenizer(models.WordLevel({"?": 0, "<w>": 1}, "?"))
    single_word.add_tokens([AddedToken("<w>", single_word=True)])
    tables = {
        "whitespace": splits_into(2, pre_tokenizers.WhitespaceSplit()),
        "digits": splits_into(3, pre_tokenizers.Digits()),
        "word_chars": chars_where(lambda char: 1 not in single_word.encode(f"<w>{char}").ids),
        "bert_punctuation": splits_into(3, pre_tokenizers.BertPreTokenizer()),
        "bert_controls": chars_where(lambda char: not clean(char)),
        "bert_chinese": chars_where(lambda char: chinese(char) != char),
        "bert_accents": chars_where(lambda char: nfd(char) == char and not strip(char)),
        "marks": chars_where(lambda char: not normalizers.StripAccents().normalize_str(char)),
        "lowercase": changes(map(normalizers.Lowercase().normalize_str, CHARS)),
        "nfd": changes(map(nfd, CHARS)),
        "nfkd": changes(map(normalizers.NFKD().normalize_str, CHARS)),
        "combining": combining_classes(nfd),
        "compositions": compositions(),
    }
    for name, pattern in PATTERN_CLASSES.items():
        rest = normalizers.Replace(Regex(pattern), "").normalize_str(EVERYTHING)
        tables[f"tokenizers_{name}"] = ranges_of(set(CHARS) - set(rest))
    return tables


def grapheme_tables() -> dict[str, Any]:
    # T5's normalizer turns the cluster ª + accent into a bare "a" only if nothing else joins it.
    t5 = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    normalize = t5.normalizer.normalize_str
    cluster = "ª\u0301"
    properties = {
        "controls": r"[\p{GCB=Control}\r\n]",
        "spacing_marks": r"\p{GCB=SpacingMark}",
        "pictographs": r"\p{Extended_Pictographic}",
        "consonants": r"\p{InCB=Consonant}",
        "linkers": r"\p{InCB=Linker}",
    }
    return {
        "grapheme_extenders": chars_where(
            lambda c: normalize(f"{cluster}{c}").startswith("a\u0301")
        ),
        "grapheme_prepends": chars_where(lambda c: normalize(f"{c}{cluster}").endswith("a\u0301")),
        **{f"grapheme_{k}": ranges_of(regex.findall(p, EVERYTHING)) for k, p in properties.items()},
    }


def tiktoken_tables() -> dict[str, Any]:
    tables = {}
    for name, pattern in PATTERN_CLASSES.items():
        ranks = {bytes([byte]): byte for byte in range(256)}
        encoding = tiktoken.Encoding(
            name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
        )
        # tiktoken drops whatever its pattern does not match.
        tables[f"tiktoken_{name}"] = ranges_of(encoding.decode(encoding.encode(EVERYTHING)))
    return tables


def tf_text_tables() -> dict[str, Any]:
    def texts(tensor: tf.Tensor) -> list[str]:
        return [item.decode() for item in tensor.numpy()]

    def matching(pattern: str) -> Ranges:
        matches = tf.strings.regex_full_match(CHARS, pattern).numpy()
        return ranges_of(char for char, match in zip(CHARS, matches) if match)

    def nfd(text: Any) -> tf.Tensor:
        return tensorflow_text.normalize_utf8(text, "NFD")

    folded = changes(texts(nfd(tensorflow_text.case_fold_utf8(CHARS))))
    counts = BasicTokenizer().tokenize([f"a{c}a" for c in CHARS]).row_lengths()
    return {
        "tf_text_fold": {old: new for old, new in folded.items() if new},
        "tf_text_ignored": ranges_of(old for old, new in folded.items() if not new),
        "tf_text_combining": combining_classes(lambda text: texts(nfd([text]))[0]),
        "tf_text_accents": matching(r"\p{Mn}"),
        "tf_text_spaces": matching(r"\p{Cc}|\p{Cf}|\s"),
        "tf_text_isolated": ranges_of(c for c, count in zip(CHARS, counts.numpy()) if count == 3),
    }


def main() -> None:
    tables = {**hugging_face_tables(), **grapheme_tables(), **tiktoken_tables(), **tf_text_tables()}
    lines = [f'"{name}":{json.dumps(t, separators=(",", ":"))}' for name, t in tables.items()]
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
