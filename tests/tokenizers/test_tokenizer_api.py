"""The Tokenizer that `get_tokenizer` returns."""

import gzip
import json
import multiprocessing
import pathlib
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support, zoo
from tests.support import plain, run
from tests.zoo import made, oracles, texts

INDEX = "tfpp_tokenizer.json"


@pytest.fixture(scope="module")
def llama():
    return tfpp.get_tokenizer(made.small_sentencepiece_bpe())


@pytest.fixture(scope="module")
def reference():
    return oracles.SentencePiece(made.small_sentencepiece_bpe()).reference


def test_to_int(llama, reference):
    cat, dog = reference.encode(["the cat", "a dög"])
    assert llama.to_int("the cat") == llama.to_int(b"the cat") == cat
    assert llama.to_int("the cat", bos=True, eos=True) == [1, *cat, 2]
    for container in (list, tuple, np.array, tf.constant):
        assert llama.to_int(container(["the cat", "", "a dög"]), eos=True) == [
            [*cat, 2],
            [2],
            [*dog, 2],
        ]
    assert llama.to_int([["the cat", "a dög"], []], bos=True) == [[[1, *cat], [1, *dog]], []]
    assert llama.to_int([]) == llama.to_int("") == []
    assert type(llama.to_int("the")[0]) is int


def test_to_str(llama, reference):
    cat, dog = reference.encode(["the cat", "a dög"])
    for container in (list, tuple, np.array, tf.constant):
        assert llama.to_str(container(cat)) == "the cat"
        assert llama.to_str([container(cat), container(dog)]) == ["the cat", "a dög"]
    assert llama.to_str(tf.ragged.constant([cat, []])) == ["the cat", ""]
    assert llama.to_str(np.array([[cat], [cat]], np.int16)) == [["the cat"], ["the cat"]]
    assert llama.to_str(cat[0]) == "the"
    assert llama.to_str([]) == ""
    assert llama.to_str([[], []]) == ["", ""]


def test_stop_at_eos(llama, reference):
    cat, dog = reference.encode(["the cat", "a dög"])
    rows = [[1, *cat, 2, *dog, 2], [2, *cat], dog]
    assert llama.to_str(rows) == ["the cat", "", "a dög"]
    assert llama.to_str(rows, stop_at_eos=False) == reference.decode(rows)
    padded = [1, *cat, 2, -100]
    assert llama.to_str(padded, skip_special=False) == "<s> the cat"
    with pytest.raises(tfpp.ConfigError, match="no token with the id -100 "):
        llama.to_str(padded, skip_special=False, stop_at_eos=False)
    # Repeated calls switch from single ops to a traced function.
    for _ in range(3):
        assert llama.to_str_tf_op(padded, skip_special=False) == b"<s> the cat"
        with pytest.raises(tf.errors.InvalidArgumentError, match="no token with the id -100 "):
            llama.to_str_tf_op(padded, skip_special=False, stop_at_eos=False)


def test_an_eos_that_starts_a_text_does_not_end_it():
    gpt2 = tfpp.get_tokenizer(support.gpt2())
    assert gpt2.to_str([50256, 15496, 50256, 995]) == "Hello"
    vocabulary, merges = made.small_biogpt()
    biogpt = tfpp.get_tokenizer(vocabulary, merges=merges)
    assert biogpt.to_str([2, *biogpt.to_int("the"), 2, *biogpt.to_int("a")]) == "the"


@pytest.mark.slow
def test_tf_ops_in_a_dataset(reference):
    tokenizer = tfpp.get_tokenizer(made.small_sentencepiece_bpe())

    def there_and_back(text):
        ids = tokenizer.to_int_tf_op(text, bos=True, eos=True)
        return {"ids": ids, "text": tokenizer.to_str_tf_op(ids)}

    samples = [b"the cat", b"", b"a  b"]
    expected = {"ids": reference.encode(samples, add_bos=True, add_eos=True), "text": samples}
    dataset = tf.data.Dataset.from_tensor_slices(samples)
    singles, batches = dataset.map(there_and_back), dataset.batch(3).map(there_and_back)
    assert singles.element_spec["ids"].dtype == batches.element_spec["ids"].dtype == tf.int32
    assert [(plain(one["ids"]), one["text"]) for one in singles] == list(zip(*expected.values()))
    assert list(map(plain, batches)) == [expected]
    # big_vision's ops call the Python methods while they are traced.
    traced = tf.function(lambda: tf.constant(tokenizer.to_int("the cat")))
    assert plain(traced()) == reference.encode("the cat")


def test_special_tokens(llama, tiny_vocab):
    assert (llama.pad_token, llama.bos_token, llama.eos_token, llama.unk_token) == (None, 1, 2, 0)
    bert = tfpp.get_tokenizer(tiny_vocab)
    assert (bert.pad_token, bert.cls_token, bert.sep_token, bert.mask_token) == (0, 2, 3, 4)
    assert bert.bos_token is bert.eos_token is None
    with pytest.raises(tfpp.ConfigError, match="has no eos token"):
        bert.to_int("cat", eos=True)


def test_vocabulary_and_pieces(llama, reference):
    pieces = reference.id_to_piece(list(range(len(reference))))
    assert llama.vocab_size == len(pieces)
    assert llama.to_piece(range(len(pieces))) == pieces
    assert llama.to_piece(np.int64(300)) == pieces[300]
    assert llama.from_piece([pieces[:2], [pieces[300].encode()]]) == [[0, 1], [300]]
    llama.vocabulary().clear()
    assert llama.vocabulary() == {piece: id_ for id_, piece in enumerate(pieces)}
    with pytest.raises(tfpp.ConfigError, match="has no token 'zebra'"):
        llama.from_piece("zebra")


@pytest.mark.parametrize("value", [None, 5, [1, 2], ["a", None], ["a", ["b"]], "\ud800"])
def test_to_int_refuses_what_is_not_text(llama, value):
    with pytest.raises(tfpp.ConfigError, match="text must be"):
        llama.to_int(value)


@pytest.mark.parametrize("value", [None, "a", [1.5], [[1.5], []], [1, [2]], tf.ones(2)])
def test_to_str_refuses_what_is_not_ids(llama, value):
    with pytest.raises(tfpp.ConfigError, match="ids must be whole numbers"):
        llama.to_str(value)


def assert_same(actual, expected):
    samples = texts.random_texts(100, 7, ["<loc0>", "<extra_id_1>", "[MASK]", "</s>", "Cat"])
    ids = expected.to_int(samples)
    assert actual.to_int(samples) == ids
    assert actual.to_str(ids) == expected.to_str(ids)
    assert actual.vocabulary() == expected.vocabulary()
    for field in ("roles", "layout", "added_tokens", "normalizers", "splitters"):
        assert getattr(actual.description, field) == getattr(expected.description, field)


def gzipped_merges(folder):
    path = folder / "merges.txt.gz"
    path.write_bytes(gzip.compress(pathlib.Path(made.small_clip()[1]).read_bytes()))
    return path


def with_settings(folder):
    support.write_tiny_vocab(folder)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "eos_token": "."}')
    (folder / "added_tokens.json").write_text('{"Cat": 15}')
    return folder


def copied(path):
    return lambda folder: shutil.copy(path(), folder)


def copied_with_merges(paths):
    def copy(folder):
        vocabulary, merges = paths()
        shutil.copy(merges, folder)
        return shutil.copy(vocabulary, folder)

    return copy


SAVED = {
    "cased": (support.write_tiny_vocab, {"lower_case": False, "never_split": ["[MASK]"]}),
    "tf_text": (support.write_tiny_vocab, {"normalize": "tf_text", "parse_special": True}),
    "settings": (with_settings, {}),
    "merges-alone": (gzipped_merges, {"num_merges": 100}),
    "biogpt": (copied_with_merges(made.small_biogpt), {"moses": False}),
    "tiktoken": (copied(made.small_ranks), {"style": "o200k"}),
    "sentencepiece": (copied(made.small_unigram), {"extra_pieces": ["<loc0>"], "extra_ids": 2}),
    "json": (copied(made.small_json_with_flags), {"add_prefix_space": False}),
}


@pytest.mark.parametrize("name", SAVED)
def test_saves_and_pickles_without_its_files(tmp_path, name):
    write, options = SAVED[name]
    original, saved = tmp_path / "original", tmp_path / "new" / "saved"
    original.mkdir()
    tokenizer = tfpp.get_tokenizer(write(original), **options)
    shutil.rmtree(original)
    tokenizer.save(saved)
    loaded = tfpp.get_tokenizer(saved)
    assert_same(loaded, tokenizer)
    loaded.save(saved)
    assert_same(tfpp.get_tokenizer(saved), tokenizer)
    shutil.rmtree(saved)
    assert_same(pickle.loads(pickle.dumps(tokenizer)), tokenizer)


def test_a_saved_option_can_be_switched_off(tiny_vocab, tmp_path):
    tfpp.get_tokenizer(tiny_vocab, parse_special=True).save(tmp_path / "saved")
    assert tfpp.get_tokenizer(tmp_path / "saved").to_int("[MASK]") == [4]
    assert tfpp.get_tokenizer(tmp_path / "saved", parse_special=False).to_int("[MASK]") == [1] * 3


def test_saves_merges_that_an_option_names(tmp_path):
    model = zoo.BY_NAME["small-clip"]
    path, options = model.arguments
    tfpp.get_tokenizer(path, **options).save(tmp_path)
    expected = model.oracle.encode(["The cat"], parse_special=False)
    assert run(f"bpe_tokenize({str(tmp_path)!r})", text=["The cat"])["labels"] == expected


def test_saving_into_a_checkpoint_folder(tmp_path):
    original, checkpoint = tmp_path / "original", tmp_path / "checkpoint"
    original.mkdir()
    checkpoint.mkdir()
    support.write_tiny_vocab(original)
    (original / "config.json").write_text('{"model_type": "bert"}')
    (checkpoint / "config.json").write_text("mine")
    shutil.copy(made.small_json_with_flags(), checkpoint)
    (checkpoint / "vocab.txt").symlink_to(checkpoint / "config.json")
    tfpp.get_tokenizer(original, lower_case=False).save(checkpoint)
    assert (checkpoint / "config.json").read_text() == "mine"
    loaded = tfpp.get_tokenizer(checkpoint)
    assert loaded.to_int("The cat") == [1, 6]
    assert loaded.description.settings["model_type"] == "bert"
    assert tfpp.get_tokenizer(checkpoint, lower_case=True).to_int("The cat") == [5, 6]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "has version 3"),
        ({"vocabulary": "../vocab.txt"}, "not the name of a file"),
        ({"vocabulary": "gone.txt"}, "gone.txt does not exist"),
        ({"settings": None}, "is damaged"),
        ({"options": {"lower_case": "no"}}, "is damaged: lower_case must be"),
    ],
)
def test_damaged_index(tmp_path, tiny_vocab, change, message):
    folder = tmp_path / "saved"
    tfpp.get_tokenizer(tiny_vocab).save(folder)
    (folder / INDEX).write_text(json.dumps({**json.loads((folder / INDEX).read_text()), **change}))
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.get_tokenizer(folder)


def test_save_names_a_folder_that_it_cannot_write(tiny_vocab):
    with pytest.raises(tfpp.ConfigError, match=r"vocab\.txt cannot be written"):
        tfpp.get_tokenizer(tiny_vocab).save(tiny_vocab)


@pytest.mark.slow
def test_more_tokenizers_than_the_kernel_keeps_built():
    tokenizers = [
        tfpp.get_tokenizer({"[UNK]": 0, "cat": id_}, lower_case=False) for id_ in range(1, 141)
    ]
    for _ in range(2):
        assert [one.to_int("cat") for one in tokenizers] == [[id_] for id_ in range(1, 141)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_ids_and_texts_in_a_forked_process(tiny_vocab):
    tokenizer, many = tfpp.get_tokenizer(tiny_vocab, eos_token="."), ["the cat " * 3000] * 64
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def work():
        results.put((tokenizer.to_int(many, eos=True), tokenizer.to_str([5, 6])))

    context.Process(target=work, daemon=True).start()
    assert results.get(timeout=300) == ([[5, 6] * 3000 + [11]] * 64, "the cat")
