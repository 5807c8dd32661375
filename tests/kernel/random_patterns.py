"""Compares random patterns with both oracles: `python -m tests.kernel.random_patterns COUNT`."""

import collections
import contextlib
import dataclasses
import random
import re
import sys

import tensorflow as tf
import tiktoken
import tokenizers

import tfpp
from tests.kernel import specs
from tfpp.tokenizers import patterns
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.native import NativeEngine
from tfpp.tokenizers.patterns import building, parser, running, tree
from tfpp.tokenizers.patterns.compiler import compile_tree

_CHARS = "aaabbsSkK  \n\r\t12²._-'é中ſ\u212a\u0301😀"
_ATOMS = [
    *"aabbsK 1é中'-.",
    *r"\s \S \d \D \w \W \n \. \p{L} \P{L} \p{Lu} \p{N} \p{Han} \p{M} \x61 \u4e2d".split(),
    *r"\x{1F600} [[:alpha:]1] []a]".split(),
    *r"[ab] [^a] [a-z] [^\s\p{L}] [\r\n] [\w-] [^\W\d] [\p{L}&&[^a\p{Han}]]".split(),
]
_ANCHORS = r"^ $ \b \B \A \z (?!\S) (?=a) (?![ab]|\d) (?<=a) (?<!\s) (?=\s|$) (?i)".split()
_QUANTIFIERS = "? * + ?? *? +? ?+ *+ ++ {2} {1,3} {2,} {,2} {1,2}? {1,2}+ {2}?".split()


def random_pattern(rng, depth=2):
    def part():
        kind = rng.random()
        if kind < 0.1:
            return rng.choice(_ANCHORS)
        atom = rng.choice(_ATOMS)
        if kind < 0.3 and depth:
            opening = rng.choice(["(", "(?:", "(?:", "(?:", "(?i:", "(?>"])
            atom = f"{opening}{random_pattern(rng, depth - 1)})"
        return atom + (rng.choice(_QUANTIFIERS) if rng.random() < 0.45 else "")

    options = ("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3)))
    return "|".join(options)


def random_texts(rng, count=30):
    def text(length):
        return "".join(rng.choice(_CHARS) * rng.choice([1, 1, 1, 2, 4]) for _ in range(length))

    words = " ".join(rng.choices(["a", "ab", "bas", "K", "b1a"], k=30))
    return [words, *(text(rng.choice([2, 6, 12, 40])) for _ in range(count))]


def _is_refused(pattern, syntax):
    try:
        patterns.splitter(pattern, syntax)
    except patterns.PatternError:
        return True
    return False


def compare_with_tokenizers(seed):
    """Returns whether the pattern could be compared."""
    rng = random.Random(seed)
    pattern, texts = random_pattern(rng), random_texts(rng)
    if _is_refused(pattern, "tokenizers"):
        return False
    try:
        regex = tokenizers.Regex(pattern)
    except Exception:
        return False
    split = specs.split(pattern, rng.choice(building.BEHAVIORS), rng.random() < 0.5)
    order = rng.choice([[split], [split], [specs.BYTES, split]])
    specs.assert_exact(specs.around(*order), texts, (seed, order))

    automaton = compile_tree(parser.parse(pattern, "tokenizers"))
    expected = map(tokenizers.normalizers.Replace(regex, "<>").normalize_str, texts)
    assert [running.replace(automaton, text, "<>") for text in texts] == list(expected), pattern
    return True


def compare_chain_with_tokenizers(seed):
    """Each of several splits must see the words of the one before as texts of their own."""
    rng = random.Random(seed)
    chain = []
    while len(chain) < 3:
        pattern = random_pattern(rng)
        if _is_refused(pattern, "tokenizers") or tree.may_be_empty(
            parser.parse(pattern, "tokenizers")
        ):
            continue
        with contextlib.suppress(Exception):
            tokenizers.Regex(pattern)
            chain.append(specs.split(pattern, rng.choice(building.BEHAVIORS), rng.random() < 0.3))
    texts = ["".join(random_texts(rng))[: rng.choice([30, 100, 600])] for _ in range(6)]
    specs.assert_exact(specs.around(*chain), texts, (seed, chain), limits=())
    return True


def assert_splits_as_tiktoken(pattern, texts):
    """With each pair of bytes as a token, the ids show nearly every cut."""
    used = sorted(set("".join(texts).encode()))
    pieces = [bytes([a]) for a in range(256)] + [bytes([a, b]) for a in used for b in used]
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    oracle = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    description = dataclasses.replace(
        tfpp.get_tokenizer(specs.around()).description,
        splitters=(patterns.splitter(pattern, "tiktoken"),),
        model=steps.Bpe(tuple(pieces), len(pieces), ranks=tuple(ranks.values()), byte_level=True),
    )
    ids, splits, _, _ = NativeEngine(description).tokenize(
        tf.constant(texts), parse_special=False, limit=None, with_offsets=False
    )
    for text, row in zip(texts, tf.RaggedTensor.from_row_splits(ids, splits).to_list()):
        assert row == oracle.encode_ordinary(text), (pattern, text)


def compare_with_tiktoken(seed):
    rng = random.Random(seed)
    pattern, texts = random_pattern(rng), random_texts(rng)
    # tiktoken itself fails on an empty match.
    if _is_refused(pattern, "tiktoken") or tree.may_be_empty(parser.parse(pattern, "tiktoken")):
        return False
    assert_splits_as_tiktoken(pattern, texts)
    return True


def main(count):
    outcomes = collections.Counter()
    for compare in (compare_with_tokenizers, compare_chain_with_tokenizers, compare_with_tiktoken):
        for seed in range(count):
            try:
                outcomes[compare.__name__, "equal" if compare(seed) else "refused"] += 1
            except AssertionError as error:
                outcomes[compare.__name__, "DIFFERENT"] += 1
                print(str(error)[:600])
            except BaseException as error:  # A panic in Rust is no Exception.
                if not re.search("retry-limit|Backtrack", str(error)):
                    raise
                outcomes[compare.__name__, "too slow for the oracle"] += 1
    print(
        *(f"{name}: {count} {kind}" for (name, kind), count in sorted(outcomes.items())), sep="\n"
    )
    return any(kind == "DIFFERENT" for _, kind in outcomes)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
