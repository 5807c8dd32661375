"""Tokenizers named by a spec, such as "sp('spiece.model', tokensets=['loc'])"."""

import inspect
import shutil

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers

import tfpp
from tests import support
from tests.support import run
from tests.three_ways import results
from tests.zoo import made
from tfpp.ops.tokenizing import tokenizer_specs

PIECES = 900  # of made.small_unigram


@pytest.fixture
def registered(monkeypatch):
    """Registers a factory for the length of a test."""
    return lambda name, item: monkeypatch.setitem(tfpp.Registry.global_registry(), name, item)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("c4_en", "cc_en.32000"),
        ("cc_all", "cc_all.32000"),
        ("t5", "cc_all.32000.100extra"),
        ("mc4", "mc4.250000.100extra"),
        ("mt5", "mc4.250000.100extra"),
    ],
)
def test_short_names(name, folder):
    path = f"gs://t5-data/vocabs/{folder}/sentencepiece.model"
    assert tokenizer_specs.sentencepiece_path(name) == path


def test_default_models():
    for name, model in [
        ("tokenizers.gemma", "gs://big_vision/gemma_tokenizer.model"),
        ("preprocess_ops.tokenize", "c4_en"),
    ]:
        factory = tfpp.Registry.global_registry()[name]
        assert inspect.signature(factory).parameters["model"].default == model


@pytest.mark.parametrize("spec", ["sp({!r}, ('loc', 'seg'))", "gemma(['seg', 'loc'], model={!r})"])
def test_token_sets_are_appended_in_sorted_order(spec):
    path = made.small_unigram()
    tokenizer = tfpp.get_tokenizer(spec.format(path))
    word = sentencepiece.SentencePieceProcessor(model_file=path).encode("value")
    assert tokenizer.vocab_size == PIECES + 1024 + 128
    assert tokenizer.to_int("value<loc0000><loc1023><seg127>") == [*word, 900, 1923, 2051]


def test_every_op_with_a_model_takes_a_spec():
    spec = f"sp({made.small_unigram()!r}, tokensets='loc(3)')"
    pp = f"sp_tokenize({spec!r}, extra_pieces=['<x>'])"
    assert run(pp, text="<loc0002><x>")["labels"] == [PIECES + 2, PIECES + 3]
    assert run(f"add_token('<loc0001>', model={spec!r})", labels=[5])["labels"] == [PIECES + 1, 5]
    assert run(f"detokenize({spec!r})", labels=[PIECES])["text"] == b"<loc0000>"


def test_a_spec_carries_options(tiny_vocab):
    cased = f"bert({tiny_vocab!r}, lower_case=False)"
    assert run(f"tok({cased!r})", text="Cat cat")["labels"] == [1, 6]
    assert tfpp.get_tokenizer(cased, parse_special=True).to_int("[MASK]") == [4]
    assert tfpp.get_tokenizer(f"bpe({support.gpt2()!r})").to_int("Hello world") == [15496, 995]


def test_a_path_that_exists_is_no_spec(tiny_vocab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["bert", "vocab(1)"]:
        (tmp_path / name).mkdir()
        shutil.copy(tiny_vocab, tmp_path / name)
        assert tfpp.get_tokenizer(name).to_int("cat") == [6]


def test_own_tokenizers_and_token_sets(registered):
    registered("tokensets.marks", lambda: ["<z>", "<y>", "<z>"])
    registered(
        "tokenizers.mine", lambda: tfpp.get_tokenizer(f"sp({made.small_unigram()!r}, ['marks'])")
    )
    assert run("tok('mine')", text="<z><y>")["labels"] == [PIECES + 1, PIECES]


def test_tok_takes_any_object_with_the_protocol(registered):
    class Bytes:
        pad_token, bos_token, eos_token = 0, -1, 1

        def to_int_tf_op(self, text, *, bos=False, eos=False):
            return tf.io.decode_raw(text, tf.uint8)

    registered("tokenizers.bytes", Bytes)
    columns = results("tok('bytes', 3, eos='sticky')", text=["a", "abcd"])
    assert columns["labels"] == [[97, 1, 0], [97, 98, 1]]
    with pytest.raises(tfpp.ConfigError, match="no bos token"):
        run("tok('bytes', bos='yes')")
    with pytest.raises(tfpp.ConfigError, match="only `tok` can use"):
        run("pad(3, model='bytes')")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("spp({path})", "Did you mean 'sp'"),
        ("sp()", "missing a required argument: 'model'"),
        ("sp({path}, ['locs'])", "Did you mean 'loc'"),
        ("sp({path}, token_sets=['loc'])", "no option 'token_sets'"),
        ("sp({path}, tokensets=loc)", "Python literals"),
        ("bert({path})", r"use sp\(...\)"),
    ],
)
def test_mistakes(spec, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.get_tokenizer(spec.format(path=repr(made.small_unigram())))


def test_token_sets_extend_a_tokenizer_json_as_add_tokens_does():
    reference = tokenizers.Tokenizer.from_file(f"{support.t5()}/tokenizer.json")
    reference.add_tokens(
        [tokenizers.AddedToken(f"<seg{n:03}>", normalized=False) for n in range(128)]
    )
    text = "a cat<seg007> <seg127>."
    ours = tfpp.get_tokenizer(f"gemma(tokensets=['seg'], model={support.t5()!r})")
    assert ours.to_int(text) == reference.encode(text, add_special_tokens=False).ids
