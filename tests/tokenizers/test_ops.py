"""The tokenizer's options and settings, as the ops see them."""

import warnings

import pytest
import tensorflow as tf
import tokenizers
import transformers

import tfpp
from tests import support, zoo
from tests.support import plain, run
from tests.tokenizers import folders
from tests.zoo import made, oracles, texts
from tfpp import ConfigError

OWN = "special_tokens={'<go>': 2000, '<no>': 2001}, bos_token='<go>', pad_token='<no>'"


@pytest.mark.parametrize(
    "pp",
    [
        "bert_tokenize({bert!r}, {own})|add_bos|pad(4)",
        "bpe_tokenize({ranks!r}, pattern='.+', {own})|add_bos|pad(4)",
        "sp_tokenize({sp!r}, {own})|add_bos|pad(4)",
        "tok({sp!r}, 4, bos='yes', {own})",
        "tok('sp(\"{sp}\")', 4, bos='yes', {own})",
        "tokenize(4, 'none', {sp!r}, add_bos=True, {own})",
        "encode({sp!r}, 4, {own})|copy('input_ids', 'labels')",
        "encode({sp!r}, padding=False, {own})|pad(4, outkey='labels')",
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_every_op_takes_a_users_tokens(pp, tiny_vocab):
    models = {"bert": tiny_vocab, "ranks": made.small_ranks(), "sp": made.small_sentencepiece_bpe()}
    result = run(
        pp.format(own=OWN, **models) + "|detokenize(key='labels', skip_special=False)", text="the"
    )
    assert result["labels"].replace(b" ", b"") == b"<go>the<no><no>"


def test_detokenize_takes_a_users_tokens_with_a_model(tiny_vocab):
    pp = f"detokenize({tiny_vocab!r}, skip_special=False, {OWN})"
    assert run(pp, labels=[2000, 6])["text"] == b"<go> cat"
    with pytest.raises(ConfigError, match="bos_token= goes with model="):
        tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r})|detokenize({OWN})")


@pytest.mark.parametrize(("typo", "meant"), [("pad_tokn", "pad_token"), ("outky", "outkey")])
def test_a_misspelt_option(tiny_vocab, typo, meant):
    with pytest.raises(ConfigError, match=f"Did you mean '{meant}'"):
        tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r}, {typo}='a')")


@pytest.mark.parametrize(
    "engine", ["native", pytest.param("portable", marks=pytest.mark.exhaustive)]
)
def test_a_dict_and_never_split_in_a_dataset(engine):
    pp = "bert_tokenize({'[UNK]': 0, 'a': 1, '##-': 2, '##a': 3}, never_split=['a-a'])|pad(4, 9)"
    batches = tfpp.apply(support.texts_dataset(["a-a a-a", "A-a"]), pp, batch_size=2, engine=engine)
    assert [plain(batch["labels"]) for batch in batches] == [[[1, 2, 3, 1], [1, 0, 1, 9]]]


def test_words_get_one_space_each_whatever_splits_them():
    smol = tfpp.get_tokenizer(support.hub("HuggingFaceTB/SmolLM2-135M-Instruct"))
    options = {"is_split_into_words": True, "padding": False, "return_word_ids": True}
    encoded = tfpp.encode(smol, ["in", "1984", "B12"], **options)
    oracle = zoo.BY_NAME["SmolLM2-135M-Instruct"].oracle
    assert [encoded["input_ids"].tolist()] == oracle.encode([" in 1984 B12"], False)
    assert encoded["word_ids"].tolist() == [0, 1, 1, 1, 1, 1, 2, 2, 2]


def test_unknown_text_as_sentencepiece_shows_it():
    model = zoo.BY_NAME["small-bpe-nfkc.model"]
    sample = ["the 𠀀𠀁 cat☃", "", "☃", "a ☃ ☃"]
    pp = model.pp(return_tokens=True, unknown_as_text=True)
    expected = [
        [p.encode() for p in row] for row in model.oracle.reference.encode(sample, out_type=str)
    ]
    assert run(pp, text=sample)["labels"] == expected
    assert run(pp + "|truncate(2)", text=sample[2])["labels"] == expected[2]
    assert b"<unk>" in run(model.pp(return_tokens=True), text="☃")["labels"]
    assert run(pp, text=b"a\xff\xe2\x82 \xe2\x98\x83")["labels"][-1] == "☃".encode()
    with pytest.raises(ConfigError, match="return_tokens=True"):
        tfpp.get_preprocess_fn(model.pp(unknown_as_text=True))


def test_unknown_text_as_biogpt_shows_it():
    model = zoo.BY_NAME["small-biogpt"]
    pp = model.pp(return_tokens=True, unknown_as_text=True)
    expected = model.oracle.reference.tokenize("the ǂǂ cat ☃")
    assert run(pp, text="the ǂǂ cat ☃")["labels"] == [token.encode() for token in expected]


@pytest.mark.parametrize("text", ["tea \ud83d", ["a", "tea \ud83d"], [("a", "tea \ud83d")]])
def test_a_lone_surrogate_is_named(tiny_vocab, text):
    with pytest.raises(ConfigError, match=r"lone surrogate U\+D83D"):
        tfpp.encode(tiny_vocab, text)


def test_xlnet_pads_as_transformers_does():
    path, pairs = folders.folder("XLNet"), (["green tea", "a"], ["a cat", "b"])
    options = {"max_length": 9, "padding": "max_length", "return_token_type_ids": True}
    expected = transformers.AutoTokenizer.from_pretrained(path)(*pairs, **options)
    assert plain(tfpp.encode(path, *pairs, **options)) == dict(expected)


def test_a_folder_that_keeps_special_tokens_as_text(tiny_vocab):
    settings = {"tokenizer_class": "BertTokenizer", "split_special_tokens": True}
    path = folders.make({"vocab.txt": tiny_vocab}, **settings)
    expected = transformers.AutoTokenizer.from_pretrained(path)("[MASK]")["input_ids"]
    assert tfpp.encode(path, "[MASK]", padding=False)["input_ids"].tolist() == expected
    assert tfpp.encode(path, "[MASK]", parse_special=True)["input_ids"][1] == 4


@pytest.mark.parametrize(
    ("model", "padding"),
    [
        (support.bert, "max_length"),
        (support.bert, "longest"),
        (support.bert, False),
        pytest.param(support.roberta, "longest", marks=pytest.mark.exhaustive),
    ],
)
def test_an_optional_second_text(model, padding):
    firsts = ["one two three four five six seven", "a", "one two three four five", ""]
    seconds = ["", "", "six seven eight", "b"]
    backend = tokenizers.Tokenizer.from_file(f"{model()}/tokenizer.json")
    backend.enable_truncation(8)
    if padding:
        pad_id = tfpp.get_tokenizer(model()).pad_token
        backend.enable_padding(pad_id=pad_id, length=8 if padding == "max_length" else None)
    options = "second='b', second_optional=True, return_offsets_mapping=True"
    pp = f"encode({model()!r}, 8, padding={padding!r}, {options})"
    names = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}
    for features in ({"text": firsts, "b": seconds}, {"text": firsts}):
        fixed = pp if "b" in features else f"setdefault('b', '')|{pp}"
        given = features.get("b", [""] * 4)
        rows = backend.encode_batch([(a, b) if b else a for a, b in zip(firsts, given)])
        (batch,) = tfpp.apply(tf.data.Dataset.from_tensor_slices(features), fixed, batch_size=4)
        for key, name in names.items():
            assert plain(batch[key]) == [getattr(row, name) for row in rows]
        assert plain(batch["offset_mapping"]) == [list(map(list, row.offsets)) for row in rows]


@pytest.mark.parametrize(
    ("second", "message"), [("repyl", "Did you mean 'reply'"), ("b", "no example has.*setdefault")]
)
def test_an_optional_second_text_that_no_example_can_have(tiny_vocab, tmp_path, second, message):
    pp = f"encode({tiny_vocab!r}, second={second!r}, second_optional=True)"
    examples = tf.data.Dataset.from_tensor_slices({"text": ["cat"], "reply": ["dog"]})
    (tmp_path / "a.jsonl").write_text('{"text": "cat", "reply": "dog"}')
    with pytest.raises(ConfigError, match=message):
        tfpp.apply(examples, pp)
    with pytest.raises(ConfigError, match=message):
        examples.map(tfpp.get_preprocess_fn(pp))
    with pytest.raises(ConfigError, match=repr(second)):
        list(tfpp.load_eval({"data": str(tmp_path / "a.jsonl"), "pp": pp, "batch_size": 1}))


def test_an_optional_second_text_from_python(tiny_vocab):
    def ids(example, **more):
        options = {"first": "a", "second": "b", "max_length": 5, "second_optional": True}
        return tfpp.encode(tiny_vocab, example, **{**options, **more})["input_ids"].tolist()

    assert ids({"a": "cat", "b": "dog"}) == [2, 6, 3, 13, 3]
    assert ids({"a": "cat"}) == ids({"a": "cat", "b": None}) == [2, 6, 3, 0, 0]
    assert ids({"a": "cat cat cat"}, truncation=False) == [2, 6, 6, 6, 3]
    with pytest.raises(ConfigError, match="'b'"):
        ids({"a": "cat"}, second_optional=False)
    with pytest.raises(ConfigError, match="Did you mean 'reply'"):
        ids({"a": "cat", "reply": "dog"}, second="repyl")


def test_a_tuple_of_texts_is_a_batch_and_a_tuple_in_a_list_is_a_pair(tiny_vocab):
    assert tfpp.encode(tiny_vocab, ("cat", "dog"), max_length=5)["input_ids"].shape == (2, 5)
    pair = tfpp.encode(tiny_vocab, [("cat", "dog")], max_length=5)
    assert pair["input_ids"].tolist() == [[2, 6, 3, 13, 3]]


def test_the_roberta_recipe_of_torchtext(tmp_path):
    """fairseq's dictionary lists GPT-2's ids as strings, in the order of RoBERTa's."""
    gpt2, roberta = (
        oracles.HuggingFace(path()).backend for path in (support.gpt2, support.roberta)
    )
    old_ids, new_ids = gpt2.get_vocab(), roberta.get_vocab()
    entries = [str(old_ids.get(token, token)) for token in sorted(new_ids, key=new_ids.get)]
    (path := tmp_path / "dict.txt").write_text("\n".join(entries))
    pp = f"bpe_tokenize({support.gpt2()!r})|vocab_lookup({str(path)!r})|truncate(254)"
    sample = texts.random_texts(50, 0)
    actual = run(f"{pp}|add_token(0)|add_token(2, begin=False)", text=sample)["labels"]
    assert actual == [row.ids for row in roberta.encode_batch(sample)]
    assert run("vocab_lookup({7: 1, 8: 0}, 5)", labels=[8, 7, 6])["labels"] == [0, 1, 5]


def test_a_bos_that_the_model_never_uses_warns():
    biogpt = zoo.BY_NAME["small-biogpt"].pp()
    with pytest.warns(UserWarning, match=r"never has its BOS, '<s>'.*add_token\('</s>'\)"):
        tfpp.get_preprocess_fn(f"{biogpt}|add_bos")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        expected = zoo.BY_NAME["small-biogpt"].oracle.reference("the")["input_ids"]
        assert run(f"{biogpt}|add_token('</s>')", text="the")["labels"] == expected
        for model in (support.gpt2(), support.roberta()):
            tfpp.get_preprocess_fn(f"bpe_tokenize({model!r})|add_bos")


def test_a_vocabulary_of_words_after_ids_names_return_tokens(tiny_vocab):
    pp = "bert_tokenize({!r}{})|vocab_lookup(['<unk>', 'cat'])"
    with pytest.raises(ConfigError, match="return_tokens=True"):
        run(pp.format(tiny_vocab, ""), text="the cat")
    assert run(pp.format(tiny_vocab, ", return_tokens=True"), text="the cat")["labels"] == [0, 1]
