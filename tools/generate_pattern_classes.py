"""Writes tfpp/tokenizers/patterns/classes.json by asking each regex engine about every code point.

Run `python tools/generate_pattern_classes.py` after changing the pinned version of tokenizers or
tiktoken.
"""

from __future__ import annotations

import contextlib
import json
import pathlib
from typing import Callable

import numpy as np
import regex
import tiktoken
from tokenizers import Regex, normalizers, pre_tokenizers

OUTPUT = pathlib.Path(__file__).parent.parent / "tfpp/tokenizers/patterns/classes.json"
EVERYTHING = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
PROPERTIES = """
    L Letter Lu Uppercase_Letter Ll Lowercase_Letter Lt Lm Lo LC M Mark Mn Nonspacing_Mark Mc Me
    N Number Nd Decimal_Number Nl No P Punctuation Pc Pd Ps Pe Pi Pf Po S Symbol Sm Sc Sk So
    Z Separator Zs Zl Zp Cc Control Cf Alphabetic Uppercase Lowercase Cased White_Space Ideographic
    Emoji Emoji_Presentation Extended_Pictographic ASCII Alpha Alnum Digit Punct Space Upper Lower
    Common Inherited Latin Greek Cyrillic Armenian Georgian Hebrew Arabic Syriac Thaana Nko Ethiopic
    Tifinagh Devanagari Bengali Gurmukhi Gujarati Oriya Tamil Telugu Kannada Malayalam Sinhala Thai
    Lao Tibetan Myanmar Khmer Mongolian Han Hiragana Katakana Hangul Bopomofo Yi Cherokee
    Canadian_Aboriginal Javanese Balinese Tagalog Braille
""".split()
POSIX = "alnum alpha ascii blank cntrl digit lower punct space upper word xdigit".split()


def bounds(text: str) -> list[int]:
    """Returns the start and the end of each run of code points."""
    mask = np.zeros(0x110001, bool)
    mask[np.frombuffer(text.encode("utf-32-le"), np.uint32)] = True
    return np.flatnonzero(np.diff(mask, prepend=False)).tolist()


def match_in_oniguruma(pattern: str, text: str) -> str:
    return normalizers.Replace(Regex(f"(?:(?!{pattern})(?m:.))+"), "").normalize_str(text)


def match_in_fancy_regex(pattern: str, text: str) -> str:
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    # tiktoken drops whatever its pattern does not match.
    return encoding.decode(encoding.encode(text))


def find_classes(keep_matches: Callable[[str, str], str]) -> dict[str, list[int]]:
    """Returns each named class, given a function that keeps only a pattern's matches in a text."""
    found = {name: keep_matches(rf"\p{{{name}}}", EVERYTHING) for name in ("C", "Cn", "Co")}
    # Skipping unassigned and private characters saves most of the time. Those set aside for emoji
    # stay, since some classes have them.
    unused = {*found["Cn"], *found["Co"]} - set(regex.findall(r"\p{ExtPict}", EVERYTHING))
    used = "".join(char for char in EVERYTHING if char not in unused or "\U0001f000" <= char < "𠀀")
    patterns = {name: rf"\p{{{name}}}" for name in PROPERTIES}
    patterns.update({f"[:{name}:]": f"[[:{name}:]]" for name in POSIX})
    # Oniguruma's \w has six more members outside brackets than inside.
    patterns.update({name: name for name in (r"\s", r"\d", r"\w", r"[\w]", r"\h")})
    for name, pattern in patterns.items():
        with contextlib.suppress(ValueError):  # tiktoken lacks some names
            found[name] = keep_matches(pattern, used)
    return {name.lower().replace("_", ""): bounds(text) for name, text in found.items()}


def main() -> None:
    tables = {
        f"{syntax} {name}": table
        for syntax, keep_matches in [
            ("tokenizers", match_in_oniguruma),
            ("tiktoken", match_in_fancy_regex),
        ]
        for name, table in find_classes(keep_matches).items()
    }
    # The pre-tokenizer Whitespace has a third engine. After "a", a word character joins it.
    split = pre_tokenizers.Whitespace().pre_tokenize_str
    joining = (char for char in EVERYTHING if split(f"a{char}")[0][1] == (0, 2))
    tables["Whitespace word"] = bounds("".join(joining))
    first_names: dict[tuple[int, ...], str] = {}
    lines = []
    for name, table in tables.items():
        first = first_names.setdefault(tuple(table), name)
        value = json.dumps(table if first == name else first, separators=(",", ":"))
        lines.append(f"{json.dumps(name)}:{value}")
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
