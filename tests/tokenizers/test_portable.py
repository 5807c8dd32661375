"""The portable engine against each model's oracle, and at its limits."""

import json
import pathlib
import random

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

import tfpp
from tests import support, zoo
from tests.support import plain
from tests.zoo import compare, made, oracles, texts
from tfpp.tokenizers.engines.portable import merging, unigram, utf8

# Each engine takes a second or more to trace, so the default tests have one for each kind of model,
# and share it. With the slow ones, these have every kind of step.
DEFAULT = ["bert-base-uncased", "gpt2", "t5.model"]
SLOW = ["small-bpe.model", "small-bpe-nfkc.model", "small-clip", "small-cl100k.tiktoken"]
SLOW += ["small-flags.json"]
BROKEN = [b"a\xffb", b"\x80", b"caf\xc3", b"\xe2\x82x", b"\xed\xa0\x80", b"\xf0\x9f\x98 \xc0\xaf"]


def ids_of(pp, sample, engine="portable"):
    preprocess = tfpp.get_preprocess_fn(pp, batched=True, engine=engine)
    return plain(preprocess({"text": tf.constant(sample, tf.string)})["labels"])


def differences(model, sample):
    found = ids_of(model.pp(parse_special=True), sample)
    rows = zip(sample, found, model.oracle.encode(sample, True))
    return sorted((len(text), text[:200]) for text, ids, wanted in rows if ids != wanted)[:3]


def stateful_ops(pp):
    preprocess = tfpp.get_preprocess_fn(pp, batched=True, engine="portable")
    traced = tf.function(preprocess).get_concrete_function({"text": tf.TensorSpec([1], tf.string)})
    return {op.type for op in traced.graph.get_operations() if op.op_def.is_stateful}


def hard_texts(model):
    rng = random.Random(0)
    sample = texts.random_texts(400, 1, compare.added_tokens(model))
    sample += texts.sweep(texts.CODE_POINTS[:0x400] + texts.CODE_POINTS[0x400:0x20000:89])
    sample += [f"{unit * 101} x{unit * 50}" for unit in ["a", "я", " ", "9", "'s", "\n", "東"]]
    # The splits of these tie, so that rounding decides.
    ties = ["aaa", "....", "1000000", "hahaha", "-----", "the", "zzzzz"]
    sample.append(" ".join(rng.choices(ties, k=60)))
    if support.SHARED.exists():
        sample += [case["text"] for case in texts.hard_cases()]
        sample += support.corpus("documents")[:2] + support.corpus("multilingual")[:10]
    return sample


def marks(name):
    if name in DEFAULT:
        return ()
    return pytest.mark.slow if name in SLOW else pytest.mark.exhaustive


@pytest.mark.parametrize(
    "model",
    [pytest.param(model, id=model.name, marks=marks(model.name)) for model in zoo.MODELS],
)
def test_ids_equal_the_oracle(model):
    sample = hard_texts(model)
    assert differences(model, sample) == []
    # Few oracles take bytes, so here the two engines check each other.
    pp = model.pp(parse_special=True)
    assert ids_of(pp, BROKEN) == ids_of(pp, BROKEN, "native")
    assert ids_of(pp, []) == []
    assert ids_of(pp, [""]) == [[]]
    # Any other stateful op, or a call of one, would keep an iterator from checkpointing.
    assert stateful_ops(pp) <= {"Assert"}


@pytest.mark.slow
@pytest.mark.parametrize("lower_case", [True, False])
def test_tf_text_mode_equals_tf_text(lower_case):
    import tensorflow_text

    path = support.hub("google-bert/bert-base-uncased", "vocab.txt")
    sample = [*texts.random_texts(300, 2), "я" * 50, "я" * 51]
    reference = tensorflow_text.BertTokenizer(path, lower_case=lower_case)
    pp = f"bert_tokenize({path!r}, normalize='tf_text', lower_case={lower_case})"
    assert ids_of(pp, sample) == reference.tokenize(sample).merge_dims(1, 2).to_list()


@pytest.mark.slow
def test_rarer_components_and_added_tokens_without_parse_special(tmp_path):
    reference = tokenizers.Tokenizer.from_file(made.small_json_with_flags())
    reference.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.Strip(), tokenizers.normalizers.Replace("..", "!")]
    )
    path = str(tmp_path / "tokenizer.json")
    reference.save(path)
    sample = texts.random_texts(300, 3, ["<both>", "Word", "<Right>"])
    expected = oracles.HuggingFace(path).encode(sample, False)
    assert ids_of(f"bpe_tokenize({path!r})", sample) == expected


@pytest.mark.exhaustive
def test_running_score_of_long_texts():
    """Long enough for sentencepiece's running score to lose precision, and to start again."""
    rng = random.Random(0)
    words = ["aaa", "....", "1000000", "-----", *["the", "qzx", "Jjkq", "東京"] * 20]
    sample = [" ".join(rng.choices(words, k=count)) for count in (9000, 3, 5000)]
    assert differences(zoo.BY_NAME["t5.model"], [*sample, "zq" * 6000]) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["bert-base-uncased", "gpt2", "small-cl100k.tiktoken"])
def test_a_megabyte_of_one_character(name):
    model, size = zoo.BY_NAME[name], 2**20
    sample = ["a" * size, " " * (size // 8) + "x"]
    assert ids_of(model.pp(parse_special=True), sample) == model.oracle.encode(sample, True)


@pytest.mark.slow
def test_bpe_word_limit():
    model, rng = zoo.BY_NAME["gpt2"], random.Random(0)
    # These letters take hundreds of different merges, and so more than the free rounds.
    word = "".join(rng.choices("aeinrst", k=merging.MAX_SYMBOLS * 2))
    assert differences(model, [word[: merging.MAX_SYMBOLS]]) == []
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"4,096 symbols.*engine=.native"):
        ids_of(model.pp(parse_special=True), ["fine", word])


@pytest.mark.slow
def test_unigram_word_limit():
    pp = zoo.BY_NAME["t5.model"].pp(parse_special=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 65,536 characters"):
        ids_of(pp, ["fine", "\U00020000" * unigram.MAX_CHARS])


@pytest.mark.slow
def test_a_limit_also_holds_in_a_dataset_that_keeps_few_tokens(tmp_path):
    model = tokenizers.models.Unigram([("<unk>", 0.0), ("a", -1.0)], 0)
    tokenizers.Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    dataset = support.texts_dataset(["a", "a" * (unigram.MAX_CHARS + 1)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 65,536 characters"):
        list(tfpp.apply(dataset, f"sp_tokenize({str(tmp_path)!r})|pad(4, 0)", engine="portable"))


def test_utf8_equals_python():
    rng = random.Random(0)
    alphabet = bytes.fromhex("00417f808f909fa0bfc0c2dfe0e1edeff0f1f4f5ff")
    sample = [bytes(rng.choices(alphabet, k=rng.randint(0, 6))) for _ in range(5000)]

    def stream(rows):
        return [item for row in rows for item in (-1, *row)] + [-1]

    for keep, errors in [(False, "replace"), (True, "surrogateescape")]:
        codes = utf8.decode(tf.constant(sample), keep_invalid=keep)
        assert plain(codes) == stream(map(ord, text.decode(errors=errors)) for text in sample)
    assert plain(utf8.encode(codes)) == stream(sample)


def test_a_matrix_of_texts_that_is_truncated():
    model, sample = zoo.BY_NAME["bert-base-uncased"], texts.random_texts(60, 4)
    expected = [ids[:9] for ids in model.oracle.encode(sample, True)]
    pairs = list(zip(sample[::2], sample[1::2]))
    found = ids_of(f"{model.pp(parse_special=True)}|truncate(9)", pairs)
    assert found == list(map(list, zip(expected[::2], expected[1::2])))


@pytest.mark.exhaustive
def test_masks_shapes_and_limits_equal_the_native_engine():
    tokenize = zoo.BY_NAME["bert-base-uncased"].pp(parse_special=True)
    pp = f"{tokenize}|truncate(9)|add_cls|pad(12)|mask_tokens(0.4)"
    dataset = support.texts_dataset(np.reshape(texts.random_texts(60, 4), [30, 2]))
    portable, expected = (
        tfpp.apply(dataset, pp, batch_size=size, seed=7, engine=engine).unbatch()
        for engine, size in [("portable", 4), ("native", 7)]
    )
    assert portable.element_spec == expected.element_spec
    assert list(map(plain, portable)) == list(map(plain, expected))


def test_offsets_are_refused_when_built(tiny_vocab):
    with pytest.raises(tfpp.ConfigError, match=r"bert_tokenize: the portable engine .* offsets"):
        tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r}, offsets_key='o')", engine="portable")
    pp = f"encode({tiny_vocab!r}, 8, return_word_ids=True)"
    with pytest.raises(tfpp.ConfigError, match=r"encode: the portable engine .* word ids"):
        tfpp.apply(support.texts_dataset(["a"]), pp, engine="portable")


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda file: file.update(normalizer={"type": "NFC"}), "prepend_scheme='first'"),
        (lambda file: file["model"].update(end_of_word_suffix="</w>"), "end-of-word suffix"),
        (lambda file: file["model"]["vocab"].pop("<0xE4>"), "without the piece <0xE4>"),
        (lambda file: file["model"].update(unk_token="e"), "merges of the unknown token"),
    ],
)
def test_other_components_are_refused_by_name(tmp_path, edit, name):
    original = made.llama_json(made.small_sentencepiece_bpe(), legacy=False)
    content = json.loads(pathlib.Path(original).read_bytes())
    edit(content)
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(content))
    with pytest.raises(tfpp.ConfigError, match=f"portable engine does not support .*{name}"):
        tfpp.get_preprocess_fn(f"sp_tokenize({str(path)!r})", engine="portable")
