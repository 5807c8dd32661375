"""`bert_tokenize`, `bpe_tokenize` and `sp_tokenize`: their options, shapes and errors."""

import pytest
import tensorflow as tf
import tokenizers

import tfpp
from tests import support, zoo
from tests.ops.support import transformers_tokenizer
from tests.support import hub, plain, run
from tests.zoo import made, texts
from tfpp import ConfigError


def test_hub_names():
    for name in ["", "@main", "/vocab.txt", "@main/tokenizer.json"]:
        pp = f"bert_tokenize('hf://google-bert/bert-base-uncased{name}')"
        assert run(pp, text="Sunflowers!")["labels"] == [3103, 14156, 2015, 999]


@pytest.mark.parametrize(
    ("lower_case", "strip_accents", "file"),
    [
        (True, None, "vocab.txt"),
        (False, None, None),
        (True, False, None),
        (False, True, "vocab.txt"),
    ],
)
def test_case_and_accent_options(lower_case, strip_accents, file):
    vocab = hub("google-bert/bert-base-cased", "vocab.txt")
    oracle = tokenizers.BertWordPieceTokenizer(
        vocab, lowercase=lower_case, strip_accents=strip_accents
    )
    sample = texts.random_texts(200, 0)
    expected = [row.ids for row in oracle.encode_batch(sample, add_special_tokens=False)]
    model = hub("google-bert/bert-base-cased", file)
    pp = f"bert_tokenize({model!r}, lower_case={lower_case}, strip_accents={strip_accents})"
    assert run(pp, text=sample)["labels"] == expected


def test_lower_case_follows_the_folder_and_is_true_for_a_bare_file(tiny_vocab, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert run(f"bert_tokenize({str(tmp_path)!r})", text="The cat")["labels"] == [1, 6]
    assert run(f"bert_tokenize({tiny_vocab!r})", text="The cat")["labels"] == [5, 6]


def test_never_split():
    options = "never_split=['[unused0]', '[MASK]'], return_tokens=True"
    pp = f"bert_tokenize({support.bert()!r}, {options})"
    tokens = run(pp, text="[unused0], [MASK] [SEP] x[MASK]")["labels"]
    assert b" ".join(tokens) == b"[unused0] , [MASK] [ sep ] x [ mask ]"


def test_text_of_any_rank_gets_a_ragged_axis(tiny_vocab):
    preprocess = tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r}, offsets_key='o')")
    for text, ids, shape in [
        ("cats", [6, 10], [2]),
        (tf.zeros([0], tf.string), [], [0, None]),
        ([[["cats", ""]], [["a", "a"]]], [[[[6, 10], []]], [[[12], [12]]]], [2, 1, 2, None]),
        (tf.ragged.constant([["cats"], []]), [[[6, 10]], []], [2, None, None]),
    ]:
        result = preprocess({"text": text})
        assert plain(result["labels"]) == ids
        assert result["labels"].dtype == tf.int32
        assert list(result["labels"].shape) == shape and list(result["o"].shape) == [*shape, 2]


def test_add_prefix_space():
    oracle = tokenizers.Tokenizer.from_file(hub("FacebookAI/roberta-base", "tokenizer.json"))
    oracle.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    pp = f"bpe_tokenize({support.roberta()!r}, add_prefix_space=True)"
    assert run(pp, text="Hello you")["labels"] == oracle.encode("Hello you").ids[1:-1]


@pytest.mark.slow
def test_extra_pieces_get_the_ids_of_t5s_tokenizer_json():
    pp = f"sp_tokenize({zoo.t5_model()!r}, extra_ids=100, parse_special=True)"
    oracle = zoo.BY_NAME["t5-small"].oracle
    text = "a <extra_id_0> b <extra_id_99>"
    assert run(pp, text=text)["labels"] == oracle.encode([text], True)[0]


@pytest.mark.parametrize(
    ("op", "model", "options", "right_op"),
    [
        ("bpe_tokenize", support.bert, "", "bert_tokenize"),
        (
            "sp_tokenize",
            lambda: hub("google-bert/bert-base-uncased", "vocab.txt"),
            "",
            "bert_tokenize",
        ),
        ("bert_tokenize", support.gpt2, "", "bpe_tokenize"),
        ("bert_tokenize", support.gpt2, ", 16", "bpe_tokenize"),
        ("bert_tokenize", support.gpt2, ", lower_case=True", "bpe_tokenize"),
        ("bert_tokenize", lambda: hub("openai-community/gpt2", "merges.txt"), "", "bpe_tokenize"),
        ("sp_tokenize", made.small_ranks, "", "bpe_tokenize"),
        ("bpe_tokenize", made.small_sentencepiece_bpe, "", "sp_tokenize"),
        ("bert_tokenize", support.t5, "", "sp_tokenize"),
    ],
)
def test_a_model_given_to_the_wrong_op_names_the_right_one(op, model, options, right_op):
    with pytest.raises(ConfigError, match=f"{op}: .*se {right_op}"):
        tfpp.get_preprocess_fn(f"{op}({model()!r}{options})")


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("bert_tokenize({bert!r}, never_split='[MASK]')", "must be a list"),
        ("bert_tokenize({bert!r}, normalize='nfc')", "normalize must be one of"),
        ("bert_tokenize({bert!r}, 8, strip_accents=False)", "normalize='bert'"),
        ("bert_tokenize(None)", "a model is a file"),
        ("bert_tokenize('bert-base-uncased')", "does not exist. For a hub model, write 'hf://"),
        ("bert_tokenize('hf://')", "not of the form"),
        ("bpe_tokenize({gpt2!r}, style='clip')", "is of style 'gpt2'"),
        ("bpe_tokenize({gpt2!r}, num_merges=5)", "num_merges= does not apply"),
        ("sp_tokenize({t5!r}, extra_ids=2)", "extra_ids= does not apply"),
    ],
)
def test_wrong_options(pp, message):
    with pytest.raises(ConfigError, match=message):
        tfpp.get_preprocess_fn(pp.format(bert=support.bert(), gpt2=support.gpt2(), t5=support.t5()))


@pytest.mark.parametrize(
    "name",
    [
        "bert-base-uncased",
        pytest.param("all-mpnet-base-v2", marks=pytest.mark.exhaustive),
        "gpt2",
        "roberta-base",
        "t5-small",
        pytest.param("ModernBERT-base", marks=pytest.mark.exhaustive),
    ],
)
def test_special_token_roles_are_those_of_transformers(name):
    path, _ = zoo.BY_NAME[name].arguments
    oracle = transformers_tokenizer(path)
    roles = ["pad", "cls", "sep", "bos", "eos", "mask"]
    expected = {role: getattr(oracle, f"{role}_token_id") for role in roles}
    found = tfpp.get_tokenizer(path).description.roles
    assert {role: found.get(role) for role in roles} == expected
