"""Folders without a tokenizer.json: the declared class decides. sweep.py compares more widely."""

import json
import pathlib
import pickle
import string
import warnings

import pytest
import sentencepiece
import tokenizers
import transformers

import tfpp
from tests import support, zoo
from tests.tokenizers import folders, reference
from tests.zoo import made, oracles
from tfpp import ConfigError
from tfpp.tokenizers.formats import transformers_classes
from tfpp_registry.refusals import tolerating

# Texts on which transformers 4 and 5 agree.
TEXTS = [
    "Green tea",
    "f(y) = 12345, isn't it?",
    "Café ``naïve'' 東京 Straße a/b<c",
    "def main():\n\treturn 1",
    "",
]
KNOWN = json.loads(
    pathlib.Path(transformers_classes.__file__).with_name("transformers_classes.json").read_text()
)


def ids(model, text, **options):
    return tfpp.encode(model, text, padding=False, **options)["input_ids"].tolist()


# One class for each kind of vocabulary, and those whose files are small.
DEFAULT = ["Bert", "GPT2", "T5", "Camembert", "DebertaV2", "Gemma"]


def marks(name):
    # These share their rules with a folder that is compared anyway, or have a test below.
    if name in (*folders.KIN, "Whisper", "Llama-modern", "Llama-unprefixed"):
        return pytest.mark.exhaustive
    return () if name in DEFAULT else pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=marks(name))
        for name in [*folders.REAL, *folders.ASSEMBLED]
        if name != "MT5"  # Only version 4 loads that folder.
    ],
)
def test_equals_transformers(name):
    path = folders.folder(name)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ours = folders.tfpp_results(path, TEXTS)
    theirs = reference.transformers_results(path, TEXTS)
    if name == "Deberta":  # Version 5 doubles the [SEP] of a pair, unlike 4 and the model's file.
        theirs["pair"].pop(theirs["pair"].index(theirs["roles"]["sep"]))
        theirs["types"] = [0] * 4 + [1] * 3
    assert ours == theirs


def test_every_supported_class_has_a_folder():
    assert {name.split("-")[0] for name in [*folders.REAL, *folders.ASSEMBLED]} == {
        *transformers_classes.CLASSES
    }


def test_the_list_has_every_class_and_model_type():
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    for model_type, name in TOKENIZER_MAPPING_NAMES.items():
        if name:
            assert transformers_classes.declared_name({"tokenizer_class": name}) in KNOWN
            assert transformers_classes.declared_name({"model_type": model_type}) in KNOWN


def test_every_other_class_is_refused_with_a_fix(tiny_vocab):
    for name in KNOWN.keys() - transformers_classes.CLASSES.keys():
        path = folders.make({"vocab.txt": tiny_vocab}, tokenizer_class=f"{name}TokenizerFast")
        way_out = "save_pretrained" if KNOWN[name]["saves_json"] else "tokenize with transformers"
        with pytest.raises(ConfigError, match=f"{name}Tokenizer.*{way_out}"):
            tfpp.get_tokenizer(path)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("bert-japanese-v3", "MeCab.*tokenize with transformers beforehand"),
        ("marian", "two SentencePiece models.*tokenize with transformers beforehand"),
        ("gpt-1", "OpenAIGPTTokenizer.*tokenizer.json"),
        ("qwen-2.5-slow/vocab.json", "as Qwen does. Name the model's folder"),
    ],
)
def test_real_models_that_are_refused(name, advice):
    with pytest.raises(ConfigError, match=advice):
        tfpp.get_tokenizer(support.model(name))


def test_the_first_gpt_loads_as_advised(tmp_path):
    theirs = transformers.OpenAIGPTTokenizer.from_pretrained(support.model("gpt-1"))
    theirs.save_pretrained(tmp_path)
    assert tfpp.get_tokenizer(tmp_path).to_int(TEXTS) == theirs(TEXTS)["input_ids"]


def test_a_refused_class_loads_as_advised(tmp_path):
    files = dict(zip(("vocab.json", "merges.txt"), made.small_clip()))
    path = folders.make(files, tokenizer_class="GPTNeoXTokenizer")
    with pytest.raises(ConfigError, match="save_pretrained"):
        tfpp.get_tokenizer(path)
    theirs = transformers.AutoTokenizer.from_pretrained(path)
    theirs.save_pretrained(tmp_path)
    assert tfpp.get_tokenizer(tmp_path).to_int(TEXTS) == theirs(TEXTS)["input_ids"]


@pytest.mark.parametrize("key", ["tokenizer_class", "model_type"])
def test_a_class_that_transformers_lacks_loads_with_a_warning(key):
    path = folders.make({"tokenizer.model": made.small_sentencepiece_bpe()}, **{key: "Homemade"})
    with pytest.warns(UserWarning, match="declares 'Homemade'"):
        tokenizer = tfpp.get_tokenizer(path)
    assert tokenizer.to_int(TEXTS) == zoo.BY_NAME["small-bpe.model"].oracle.encode(TEXTS, False)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        pytest.param("XLNet", "café", [10925, 4, 3], marks=pytest.mark.slow),
        pytest.param("GPT2-opt", "Green tea", [2, 19247, 6845], marks=pytest.mark.slow),
        ("T5", "The <extra_id_0>. Tea", [37, 32099, 3, 5, 8250, 1]),
    ],
)
def test_known_ids(name, text, expected):
    assert ids(folders.folder(name), text) == expected


@pytest.mark.slow
def test_xlm_r_from_its_model_alone(tmp_path):
    name = "sentencepiece.bpe.model"
    tfpp.get_tokenizer(folders.make(folders.of("FacebookAI/xlm-roberta-base", name))).save(tmp_path)
    assert ids(tmp_path, "Green tea") == [0, 15497, 26156, 2]
    with pytest.raises(ConfigError, match="declares no class"):
        tfpp.get_tokenizer(folders.make({name: made.small_unigram()}))


@pytest.mark.parametrize(
    "engine", ["native", pytest.param("portable", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize(
    ("settings", "pieces"),
    [
        ({"legacy": True}, ["▁the", "</s>", "▁the"]),
        ({"legacy": False}, ["▁the", "</s>", "t", "he"]),
        ({"add_prefix_space": False}, ["t", "he", "</s>", "t", "he"]),
    ],
)
def test_where_llama_puts_a_space(settings, pieces, engine):
    files = {"tokenizer.model": made.small_sentencepiece_bpe()}
    path = folders.make(files, tokenizer_class="LlamaTokenizer", **settings)
    tokenizer = tfpp.get_tokenizer(path, parse_special=True, engine=engine)
    spelt = "".join(tokenizer.to_piece(tokenizer.to_int("the</s>the")))
    assert spelt == "".join(pieces)
    assert tokenizer.to_str(tokenizer.to_int("the cat")) == "the cat"


@pytest.mark.parametrize(
    "engine", ["native", pytest.param("portable", marks=pytest.mark.exhaustive)]
)
def test_sentinels_of_a_bare_model_equal_those_of_seqio(engine):
    t5 = tfpp.get_tokenizer(zoo.t5_model(), extra_ids=100, parse_special=True, engine=engine)
    assert t5.to_int("The <extra_id_0>. Tea") == [37, 32099, 5, 8250]
    proto = oracles.ModelProto.FromString(pathlib.Path(zoo.t5_model()).read_bytes())
    for index in reversed(range(100)):
        proto.pieces.add(piece=f"▁<extra_id_{index}>", type="USER_DEFINED")
    seqios = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    sample = ["<extra_id_0> tea <extra_id_1>s  <extra_id_12>", "a<extra_id_0><extra_id_1>"]
    assert t5.to_int(sample) == seqios.encode(sample)
    assert t5.to_str([37, 32099, 5, 8250], skip_special=False) == "The <extra_id_0>. Tea"


CASED, FOLDED = [8667, 1291], [19082, 1362]  # "Hello World" in bert-base-cased


@pytest.mark.filterwarnings("error::tfpp.ConfigWarning")
@pytest.mark.parametrize(
    ("op", "fixed", "wanted"),
    [
        ("bert_tokenize({!r})", "bert_tokenize({!r}, lower_case=False)", CASED),
        ("bert_tokenize({!r})", "bert_tokenize({!r}, lower_case=True)", FOLDED),
        ("tok({!r})", 'tok("bert({!r}, lower_case=False)")', CASED),
        ("encode({!r})", "encode({!r}, 4, lower_case=False)", [101, *CASED, 102]),
    ],
)
def test_a_cased_vocabulary_needs_lower_case(op, fixed, wanted):
    path = support.hub("google-bert/bert-base-cased", "vocab.txt")
    with pytest.raises(tfpp.ConfigError, match=r"cased vocabulary.*lower_case=False"):
        tfpp.get_preprocess_fn(op.format(path))
    result = support.run(fixed.format(path), text="Hello World")
    assert result.get("labels", result.get("input_ids")) == wanted


def test_big_visions_op_lower_cases_for_a_cased_vocabulary():
    path = support.hub("google-bert/bert-base-cased", "vocab.txt")
    with pytest.warns(tfpp.ConfigWarning, match="cased vocabulary"):
        result = support.run(f"bert_tokenize({path!r}, 3)", text="Hello World")
    assert result["labels"] == [101, *FOLDED]


def test_a_tokenizer_that_was_stored_without_lower_case_still_opens(tmp_path):
    path = support.hub("google-bert/bert-base-cased", "vocab.txt")
    with pytest.warns(tfpp.ConfigWarning, match="cased vocabulary"):
        with tolerating():  # as 0.2.0 did
            earlier = tfpp.get_tokenizer(path)
        earlier.save(tmp_path)
        for tokenizer in (tfpp.get_tokenizer(tmp_path), pickle.loads(pickle.dumps(earlier))):
            assert tokenizer.to_int("Hello World") == FOLDED


# The settings in the folder of a tokenizer.json.

NEW = {"content": "<end>", "special": True, "normalized": False}
FOLDER_SETTINGS = {
    "decoder": {"added_tokens_decoder": {"15": NEW}, "eos_token": "<end>"},
    "additional": {"additional_special_tokens": ["<end>", "<two>"]},
    "role": {"eos_token": "<end>", "pad_token": "<two>"},
    "flags": {"added_tokens_decoder": {"15": {**NEW, "single_word": True}}},
    "null": {"mask_token": None},
    "cased": {"do_lower_case": False},
    "added_tokens.json": {"eos_token": "<end>"},
}


def json_folder(folder, tiny_vocab, edit=lambda backend: None, **settings):
    backend = tokenizers.BertWordPieceTokenizer(tiny_vocab)
    edit(backend)
    backend.save(str(folder / "tokenizer.json"))
    return folders.make({"tokenizer.json": folder / "tokenizer.json"}, **settings)


@pytest.mark.parametrize("name", FOLDER_SETTINGS)
def test_settings_apply_to_a_tokenizer_json(name, tmp_path, tiny_vocab):
    path = json_folder(
        tmp_path, tiny_vocab, tokenizer_class="BertTokenizer", **FOLDER_SETTINGS[name]
    )
    if name.endswith(".json"):
        pathlib.Path(path, name).write_text('{"<end>": 16, "Dogs": 15}')
    sample = ["The cat<end> a <end> <two> dogs"]
    assert folders.tfpp_results(path, sample) == reference.transformers_results(path, sample)


def test_a_role_that_is_null_is_absent(tmp_path):
    (tmp_path / "vocab.json").write_text('{"Ġ": 0, "<|endoftext|>": 1}', "utf-8")
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    files = {path.name: path for path in tmp_path.iterdir()}
    path = folders.make(files, tokenizer_class="Qwen2Tokenizer", unk_token=None)
    qwen = tfpp.get_tokenizer(path)
    assert (qwen.bos_token, qwen.unk_token, qwen.eos_token) == (None, None, 1)


def test_sides_that_the_file_stores(tmp_path, tiny_vocab):
    def to_the_left(backend):
        backend.enable_padding(direction="left")
        backend._tokenizer.enable_truncation(99, direction="left")

    path = json_folder(tmp_path, tiny_vocab, to_the_left, tokenizer_class="PreTrainedTokenizerFast")
    sample, options = ["a", "the cat sat on"], {"max_length": 4, "truncation": True}
    theirs = transformers.AutoTokenizer.from_pretrained(path)(
        sample, padding="max_length", **options
    )
    ours = tfpp.encode(path, sample, **options)["input_ids"].tolist()
    assert ours == theirs["input_ids"] == [[0, 2, 12, 3], [2, 7, 8, 3]]


@pytest.mark.slow
def test_siglip_from_the_hub_removes_punctuation_as_transformers_does():
    """Its tokenizer.json would keep "/", "<" and ">"."""
    repo = "google/siglip-base-patch16-224"
    captions = [f"Black{mark}white cat {mark} 1{mark}2 cup{mark}" for mark in string.punctuation]
    captions += support.corpus("captions")[:500] if support.SHARED.exists() else []
    reference = transformers.AutoTokenizer.from_pretrained(repo)
    expected = reference(captions, padding="max_length", max_length=64, truncation=True)
    encode = tfpp.get_preprocess_fn(f"encode('hf://{repo}', 64)", batched=True)
    assert support.plain(encode({"text": captions})["input_ids"]) == expected["input_ids"]
