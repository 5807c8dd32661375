"""`regex_tokenize` against Python's `re`."""

import re

import pytest
import tensorflow as tf

import tfpp
from tests.support import plain, run
from tests.zoo import texts

RULES = [
    [],
    [(r"\s+", " ")],
    [(r"'", " '  "), (r'"', ""), (r"([.,()!?])", r" \1 "), (r"<br />|[;:]", " ")],
    [(r"([a-z])([A-Z])", r"\1 \2"), (r"\d+", "0"), (r"(0) (\w)?", r"\2\\\1")],
    [(r"([一-鿿])", r" \1 "), (r"(?s)\bcat.", "$1&"), (r"(?m)^.", ""), (r"[^\x00-\x7f]{2}", "é ")],
]


def expected_tokens(rules, text):
    for pattern, replacement in rules:
        # RE2's \s lacks the vertical tab.
        text = re.sub(pattern.replace(r"\s", r"[ \t\n\f\r]"), replacement, text, flags=re.ASCII)
    return [word.encode() for word in text.split(" ") if word]


@pytest.mark.parametrize("rules", RULES)
def test_equals_pythons_re(rules):
    samples = texts.random_texts(500, seed=6) + texts.sweep(texts.CODE_POINTS[:0x10000], 512)
    actual = run(f"regex_tokenize({rules!r})", text=samples)["labels"]
    assert actual == [expected_tokens(rules, text) for text in samples]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (tf.constant(" a|b  c\n"), [b"a", b"b", b"c\n"]),
        (tf.constant(""), []),
        (tf.constant([], tf.string), []),
        (tf.constant(["", " "]), [[], []]),
        (tf.constant([["a|b", ""], ["", "c"]]), [[[b"a", b"b"], []], [[], [b"c"]]]),
        (tf.ragged.constant([["a|b"], []]), [[[b"a", b"b"]], []]),
        (tf.constant(b"a\xff|\xe2\x82"), ["a�".encode(), "�".encode()]),
    ],
)
def test_any_shape(text, expected):
    preprocess = tfpp.get_preprocess_fn("regex_tokenize([('[|]', ' ')])")
    for function in (preprocess, tf.function(preprocess)):
        assert plain(function({"text": text}))["labels"] == expected


def test_later_ops_take_its_key_and_no_tokenizer(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r}, outkey='words')|regex_tokenize([], outkey='words')"
    result = run(f"{pp}|truncate(2)|add_token('<s>')|pad(4)", text="x y z")
    assert result == {"text": "x y z", "words": [b"<s>", b"x", b"y", b""]}
    with pytest.raises(tfpp.ConfigError, match="no tokenizer op before it writes 'words'"):
        tfpp.get_preprocess_fn(f"{pp}|add_cls")


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ([("(a", "")], r"'\(a' is not an RE2 pattern.*missing \)"),
        ([("a(?=b)", "")], "no lookaround"),
        ([(r"(a)\1", "")], "no backreferences"),
        ([("(a)(?:b)", r"\2")], "names a group that"),
        ([("(a)", r"\g<1>")], r"holds \\g"),
        ([("a", r"\n")], r"holds \\n"),
        ([("a", "b\\")], "RE2 knows only"),
        (("ab", "cd"), "list of .* pairs"),
        ("a", "list of .* pairs"),
        ([("a", 1)], "list of .* pairs"),
        (None, "list of .* pairs"),
    ],
)
def test_mistakes_fail_when_built(patterns, message):
    with pytest.raises(tfpp.ConfigError, match=f"regex_tokenize: .*{message}"):
        tfpp.get_preprocess_fn(f"regex_tokenize({patterns!r})")


@pytest.mark.parametrize(
    ("pattern", "replacement", "text", "ours", "pythons"),
    [
        (r"\w", "x", "né", "xé", "xx"),
        (r"\s", "_", "a\vb", "a\vb", "a_b"),
        (r"a$", "x", "a\n", "a\n", "x\n"),
        (r"b*", "-", "abc", "-a-c-", "-a--c-"),
        (r"a", r"<\0>", "a", "<a>", "<\0>"),
    ],
)
def test_differences_from_pythons_re(pattern, replacement, text, ours, pythons):
    assert re.sub(pattern, replacement, text) == pythons
    assert run(f"regex_tokenize({[(pattern, replacement)]!r})", text=text)["labels"] == [
        ours.encode()
    ]
