"""Texts on which tokenizers are compared with their oracles."""

import json
import random

from tests.support import shared

CODE_POINTS = [code for code in range(0x110000) if not 0xD800 <= code < 0xE000]

_FRAGMENTS = [
    *"the of cat Sat ing HTTPServer camelCase a I x s t ll re Dr No pp U.S e.g".split(),
    *"7 42 2026 3.14".split(),
    *[" "] * 12,
    *["  ", "    ", "\n\n", "\r\n", " \n", *"\n\r\t\x0b\x1c\x85\xa0\u3000"],
    *"' 's 'S 'll 'VE 'ſ n't . .. ... , - -- / \" ` `` ! ? ( ] < > | & # ## @ _ $ % </w>".split(),
    *"\0\x07\x7f\xad\u200b\u200c\u200d\ufeff\ufffd\ue000\u2028\u2581\u0120",
    # Marks of several classes, and characters that fold, compose or join graphemes.
    *"\u0301\u0323\u0308\u0345\u0334\u094d\u093c\u093f\u302e\U0001d165\ufe0f\uff9e\u0600\u0e33",
    *"éÉßİıΣςǅǄﬁª²½µ…™Åｱ‼©क़कषяЯ中文한\u1100\u1161\u11a8٣५Ⅷ😀🇩𝒜\U00020000\U0002b820",
]
COMMON_CHARS = set("".join(_FRAGMENTS))


def random_texts(count, seed, extra_fragments=(), longest=24):
    """Seeded texts made of the fragments on which tokenizers differ."""
    rng = random.Random(seed)
    extra = rng.sample(list(extra_fragments), min(len(extra_fragments), 30))

    def fragment():
        kind = rng.random()
        if kind < 0.03:
            return chr(rng.choice(CODE_POINTS[: rng.choice([0x3000, 0x1F000])]))
        if kind < 0.12 and extra:
            token = rng.choice(extra)
            return rng.choice([token, token, token, token[1:], token[:-1], token.upper()])
        return rng.choice(_FRAGMENTS) * rng.choice([1, 1, 1, 1, 2, 3])

    return ["".join(fragment() for _ in range(rng.randint(0, longest))) for _ in range(count)]


def sweep(code_points=CODE_POINTS, per_text=32):
    """Texts with each code point between letters, and after a space."""
    chars = [chr(code) for code in code_points]
    return [
        "".join(f"a{char}b {char}" for char in chars[start : start + per_text])
        for start in range(0, len(chars), per_text)
    ]


def hard_cases():
    """Texts on which some widely used tokenizer goes wrong; see test_hard_inputs.py."""
    with open(shared("cases/tokenize.jsonl"), encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
