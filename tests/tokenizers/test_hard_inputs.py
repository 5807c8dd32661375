"""Inputs on which tokenizers go wrong, and cases where tfpp differs from an oracle on purpose."""

import pytest
import tensorflow as tf
import tokenizers

import tfpp
from tests import support, zoo
from tests.support import hub, run
from tests.zoo import compare, texts

FAMILIES = [
    "bert-base-uncased",
    pytest.param("gpt2", marks=pytest.mark.exhaustive),
    pytest.param("t5-small", marks=pytest.mark.slow),
    "t5.model",
    "small-bpe.model",
    "small-o200k.tiktoken",
]


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("bert-base-uncased", "sun\aflower", [3103, 14156]),
        (
            "bert-base-uncased",
            "Straße wait… 5 µg m²",
            [2358, 27807, 3524, 1529, 1019, 1085, 2290, 7030],
        ),
        ("bert-base-uncased", "ΟΔΟΣ", [1169, 29722, 29730, 29733]),
        ("bert-base-uncased", "я" * 51, [1210] + [17432] * 50),
        ("bert-base-uncased", "caf\ufffd x\ue000y", [24689, 1060, 2100]),
        ("bert-base-uncased", "x\U0002b820y", [100]),
        ("bert-base-uncased", "rain [MASK] today", [4542, 1031, 7308, 1033, 2651]),
        ("bert-base-cased", "cafe\u0301 café", [17287, 28310, 20583]),
        ("gpt2", "one\n\ntwo", [505, 198, 198, 11545]),
        ("gpt2", "left\0right side", [9464, 188, 3506, 1735]),
        ("gpt2", "२०२६", [24231, 101, 24231, 99, 24231, 101, 24231, 105]),
        ("gpt2", "a<|endoftext|>b", [64, 27, 91, 437, 1659, 5239, 91, 29, 65]),
        pytest.param("xlm-roberta-base", "green tea", [50997, 26156], marks=pytest.mark.slow),
    ],
)
def test_known_traps(name, text, ids):
    assert compare.ids_of(zoo.BY_NAME[name], [text]) == [ids]


@pytest.mark.slow
def test_shared_cases():
    for case in texts.hard_cases():
        model = zoo.BY_NAME[case["model"].split("/")[1]]
        assert compare.ids_of(model, [case["text"]], case["parse_special"]) == [case["ids"]], case


@pytest.mark.parametrize("name", FAMILIES)
def test_huge_words(name):
    """Quadratic time on any of these would take minutes."""
    size = 200_000
    huge = [
        "a" * size,
        " " * size + "x",
        "\U00020000" * (size // 4),
        "a" + "\u0301\u0323" * (size // 4),
    ]
    assert not compare.differences(zoo.BY_NAME[name], huge)


@pytest.mark.slow
def test_a_text_past_the_limit_is_refused(tiny_vocab):
    preprocess = tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r})")
    with pytest.raises(tf.errors.InvalidArgumentError, match="limit of 64 MiB"):
        preprocess({"text": tf.constant(b"a" * (2**26 + 1))})
    assert list(preprocess({"text": "cat"})["labels"]) == [6]


@pytest.mark.slow
def test_words_that_overflow_the_cache():
    """Two million ids in words too long for a slot fill the arena, which starts again."""
    words = [
        f"{number:x}qzjxkvwqzjxkvwqzjxkv".translate(str.maketrans("0123456789", "GHIJKLMNOP"))
        for number in range(90_000)
    ]
    sample = [" ".join(words[start : start + 1000] * 2) for start in range(0, len(words), 1000)]
    model = zoo.BY_NAME["small-cl100k.tiktoken"]
    assert compare.ids_of(model, sample) == model.oracle.encode(sample, False)


def test_unigram_finds_no_special_token_in_ordinary_text():
    oracle = tokenizers.Tokenizer.from_file(hub("google-t5/t5-small", "tokenizer.json"))
    oracle.encode_special_tokens = True
    assert 1 in oracle.encode("go </s> on", add_special_tokens=False).ids
    expected = zoo.BY_NAME["t5.model"].oracle.encode_plain("go </s> on")
    assert run(f"sp_tokenize({support.t5()!r})", text="go </s> on")["labels"] == expected


def test_offsets_stay_right_after_a_removed_first_character():
    result = run(f"sp_tokenize({support.t5()!r}, offsets_key='o')", text="\x01green tea")
    assert result["o"] == [[1, 6], [7, 10]]


def test_offsets_stay_right_after_a_byte_that_the_vocabulary_lacks():
    pp = zoo.BY_NAME["SmolLM2-135M-Instruct"].pp(offsets_key="o")
    assert run(pp, text="\x04!")["o"] == [[1, 2]]


def test_moses_leaves_its_own_marker_word_alone():
    model = zoo.BY_NAME["small-biogpt"]
    assert model.oracle.reference.moses_tokenize("DOTMULTI", "en") == ["."]
    tokens = run(model.pp(return_tokens=True), text="DOTMULTI")["labels"]
    assert [token.decode() for token in tokens] == model.oracle.reference.bpe("DOTMULTI").split()
