"""Each model of the zoo against its oracle. exactness.py runs the same at full size."""

import random

import pytest
import tensorflow as tf

import tfpp
from tests import support, zoo
from tests.zoo import compare, oracles, texts

# The first planes, where nearly all assigned characters are, are sampled more densely.
CODE_POINTS = texts.CODE_POINTS[:0x3400] + texts.CODE_POINTS[0x3400:0x20000:53]
CODE_POINTS += texts.CODE_POINTS[0x20000::997]


@pytest.fixture(scope="module", params=zoo.PARAMS)
def model(request):
    return request.param


def random_texts(model, count, **options):
    return texts.random_texts(count, 0, compare.added_tokens(model), **options)


def test_random_texts(model):
    assert compare.differences(model, random_texts(model, 400))[:3] == []


def test_code_points(model):
    assert compare.differences(model, texts.sweep(CODE_POINTS))[:1] == []


def test_shared_corpora_and_cases(model):
    sample = [case["text"] for case in texts.hard_cases()] + support.corpus("captions")[:100]
    sample += support.corpus("documents")[:4] + support.corpus("multilingual")[:100]
    assert compare.differences(model, sample)[:1] == []


def test_long_text(model):
    """Long enough for sentencepiece's running score to lose precision, and to start again."""
    rng = random.Random(0)
    words = ["aaa", "....", "1000000", "hahaha", "-----", "!!!", "the", "zzzzz", "ababab", "===="]
    # Ties after other parts of a word, and after runs of unknown characters.
    words += ["table1000000", "(zzzzz),....", "a-----b=====c", "{{{}}}", "𠀀𠀁𠀂aaa", "x{aaa"]
    assert compare.differences(model, [" ".join(rng.choices(words, k=6000))])[:1] == []


def test_long_words(model):
    """Words on either side of each size at which the cache or the merging changes its method."""
    sizes = [14, 15, 16, 17, 99, 100, 101, 127, 128, 129, 254, 255, 256, 257, 1000]
    words = [(unit * size)[:size] for unit in ["a", "the", "я", " ", "9", "'s"] for size in sizes]
    assert compare.differences(model, [f"{word} {word} x" for word in words])[:1] == []


def test_stopping_early_changes_no_id(model):
    rng = random.Random(0)
    pieces = random_texts(model, 300, longest=4)
    sample = [" a b ".join(rng.sample(pieces, 12)) for _ in range(40)] + ["a" + " " * 300 + "b c"]
    expected = model.oracle.encode(sample, True)
    for length in (0, 1, 7):
        pp = f"{model.pp(parse_special=True)}|truncate({length})"
        result = tfpp.get_preprocess_fn(pp, batched=True)({"text": sample})
        assert result["labels"].to_list() == [ids[:length] for ids in expected]


def test_invalid_utf8(model):
    broken = [
        b"a\xffb",
        b"\x80",
        b"caf\xc3",
        b"\xe2\x82 x",
        b"\xed\xa0\x80",
        b"\xf0\x9f\x98 \xc0\xaf",
    ]
    path, options = model.arguments
    tokenizer = tfpp.get_tokenizer(path, **options)
    if getattr(tokenizer.description.model, "byte_level", False):
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        result = tfpp.get_preprocess_fn(model.pp(return_tokens=True))({"text": b"\x80\xe2\x82"})
        spelled = b"".join(result["labels"].numpy()).decode().removesuffix("</w>").lstrip("Ġ")
        assert spelled == "".join(bytes_to_unicode()[byte] for byte in b"\x80\xe2\x82")
    else:
        repaired = [text.decode(errors="replace") for text in broken]
        assert compare.ids_of(model, broken) == model.oracle.encode(repaired, False)


def test_offsets_and_word_ids(model):
    path, options = model.arguments
    # Where offsets differ on purpose, see test_hard_inputs.py.
    sample = ["x" + text for text in random_texts(model, 300)]
    result = tfpp.get_tokenizer(path, **options).tokenize(tf.constant(sample), with_offsets=True)
    ids, offsets, word_ids = (field.to_list() for field in result)
    assert ids == model.oracle.encode(sample, False)
    if isinstance(model.oracle, oracles.HuggingFace):
        expected = model.oracle.encodings(sample, False)
        assert word_ids == [row.word_ids for row in expected]
        for text, spans, row in zip(sample, offsets, expected):
            assert spans == [list(span) for span in row.offsets], ascii(text)
    elif isinstance(model.oracle, oracles.SentencePiece):
        for text, spans in zip(sample, offsets):
            assert spans == model.oracle.offsets(text), ascii(text)
    else:
        for text, spans in zip(sample, offsets):
            assert all(0 <= begin < end <= len(text) for begin, end in spans)
            assert spans == sorted(spans)
