"""Compiled patterns against the regex engines of tokenizers and tiktoken."""

import dataclasses
import json
import pathlib
import random
import re

import pytest

import tfpp
from tests import support
from tests.kernel import random_patterns, specs
from tests.marks import exhaustive, slow
from tests.zoo import texts
from tfpp.tokenizers import patterns
from tfpp.tokenizers.description import common_steps, steps
from tfpp.tokenizers.engines import early_stopping, stored_format
from tfpp.tokenizers.patterns.building import BEHAVIORS

KIMI_K2 = (
    r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_WORDS = [
    "<|endoftext|>",
    "[UNK]",
    "a.b@c-d.com",
    "U.S.A.",
    "1.5e-3",
    "(url)",
    "{ a",
    "“b",
    "1234567",
]
_RARE_MATCHES = [
    "@http://a.b/c\n@iS",
    "<br /https://filee.vscode-resource.vscode-cdn.net/>",
    "\x1f",
]
RANDOM_TEXTS = texts.random_texts(300, 1, longest=40)


def published(kind):
    return json.loads(pathlib.Path(support.shared("cases/split_patterns.json")).read_bytes())[kind]


def texts_for(pattern, seed, count=12):
    fragments = [*_WORDS, *(f"{char}a" for char in sorted(set(pattern))[-10:])]
    fixed = ["".join(_WORDS), *_RARE_MATCHES, "one two three, four five six seven eight nine ten"]
    return fixed + texts.random_texts(count, seed, fragments, longest=30)


@pytest.mark.parametrize("shift", [slow(0), *map(exhaustive, range(1, len(BEHAVIORS)))])
def test_published_patterns_split_as_in_tokenizers(shift):
    """The patterns take the behaviors in turn, so all shifts together try every pair."""
    for seed, pattern in enumerate(published("must_work")):
        behavior = BEHAVIORS[(seed + shift) % len(BEHAVIORS)]
        for invert in (False, True):
            path = specs.around(specs.split(pattern, behavior, invert))
            specs.assert_exact(path, texts_for(pattern, f"{seed}{behavior}{invert}"), pattern, [1])


@pytest.mark.slow
def test_published_patterns_replace_as_in_tokenizers():
    for seed, pattern in enumerate(published("must_work")):
        for new in ("", "é "):
            # The oracle's ByteLevel panics on text that is inserted at the very start.
            options = {"pre_tokenizer": None} if pattern == "^" else {}
            path = specs.around(normalizers=[specs.replace(pattern, new)], **options)
            specs.assert_exact(path, texts_for(pattern, seed), pattern, [1])


def test_other_published_patterns_are_exact_or_refused():
    for pattern in published("may_be_refused"):
        path = specs.around(specs.split(pattern))
        try:
            specs.assert_exact(path, [*texts_for(pattern, 0), "www.a.com/x http://b.org"], pattern)
        except tfpp.ConfigError as error:
            assert re.search(r"with (a lookahead|the backref|the escape|more than)", str(error))


@pytest.mark.parametrize("seeds", [range(20), exhaustive(range(20, 150))], ids=str)
@pytest.mark.parametrize(
    "compare", [random_patterns.compare_with_tokenizers, random_patterns.compare_with_tiktoken]
)
def test_random_patterns(compare, seeds):
    compared = sum(map(compare, seeds))
    assert compared > len(seeds) / 4


@pytest.mark.parametrize("seeds", [range(5), exhaustive(range(5, 40))], ids=str)
def test_chains_of_random_patterns(seeds):
    for seed in seeds:
        random_patterns.compare_chain_with_tokenizers(seed)


@pytest.mark.parametrize("name", ["llama3", exhaustive("o200k")])
def test_a_match_that_depends_on_text_far_ahead(name):
    """The sweep cuts a text into parts, and these runs are longer than a part."""
    rng = random.Random(name)
    runs = [" " * 900, "\u2003" * 400, "7" * 1000, "A" * 700, "\n", "\r", "a", "'s", "."]
    sample = ["".join(rng.choices(runs, k=rng.randint(1, 9))) for _ in range(40)]
    specs.assert_exact(specs.around(specs.split(common_steps.PATTERNS[name])), sample, limits=())


@pytest.mark.parametrize(
    "pattern", [KIMI_K2, *(slow(f"(?:{pattern})") for pattern in common_steps.PATTERNS.values())]
)
def test_tiktokens_patterns(pattern):
    assert isinstance(patterns.splitter(pattern, "tiktoken"), steps.SplitRegex)
    random_patterns.assert_splits_as_tiktoken(pattern, RANDOM_TEXTS)


def test_known_patterns_get_their_scanners():
    for name, pattern in common_steps.PATTERNS.items():
        assert patterns.splitter(pattern, "tiktoken").name == name
    assert isinstance(patterns.splitter(common_steps.PATTERNS["cl100k"]), steps.SplitRegex)


@pytest.mark.parametrize(
    "pattern, construct",
    [
        (r"(a)\1", r"the backreference \1"),
        (r"(?=ab)a", "a lookahead that is not of one character"),
        (r"(?<=ab)c", "a lookbehind that is not of one character"),
        (r"\Ga", r"the escape \G"),
        (r"(?:ab)++", "a possessive quantifier or atomic group"),
        (r"(a*)*", "a repeat, *, of something that can match nothing"),
        (r"(?i)é", "(?i) on characters beyond ASCII"),
        (r"(?i:ss)", "(?i) on 'ss'"),
        (r"(?x)a b", "the flag (?x)"),
        (r"(?#note)a", "the group (?#"),
        (r"\p{Klingon}", r"the class \p{Klingon}"),
        (r"(a", "a ( that is never closed"),
        (r"[a", "a [ that is never closed"),
        ("a" * 10_001, "a length of 10,001 characters"),
        ("(" * 99 + ")" * 99, "more than 40 levels of nesting"),
        (r"(a{999}){999}", "more than 20,000 parts"),
        (r"[ab]*a[ab]{30}", "more than 4,096 states"),
        slow(r"(?:a?b?c?){1}" * 700 + "d", "more than 2,000,000 steps"),
        ("".join(map(chr, range(0x4E00, 0x4F00))), "more than 255 kinds of character"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_refusal_names_the_construct(pattern, construct):
    with pytest.raises(tfpp.ConfigError, match=f"Split pattern .* with {re.escape(construct)}"):
        tfpp.get_tokenizer(specs.around(specs.split(pattern)))


@pytest.mark.parametrize(
    "pattern, unit",
    [
        (r"\s+$", " "),
        slow(r"(?<!x)\s*\n|\s", " "),
        exhaustive(r"(?:abc)+d|b", "abc"),
        exhaustive(r"\p{Han}+1|中", "中"),
    ],
)
def test_a_search_that_fails_far_ahead_is_not_repeated(pattern, unit):
    """Searching anew from each character would take hours."""
    path = specs.around(specs.split(pattern))
    specs.assert_exact(path, [unit * 900 + end + unit * 700 for end in "x\nd1"], pattern)
    (ids,) = specs.tokenize(path, [unit * (3_000_000 // len(unit.encode())) + "x"])
    assert len(ids) == 3_000_001


def test_a_pattern_with_more_states_than_the_sweep_has():
    rng = random.Random(0)
    runs = [" " * rng.choice([1, 5, 250, 300, 301, 700]) + rng.choice("a\n1") for _ in range(60)]
    specs.assert_exact(specs.around(specs.split(r"\s{300}(?!\S)|\s{1,2}|\w+")), ["".join(runs)])


@pytest.mark.parametrize("name", common_steps.PATTERNS)
def test_scanners_equal_compiled_patterns_even_on_bytes_that_are_no_text(name):
    rng = random.Random(name)
    data = [bytearray(text.encode()) for text in texts.random_texts(400, name, _WORDS)]
    for text in filter(None, data[200:]):
        text[rng.randrange(len(text))] = rng.randrange(0x80, 0x100)
    data = list(map(bytes, data))
    compiled = patterns.splitter(f"(?:{common_steps.PATTERNS[name]})", "tiktoken")
    description = tfpp.get_tokenizer(specs.around()).description
    stored = stored_format.serialize(dataclasses.replace(description, splitters=(compiled,)))
    assert specs.run_constant(stored, data) == specs.run_constant(specs.with_scanner(name), data)


@pytest.mark.parametrize(
    "splits, stops_early",
    [
        ([specs.split(KIMI_K2)], True),
        ([specs.split(r"\p{N}{1,3}"), specs.split(r" ?\p{L}+|\s+")], True),
        ([specs.split(r"\p{L}+(?: \p{L}+)*")], False),
        ([specs.split(r"\w+$"), specs.split(r"\s+")], False),
        ([specs.split(r"\w+", "MergedWithNext")], False),
    ],
)
def test_early_stopping_needs_a_cut_that_no_match_crosses(splits, stops_early):
    path = specs.around(*splits)
    assert early_stopping.can_cut_at_spaces(tfpp.get_tokenizer(path).description) == stops_early
    specs.assert_exact(path, ["a" * n + " bc de" * 20 for n in range(30)], limits=range(1, 20))
