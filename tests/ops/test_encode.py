"""`encode` and `windows` against transformers' call."""

import functools
import itertools
import json
import re
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

import tfpp
from tests import support
from tests.ops.support import transformers_tokenizer
from tests.support import plain, run
from tests.zoo import made, oracles
from tests.zoo.texts import random_texts

FIRSTS = [
    "The cat sat on the mats.",
    "",
    "Straße, 東京 and 😀 [MASK] <mask> wait…",
    " two  spaces ",
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen",
    "Hi",
]
SECONDS = [FIRSTS[4], "only this", FIRSTS[0], "", FIRSTS[4] + " more", "crème brûlée"]
CONTROLS = "".join(
    filter(lambda char: char not in "\t\n\r", map(chr, [*range(32), 0x7F, 0x8F, 0x9F]))
)
EVERYTHING = {
    "return_token_type_ids": True,
    "return_special_tokens_mask": True,
    "return_offsets_mapping": True,
}
IDS = {"return_word_ids": True, "return_sequence_ids": True}
PADDED = {"max_length": 16, "padding": "max_length", "truncation": True}
REPOS = [
    "google-bert/bert-base-uncased",
    pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.exhaustive),
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    pytest.param("answerdotai/ModernBERT-base", marks=pytest.mark.exhaustive),
    "google-t5/t5-small",
]


@functools.cache
def loaded(folder):
    return tfpp.get_tokenizer(folder)


def call(tokenizer, *texts, truncation_side="right", **options):
    """transformers' result, with word and sequence ids as tfpp spells them."""
    with mock.patch.object(tokenizer, "truncation_side", truncation_side):
        result = tokenizer(*texts, **EVERYTHING, **options)
    features = json.loads(json.dumps(dict(result)))
    for name in ("word_ids", "sequence_ids"):
        rows = [getattr(result, name)(row) for row in range(len(result["input_ids"]))]
        features[name] = [[-1 if id_ is None else id_ for id_ in row] for row in rows]
    return features


def encode(model, *texts, **options):
    result = tfpp.encode(model, *texts, **EVERYTHING, **IDS, **options)
    return {key: [row.tolist() for row in rows] for key, rows in result.items()}


@pytest.mark.parametrize("repo", REPOS)
def test_every_family_equals_transformers(repo):
    folder = support.hub(repo)
    padding = {"pad_token": "<|endoftext|>"} if "gpt2" in repo else {}
    oracle = transformers_tokenizer(folder, **padding)
    firsts, seconds = FIRSTS + random_texts(40, seed=1), SECONDS + random_texts(40, seed=2)
    if "t5" in repo:  # see test_offsets_count_the_characters_that_t5_deletes
        firsts, seconds = ([text.lstrip(CONTROLS) for text in texts] for texts in (firsts, seconds))
    for texts, options in itertools.product(
        [(firsts,), (firsts, seconds)],
        [
            PADDED,
            {**PADDED, "max_length": 15, "padding_side": "left", "truncation_side": "left"},
            {**PADDED, "add_special_tokens": False},
            {"padding": False, "truncation": False},
        ],
    ):
        expected = call(oracle, *texts, **options)
        assert encode(loaded(folder), *texts, **options, **padding) == expected, options


@pytest.mark.parametrize(
    "options",
    [
        {**PADDED, "max_length": 24, "truncation": "only_first"},
        {**PADDED, "max_length": 22, "truncation": "only_second"},
        {**PADDED, "max_length": 22, "truncation": "only_second", "truncation_side": "left"},
        {**PADDED, "max_length": 3},
        {"padding": "longest", "truncation": False},
        {"padding": True, "truncation": False, "pad_to_multiple_of": 7, "padding_side": "left"},
        {"padding": "max_length", "max_length": 40, "truncation": False},
        {"padding": "max_length", "max_length": None, "truncation": True},
    ],
    ids=str,
)
def test_options_equal_transformers(options):
    expected = call(transformers_tokenizer(support.bert()), FIRSTS, SECONDS, **options)
    assert encode(loaded(support.bert()), FIRSTS, SECONDS, **options) == expected


@pytest.mark.parametrize("max_length", [8, 9])
def test_a_pair_shares_its_room_as_in_transformers(max_length):
    lengths = itertools.product(range(10), repeat=2)
    firsts, seconds = map(list, zip(*(("a " * m, "b " * n) for m, n in lengths)))
    options = {**PADDED, "max_length": max_length}
    expected = call(transformers_tokenizer(support.bert()), firsts, seconds, **options)
    assert encode(loaded(support.bert()), firsts, seconds, **options) == expected


@pytest.mark.parametrize("model", [support.bert, support.roberta, support.t5])
def test_lists_of_words_equal_transformers(model):
    firsts = [text.split() for text in FIRSTS]
    seconds = [["New York", "", "isn't"], *(text.split() for text in SECONDS[1:])]
    oracle = transformers_tokenizer(
        model(), **({"add_prefix_space": True} if model is support.roberta else {})
    )
    options = {**PADDED, "is_split_into_words": True}
    for texts in [(firsts,), (firsts, seconds)]:
        assert encode(model(), *texts, **options) == call(oracle, *texts, **options)


@pytest.mark.slow
def test_clip_and_biogpt_equal_transformers():
    vocab, merges = made.small_clip()
    expected = call(oracles.Clip(vocab, merges).reference, FIRSTS, SECONDS, **PADDED)
    assert encode(vocab, FIRSTS, SECONDS, merges=merges, **PADDED) == expected

    vocab, merges = made.small_biogpt()
    oracle = oracles.BioGpt(vocab, merges).reference
    # transformers' Python tokenizers break ties their own way, so this room is even.
    for texts in [(FIRSTS,), (FIRSTS[2:3], SECONDS[2:3])]:
        result = tfpp.encode(vocab, *texts, merges=merges, **PADDED)
        expected = oracle(*texts, **PADDED, return_token_type_ids=True)
        assert plain(result) == dict(expected)


def test_the_models_own_file_wins_over_transformers_class():
    """transformers 5 gives Flan-T5 the pre-tokenizer of T5, which drops a trailing space."""
    folder = support.hub("google/flan-t5-small")
    own = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    for text in ["Hi there ", *FIRSTS]:
        assert tfpp.encode(loaded(folder), text, padding=False)["input_ids"].tolist() == (
            own.encode(text).ids
        )


def test_offsets_count_the_characters_that_t5_deletes():
    """`tokenizers` overlooks those at the start of a text, and gives (0, 2) and (3, 8)."""
    text = "\aHi there"
    offsets = encode(loaded(support.t5()), [text], padding=False)["offset_mapping"][0]
    assert [text[start:end] for start, end in offsets] == ["Hi", "there", ""]


def test_bare_files_need_no_folder(tiny_vocab):
    assert plain(tfpp.encode(tiny_vocab, "The cats", "ran", max_length=8)) == {
        "input_ids": [2, 5, 6, 10, 3, 14, 3, 0],
        "token_type_ids": [0, 0, 0, 0, 0, 1, 1, 0],
        "attention_mask": [1, 1, 1, 1, 1, 1, 1, 0],
    }
    assert tfpp.encode(tiny_vocab, "The", lower_case=False)["input_ids"][1] == 1
    spiece = support.hub("google-t5/t5-small", "spiece.model")
    expected = transformers_tokenizer(support.t5())(FIRSTS[0], FIRSTS[5], **PADDED)["input_ids"]
    assert tfpp.encode(spiece, FIRSTS[0], FIRSTS[5], **PADDED)["input_ids"].tolist() == expected


def test_python_takes_strings_pairs_dicts_and_arrays(tiny_vocab):
    def ids(*texts, **options):
        result = tfpp.encode(tiny_vocab, *texts, max_length=6, **options)
        assert all(type(value) is np.ndarray for value in result.values())
        return result["input_ids"].tolist()

    single, pair = [2, 6, 3, 0, 0, 0], [2, 6, 3, 13, 3, 0]
    assert ids("cat") == ids({"text": "cat", "id": 1}) == ids("cat", "") == single
    assert ids("cat", "dog") == ids({"text": "cat", "text_pair": "dog"}) == pair
    assert ids({"q": "cat", "a": "dog"}, first="q", second="a") == pair
    assert ids([("cat", "dog")]) == ids(np.array(["cat"]), tf.constant(["dog"])) == [pair]
    assert ids(["cat"], is_split_into_words=True) == single
    assert ids([]) == []
    assert ids("[MASK]")[1] == 4 and 4 not in ids("[MASK]", parse_special=False)


def test_a_prefix_keeps_two_encodings_apart(tiny_vocab):
    pp = f"encode({tiny_vocab!r}, 3, prefix='q_')|encode({tiny_vocab!r}, 4, first='a')"
    result = run(pp, text="cat", a="dog")
    assert (result["q_input_ids"], result["input_ids"]) == ([2, 6, 3], [2, 13, 3, 0])


def test_offsets_key_gives_the_same_offsets():
    model = support.roberta()
    offsets = run(f"bpe_tokenize({model!r}, offsets_key='o', parse_special=True)", text=FIRSTS)["o"]
    expected = call(transformers_tokenizer(model), FIRSTS, add_special_tokens=False)
    assert offsets == expected["offset_mapping"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("2, second='b'", "max_length=2 is less than the 3 special tokens"),
        ("truncation='only_second'", "needs a second text"),
        ("padding='longets'", "Did you mean 'longest'"),
        ("return_offset_mapping=True", "Did you mean 'return_offsets_mapping'"),
        ("add_special_tokens='False'", "add_special_tokens must be one of"),
        ("None", "pass max_length="),
        ("10, pad_to_multiple_of=8", "not a multiple"),
        ("is_split_into_words=True", "needs a list of words"),
        ("second='many'", "must hold the same number of texts"),
        ("first='number'", "Name the text features with first="),
    ],
)
def test_mistakes_are_named(tiny_vocab, arguments, message):
    with pytest.raises(tfpp.ConfigError, match=f"^encode: .*{re.escape(message)}"):
        run(f"encode({tiny_vocab!r}, {arguments})", text="a", many=["a", "b"], number=1)


def test_a_model_without_a_pad_token_says_what_to_pass():
    with pytest.raises(tfpp.ConfigError, match=r"no pad token\. Pass pad_token="):
        tfpp.encode(loaded(support.gpt2()), "a")


def test_no_row_is_ever_too_long(tiny_vocab):
    with pytest.raises(tf.errors.InvalidArgumentError, match="`text` alone has 7 tokens"):
        tfpp.encode(tiny_vocab, "a " * 7, "cat", max_length=8, truncation="only_second")
    with pytest.raises(tf.errors.InvalidArgumentError, match="9 tokens, more than max_length=8"):
        tfpp.encode(tiny_vocab, "a " * 7, max_length=8, truncation=False)


def test_mismatched_counts_are_caught_in_a_graph(tiny_vocab):
    preprocess = tfpp.get_preprocess_fn(f"encode({tiny_vocab!r}, second='b')", batched=True)
    spec = tf.TensorSpec([None], tf.string)
    traced = tf.function(preprocess, input_signature=[{"text": spec, "b": spec}])
    for batch in [
        {"text": tf.constant(["a", "a", "a"]), "b": tf.constant(["a"])},
        {"text": tf.constant(["a", "a"]), "b": tf.constant(["a", "a", "a"])},
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="same number of texts"):
            traced(batch)
    uneven = {"text": [["a"], ["a", "a"]], "b": [["a", "a"], ["a"]]}
    with pytest.raises(tf.errors.InvalidArgumentError, match="same number of texts"):
        preprocess(uneven)


def test_longest_pads_each_batch_on_its_own(tiny_vocab):
    texts = support.texts_dataset(["a", "a a a", "a", ""])
    batches = tfpp.apply(texts, f"encode({tiny_vocab!r}, padding='longest')", batch_size=2)
    assert [batch["input_ids"].shape for batch in batches] == [(2, 5), (2, 3)]


@pytest.mark.parametrize(
    ("model", "is_pair", "side"),
    [(support.bert, True, "right"), (support.roberta, True, "left"), (support.t5, False, "right")],
)
def test_windows_equal_overflowing_tokens(model, is_pair, side):
    contexts = [*FIRSTS, *("word " * count for count in range(8, 30)), "long text " * 1500]
    questions = [["who?", "", "what is it"][index % 3] for index in range(len(contexts))]
    options = {**EVERYTHING, **IDS, "truncation_side": side}
    options.update({"first": "question", "second": "text"} if is_pair else {})
    keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
    examples = {"question": questions, "text": contexts, "id": range(len(contexts))}
    batches = tfpp.apply(
        tf.data.Dataset.from_tensor_slices(examples),
        f"windows(16, 3, model={model()!r}, keep=['id'], {keywords})",
        batch_size=1000,
    )
    (result,) = map(plain, batches)
    expected = call(
        transformers_tokenizer(model()),
        *([questions, contexts] if is_pair else [contexts]),
        **{**PADDED, "truncation": "only_second" if is_pair else True},
        stride=3,
        truncation_side=side,
        return_overflowing_tokens=True,
    )
    owners = expected["id"] = expected.pop("overflow_to_sample_mapping")
    expected["window_index"] = [row - owners.index(owner) for row, owner in enumerate(owners)]
    for key, rows in expected.items():
        assert result.pop(key) == rows, key
    assert not result


def test_windows_of_tokens_keep_their_examples_features():
    examples = {
        "labels": tf.ragged.constant([[5, 6, 7, 8], [], [9]]),
        "weights": tf.ragged.constant([[1, 2, 3, 4], [], [5]]),
        "meta": {"tags": tf.ragged.constant([["a"], ["b", "c"], []])},
        "_seed": tf.constant([1, 2, 3], tf.int64),
    }
    dataset = tf.data.Dataset.from_tensor_slices(examples)
    (result,) = map(plain, tfpp.apply(dataset, "windows(3, 1, aligned=['weights'])", batch_size=9))
    assert len(set(result.pop("_seed"))) == 4
    assert result == {
        "labels": [[5, 6, 7], [7, 8], [], [9]],
        "weights": [[1, 2, 3], [3, 4], [], [5]],
        "meta": {"tags": [[b"a"], [b"a"], [b"b", b"c"], []]},
        "window_index": [0, 1, 0, 0],
    }


@pytest.mark.slow
def test_windows_refuse_a_stride_that_cannot_advance(tiny_vocab):
    pairs = tf.data.Dataset.from_tensors({"q": "a " * 4, "text": "cat " * 9})
    with pytest.raises(tfpp.ConfigError, match="less than the 6 tokens"):
        tfpp.apply(pairs, f"windows(8, 6, model={tiny_vocab!r})")
    pp = f"windows(8, 1, model={tiny_vocab!r}, first='q', second='text'"
    with pytest.raises(tf.errors.InvalidArgumentError, match="pass max_first_length="):
        list(tfpp.apply(pairs, pp + ")"))
    rows = [plain(row["input_ids"]) for row in tfpp.apply(pairs, pp + ", max_first_length=1)")]
    assert rows[0] == [2, 12, 3, 6, 6, 6, 6, 3] and len(rows) == 3
    with pytest.raises(tfpp.ConfigError, match=r"Use tfpp\.apply"):
        tfpp.get_preprocess_fn("windows(8)")


def test_windows_say_that_truncation_does_not_apply(tiny_vocab):
    pairs = tf.data.Dataset.from_tensors({"q": "a", "text": "cat"})
    pp = f"windows(8, model={tiny_vocab!r}, first='q', second='text', truncation='only_second')"
    with pytest.raises(tfpp.ConfigError, match=r"truncation= does not apply.*Leave it out"):
        tfpp.apply(pairs, pp)


@pytest.mark.parametrize("names", [["zebra", "apple", "mango"], ["mango", "zebra", "apple"]])
def test_of_several_unknown_options_the_first_is_named(tiny_vocab, names):
    options = ", ".join(f"{name}=1" for name in names)
    with pytest.raises(tfpp.ConfigError, match=f"no option {names[0]!r}"):
        tfpp.get_preprocess_fn(f"encode({tiny_vocab!r}, {options})")
