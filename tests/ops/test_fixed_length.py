"""`tokenize`, `tok` and `bert_tokenize(max_len)`, against sentencepiece and tf.text."""

import functools

import pytest
import sentencepiece
import tensorflow as tf
import tensorflow_text
import tokenizers

import tfpp
from tests import support
from tests.ops.support import run_batch, run_both_ways, seeded
from tests.support import plain, run
from tests.zoo import made, t5_model
from tests.zoo.texts import CODE_POINTS, random_texts, sweep

TEXTS = ["", "A", "A cat", "The cat sat", "ÉCOLE and </s> in a much longer text"]


@functools.cache
def processor(path):
    return sentencepiece.SentencePieceProcessor(model_file=path)


def fitted(ids, length, pad, sticky):
    if len(ids) > length and sticky:
        return [*ids[: length - 1], ids[-1]]
    return (ids + [pad] * length)[:length]


@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize("eos", ["none", "yes", "sticky"])
def test_framing(eos, bos):
    path = made.small_unigram()
    framed = processor(path).encode(TEXTS, add_bos=bos, add_eos=eos != "none")
    flags = f"bos={'yes' if bos else 'no'!r}, eos={eos.replace('none', 'no')!r}, pad_value=7"
    lengths = [1, 2, 5]
    pp = f"tok({path!r}, {flags}, outkey='whole')" + "".join(
        f"|tok({path!r}, {n}, {flags}, outkey='tok{n}')"
        f"|tok({path!r}, {n}, {flags}, text={TEXTS[3]!r}, key='constant{n}')"
        f"|tokenize({n}, {eos!r}, {path!r}, False, True, 7, {bos}, outkey='tokenize{n}')"
        for n in lengths
    )
    columns = run_both_ways(pp, text=TEXTS)
    assert columns["whole"] == framed
    for n in lengths:
        expected = [fitted(ids, n, 7, eos == "sticky") for ids in framed]
        assert columns[f"tok{n}"] == columns[f"tokenize{n}"] == expected
        assert columns[f"constant{n}"] == [expected[3]] * len(TEXTS)


def test_tokenize_folds_ascii_only_unless_asked():
    encode, pp = processor(t5_model()).encode, f"tokenize(8, 'none', {t5_model()!r}"
    for options, read_as in [
        ("", "École"),
        (", unicode=True", "école"),
        (", lower=False", "ÉCOLE"),
    ]:
        assert run(f"{pp}{options})", text="ÉCOLE")["labels"] == fitted(
            encode(read_as), 8, 0, False
        )


def test_tokenize_takes_one_text_or_all():
    cat, dog = processor(t5_model()).encode(["cat", "dog"], add_eos=True)
    columns = seeded(40, text=[["cat", "dog"], []])
    sampled = run_batch(f"tokenize(2, 'yes', {t5_model()!r})", **columns)["labels"]
    assert set(map(tuple, sampled[::2])) == {tuple(cat), tuple(dog)}
    assert sampled[1::2] == [[1, 0]] * 20
    every = run_batch(f"tokenize(2, 'yes', {t5_model()!r}, sample_if_multi=False)", **columns)
    assert every["labels"][:2] == [[cat, dog], []]


def test_tokenize_pads_with_a_piece():
    assert (
        run(f"tokenize(3, 'none', {t5_model()!r}, pad_value='</s>')", text="")["labels"] == [1] * 3
    )
    path = made.small_unigram()
    assert processor(path).pad_id() == -1
    assert run(f"tokenize(1, 'none', {path!r})", text="")["labels"] == [processor(path).unk_id()]


def test_tok_takes_any_tokenizer_and_passes_on_its_special_ids():
    oracle = tokenizers.Tokenizer.from_file(f"{support.roberta()}/tokenizer.json")
    pp = f"tok({support.roberta()!r}, bos='yes', eos='yes', key='text')|tolen(8)"
    assert run(pp, text="A cat")["text"] == fitted(oracle.encode("A cat").ids, 8, 1, False)


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("tok({path}, 8)", "has no pad token. Pass pad_value="),
        ("tok({path}, eos=True)", "eos must be one of 'no', 'yes', 'sticky'"),
        ("tok({path}, text='a', inkey='b')", "in place of"),
        ("tok({t5}, bos='yes')", "has no bos token"),
        ("tokenize(8, 'no', {path})", "Did you mean 'none'"),
        ("tokenize(0, 'yes', {path})", "max_len"),
        ("tokenize(8, 'yes', {path}, pad_value='<blank>')", "has no token '<blank>'"),
    ],
)
def test_mistakes_fail_when_built(pp, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.get_preprocess_fn(pp.format(path=repr(made.small_unigram()), t5=repr(t5_model())))


def test_bert_tokenize_with_max_len_equals_tf_text():
    vocabulary = support.hub("google-bert/bert-base-uncased", "vocab.txt")
    texts = ["Straße", "wait…", "µg", "[MASK]", "a" * 100, "a" * 101, "я" * 50, "я" * 51]
    texts += random_texts(1500, seed=0) + sweep(CODE_POINTS[:0x3100:3], per_text=8)
    oracle = tensorflow_text.BertTokenizer(vocabulary, token_out_type=tf.int32, lower_case=True)
    expected = plain(oracle.tokenize(texts).merge_dims(1, 2))
    actual = run_batch(f"bert_tokenize({vocabulary!r}, 48)", text=texts)["labels"]
    for text, ids, row in zip(texts, expected, actual):
        assert row == fitted([101, *ids], 48, 0, False), ascii(text)


def test_bert_tokenize_with_max_len_takes_one_text(tiny_vocab):
    columns = seeded(40, text=[["cat", "a dog ran"], []])
    sampled = run_batch(f"bert_tokenize({tiny_vocab!r}, 3)", **columns)["labels"]
    assert set(map(tuple, sampled[::2])) == {(2, 6, 0), (2, 12, 13)}
    first = run_batch(f"bert_tokenize({tiny_vocab!r}, 3, False)", **columns)["labels"]
    assert first == [[2, 6, 0], [2, 0, 0]] * 20
    one_example = f"bert_tokenize({tiny_vocab!r}, 4, sample_if_multi=False)"
    assert run(one_example, text=["the cat sat on", "a"])["labels"] == [2, 5, 6, 7]
    assert run(one_example, text=tf.zeros([0], tf.string))["labels"] == [2, 0, 0, 0]
