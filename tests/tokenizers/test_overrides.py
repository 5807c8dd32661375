"""A user's own tokens and prefix space, on every format."""

import json
import pickle

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers

import tfpp
from tests import support, zoo
from tests.zoo import made, oracles, texts
from tfpp import ConfigError

FORMATS = [
    "bert-base-uncased-vocab.txt",
    "small-bpe.model",
    "small-cl100k.tiktoken",
    "small-clip",
    "small-biogpt",
    "small-llama2.json",
    "small-llama3.json",
]
ROLES = ("pad", "unk", "cls", "sep", "bos", "eos", "mask")


def load(name, **more):
    path, options = zoo.BY_NAME[name].arguments
    return tfpp.get_tokenizer(path, **options, **more)


def ids(model, *text, **options):
    return tfpp.encode(model, *text, padding=False, **options)["input_ids"].tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_new_tokens_take_roles_and_are_saved(name, tmp_path):
    size, oracle = load(name).vocab_size, zoo.BY_NAME[name].oracle
    roles = {f"{role}_token": f"<my-{role}>" for role in ROLES if role != "unk"}
    tokenizer = load(name, special_tokens=[*roles.values()], parse_special=True, **roles)
    tokenizer.save(tmp_path)
    (the,), (cat,) = oracle.encode(["the"], False), oracle.encode(["cat"], False)
    for one in (tokenizer, tfpp.get_tokenizer(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        assert [getattr(one, role) for role in roles] == list(range(size, size + 6))
        assert one.vocab_size == size + 6
        assert one.to_int("the<my-mask>cat", eos=True) == [*the, size + 5, *cat, size + 4]
        assert one.to_str([*the, size]) == "the"
        assert one.to_str([size], skip_special=False) == "<my-pad>"
        assert one.digest == tokenizer.digest != load(name).digest
    as_text = tfpp.get_tokenizer(tmp_path, parse_special=False).to_int(["<my-mask>"])
    assert as_text == oracle.encode(["<my-mask>"], False)


def test_appending_equals_hugging_face():
    path = made.small_json_with_flags()
    backend = tokenizers.Tokenizer.from_file(path)
    new = ["<a>", "<raw>", "the", "<b>"]
    backend.add_special_tokens(new)
    sample = texts.random_texts(200, 0, new)
    expected = [row.ids for row in backend.encode_batch(sample, add_special_tokens=False)]
    assert (
        tfpp.get_tokenizer(path, special_tokens=new, parse_special=True).to_int(sample) == expected
    )


def test_more_tokens_for_a_saved_tokenizer_leave_its_ids(tiny_vocab, tmp_path):
    tfpp.get_tokenizer(tiny_vocab, special_tokens=["<a>"]).save(tmp_path / "saved")
    tokenizer = tfpp.get_tokenizer(tmp_path / "saved", special_tokens=["<b>", "<a>"])
    assert tokenizer.from_piece(["<a>", "<b>"]) == [15, 16]


def test_a_spare_special_token_can_be_renamed():
    tokenizer = load("small-cl100k.tiktoken", special_tokens={"<tool>": 100258}, parse_special=True)
    assert tokenizer.to_int("<tool>") == [100258]
    assert 100258 not in tokenizer.to_int("<|fim_prefix|>")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"special_tokens": {"<a>": 5}}, "which is 'the'.*first free id is 15"),
        ({"special_tokens": {"<a>": 0}}, r"which is '\[PAD\]'"),
        ({"special_tokens": {"cat": 20}}, "it has 6"),
        ({"special_tokens": {"<a>": 20, "<b>": 20}}, "which is '<a>'"),
        ({"special_tokens": {"<a>": 10**9}}, "the limit is"),
        ({"special_tokens": "<a>"}, "must be a list"),
        ({"special_tokens": ["\ud83d"]}, "must be a list"),
        ({"special_tokens": {"<a>": -1}}, "must be a list"),
        ({"eos_token": "<a>"}, r"special_tokens=\['<a>'\]"),
        ({"eos_token": 15}, "has no token 15"),
        ({"eos_token": True}, "a token or its id"),
        ({"pattern": r"\w+"}, "It is for rank files"),
    ],
)
def test_mistakes(options, message, tiny_vocab):
    with pytest.raises(ConfigError, match=message):
        tfpp.get_tokenizer(tiny_vocab, **options)


def test_a_wordpiece_vocabulary_with_other_names(tmp_path):
    (path := tmp_path / "words.txt").write_text("<pad>\n<unk>\n<go>\n<stop>\ncat\n##s\n")
    with pytest.raises(ConfigError, match="unk_token="):
        tfpp.get_tokenizer(path)
    roles = {"unk_token": "<unk>", "cls_token": "<go>", "sep_token": 3, "pad_token": "<pad>"}
    tokenizer = tfpp.get_tokenizer(path, **roles)
    encoded = tfpp.encode(tokenizer, "cats dog", "<stop>", max_length=8)
    assert encoded["input_ids"].tolist() == [2, 4, 5, 1, 3, 3, 3, 0]
    assert encoded["token_type_ids"].tolist() == [0, 0, 0, 0, 0, 1, 1, 0]
    assert tokenizer.to_str([2, 4, 5, 3]) == "cats"


def test_roles_change_the_layout_of_the_input(tiny_vocab):
    bert = tfpp.get_tokenizer(tiny_vocab, sep_token=".", unk_token="[MASK]")
    assert ids(bert, "cat", "zebra") == [2, 6, 11, 4, 11]
    llama = load("small-llama2.json", special_tokens=["<go>"], bos_token="<go>")
    assert ids(llama, "", "a")[:2] == [900, 900]


def test_an_ordinary_token_that_pads_stays_text():
    gpt2 = tfpp.get_tokenizer(support.gpt2(), pad_token="!", parse_special=True)
    assert (gpt2.pad_token, gpt2.to_int("!!"), gpt2.to_str([0])) == (0, [3228], "!")


@pytest.mark.parametrize(
    "engine", ["native", pytest.param("portable", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize(
    "name",
    [
        "small-bpe.model",
        "small-llama2.json",
        pytest.param("mistral.json", marks=pytest.mark.slow),
        "t5.model",
        "t5-small",
    ],
)
def test_a_completion_without_a_prefix_space(name, engine):
    plain, apart = (load(name, engine=engine, add_prefix_space=v) for v in (None, False))
    completion = apart.to_int("Tea, or the cat.")
    assert plain.to_str(plain.to_int("A:") + completion) == "A:Tea, or the cat."
    assert apart.to_str(completion) == "Tea, or the cat."
    assert load(name, add_prefix_space=True).to_int("Tea") == plain.to_int("Tea")


@pytest.mark.parametrize("name", ["small-bpe.model", "small-unigram.model"])
@pytest.mark.parametrize("add", [True, False])
def test_the_prefix_space_of_a_model_equals_that_of_sentencepiece(name, add):
    proto = oracles.ModelProto.FromString(
        zoo.BY_NAME[name].oracle.reference.serialized_model_proto()
    )
    proto.normalizer_spec.add_dummy_prefix = add
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    sample = texts.random_texts(100, 0)
    assert load(name, add_prefix_space=add).to_int(sample) == reference.encode(sample)


@pytest.mark.parametrize("name", ["small-llama3.json", "small-cl100k.tiktoken", "small-clip"])
def test_a_prefix_space_is_one_space(name):
    expected = zoo.BY_NAME[name].oracle.encode([" in 1984"], False)
    assert load(name, add_prefix_space=True).to_int(["in 1984"]) == expected


def test_a_model_without_spaces_takes_the_option(tiny_vocab):
    assert tfpp.get_tokenizer(tiny_vocab, add_prefix_space=False).to_int("cats") == [6, 10]


def test_a_dict_is_a_wordpiece_vocabulary(tmp_path):
    vocabulary = {"[UNK]": 1, "cat": 7, "##s": 3}
    tfpp.get_tokenizer(vocabulary).save(tmp_path)
    assert tfpp.get_tokenizer(tmp_path).to_int("Cats ran") == [7, 3, 1]
    with pytest.raises(ConfigError, match="to a whole number"):
        tfpp.get_tokenizer({"[UNK]": "1"})


def test_a_dict_with_merges():
    path, merges = made.small_clip()
    with open(path) as stream:
        tokenizer = tfpp.get_tokenizer(json.load(stream), merges=merges)
    assert [tokenizer.to_int("The cat")] == zoo.BY_NAME["small-clip"].oracle.encode(
        ["The cat"], False
    )


@pytest.mark.parametrize(
    ("longest", "engine"),
    [(0, "native"), (3, "native"), (4, "native"), (200, "native"), (3, "portable")],
)
def test_max_input_chars_per_word(tiny_vocab, longest, engine):
    backend = tokenizers.BertWordPieceTokenizer(tiny_vocab)
    backend.model.max_input_chars_per_word = longest
    text = "cat cats cat" + "s" * 150
    tokenizer = tfpp.get_tokenizer(tiny_vocab, max_input_chars_per_word=longest, engine=engine)
    assert tokenizer.to_int(text) == backend.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    "engine", ["native", pytest.param("portable", marks=pytest.mark.exhaustive)]
)
def test_never_split_words_outside_the_vocabulary(engine):
    """As in torchtext, WordPiece gets such a word with its capitals and punctuation."""
    vocabulary = {token: id_ for id_, token in enumerate("[UNK] e - mail ##- ##mail a".split())}
    cut = tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]").tokenize
    assert [[token.id for token in cut(word)] for word in ("e-mail", "Mail")] == [[1, 4, 5], [0]]
    tokenizer = tfpp.get_tokenizer(vocabulary, never_split=["e-mail", "Mail"], engine=engine)
    sample = ["a e-mail Mail E-mail", "", "e-mail"]
    assert tokenizer.to_int(sample) == [[6, 1, 4, 5, 0, 1, 2, 3], [], [1, 4, 5]]
    assert tokenizer.vocab_size == 7
    assert tokenizer.tokenize(tf.constant(sample), limit=2).ids.to_list() == [[6, 1], [], [1, 4]]
    if engine == "native":
        _, offsets, words = tokenizer.tokenize(tf.constant("a e-mail Mail"), with_offsets=True)
        assert support.plain(offsets) == [[0, 1], [2, 3], [3, 4], [4, 8], [9, 13]]
        assert support.plain(words) == [0, 1, 1, 1, 2]


def test_save_keeps_chat_templates_and_the_decoders_start(tiny_vocab, tmp_path):
    listed = [{"name": "default", "template": "one"}, {"name": "rag", "template": "two"}]
    config = tmp_path / "tokenizer_config.json"

    def templates():
        tfpp.get_tokenizer(tmp_path).save(tmp_path / "saved")
        saved = tfpp.get_tokenizer(tmp_path / "saved")
        assert saved.description.decoder_start_id == 2
        return saved.chat_templates

    (tmp_path / "config.json").write_text('{"model_type": "bert", "decoder_start_token_id": 2}')
    assert templates() == {}
    config.write_text('{"chat_template": "{{ messages }}"}')
    assert templates() == {"default": "{{ messages }}"}
    config.write_text(json.dumps({"chat_template": listed}))
    assert templates() == {"default": "one", "rag": "two"}
    (tmp_path / "chat_template.jinja").write_bytes(b"a\r\nb")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tools.jinja").write_text("")
    assert templates() == {"default": "a\nb", "tools": ""}


def test_the_digest_follows_content_and_options_alone(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    first, second = (support.write_tiny_vocab(tmp_path / name) for name in ("a", "b"))
    digest = tfpp.get_tokenizer(first).digest
    assert tfpp.get_tokenizer(second, engine="portable").digest == digest
    others = [{"lower_case": False}, {"special_tokens": ["x", "y"]}, {"special_tokens": ["y", "x"]}]
    digests = {tfpp.get_tokenizer(first, **options).digest for options in others}
    with open(second, "a") as stream:
        stream.write("tea\n")
    assert len({digest, *digests, tfpp.get_tokenizer(second).digest}) == 5
