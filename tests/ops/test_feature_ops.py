"""The ops on texts and features that need no tokenizer. Expected values follow big_vision's."""

import collections
import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.ops.support import batch_of, run_batch, run_both_ways, seeded
from tests.support import plain, run
from tests.three_ways import results

TABLE = [
    ("lower", {"text": ["ÉCOLE Σ", ""]}, "text", ["École Σ".encode(), b""]),
    (
        "lower(unicode=True)",
        {"text": ["ÉCOLE", "\0A\0\0Ä\0", ""]},
        "text",
        ["école".encode(), "\0a\0\0ä\0".encode(), b""],
    ),
    (
        "strfmt('{{{a}|{b/c}}}')",
        {"a": [-1, 2], "b/c": [r"\1", "{}"]},
        "text",
        [rb"{-1|\1}", b"{2|{}}"],
    ),
    ("strfmt('{a} {b}')", {"a": [3.14, 2.0], "b": [[0, 1], []]}, "text", [b"3.14 [0 1]", b"2 []"]),
    ("strfmt('<{a}>')", {"a": [["x", "y"], []]}, "text", [[b"<x>", b"<y>"], []]),
    ("strfmt('')", {"a": [1, 2]}, "text", [b"", b""]),
    ("strjoin('—', key='a')", {"a": [["", "", "x"], [], [""]]}, "a", ["——x".encode(), b"", b""]),
    ("strjoin('-', key='a')", {"a": tf.constant([[["a", "b"], ["c", "d"]]])}, "a", [b"a-b-c-d"]),
    ("strjoin('-', 0, key='a')", {"a": [[["", "b"], ["c", "d"]]]}, "a", [[b"-c", b"b-d"]]),
    ("getidx('a', 'i')", {"a": [[1, 2], [3, 4, 5]], "i": [1, -3]}, "a", [2, 3]),
    ("onehot(3)", {"labels": [2, -1]}, "labels", [[0, 0, 1], [0, 0, 0]]),
    ("onehot(3, on=3, off=0.5)", {"labels": [[2, 0, 2], []]}, "labels", [[3, 0.5, 3], [0.5] * 3]),
    ("onehot(2, multi=False)", {"labels": [[1, 0], []]}, "labels", [[[0, 1], [1, 0]], []]),
    ("concat(['a', 'b'])", {"a": [[1], []], "b": tf.constant([[2], [3]])}, "a", [[1, 2], [3]]),
    ("concat(['a', 'a'], 'b')", {"a": [[[1, 2], [3, 4]]]}, "b", [[[1, 2, 1, 2], [3, 4, 3, 4]]]),
    (
        "masked_concat(['a', 'b', 'a'], outkey='a', m=[0.5, 1, 2])",
        {"a": [[1, 2], []], "b": [[3], [4, 5]]},
        "m",
        [[0.5, 0.5, 1, 2, 2], [1, 1]],
    ),
    ("pad_to_shape([4], 9, 'both', key='a')", {"a": [[1], []]}, "a", [[9, 1, 9, 9], [9] * 4]),
    ("pad_to_shape([2], 'x', 'before', key='a')", {"a": [["a"]]}, "a", [[b"x", b"a"]]),
    ("reshape([-1, 2], key='a')", {"a": [[1, 2], [3, 4, 5, 6]]}, "a", [[[1, 2]], [[3, 4], [5, 6]]]),
    (
        "reshape([2, -1], key='a')",
        {"a": [[1, 2], [3, 4, 5, 6]]},
        "a",
        [[[1], [2]], [[3, 4], [5, 6]]],
    ),
    ("squeeze_last_dim(key='a')", {"a": [[1], [2]]}, "a", [1, 2]),
    ("rag_tensor(key='a')", {"a": [[1, 2], []]}, "a", [[[1, 2]], [[]]]),
    ("setdefault('a', 'z')", {"a": [[], ["x", ""], []]}, "a", [[b"z"], [b"x", b""], [b"z"]]),
    ("setdefault('a', 'z')", {"a": ["", "x"]}, "a", [b"", b"x"]),
    ("setdefault('a', 1)", {"a": tf.zeros([2, 0, 2])}, "a", [[[1, 1]], [[1, 1]]]),
    ("setdefault('b', '')", {"a": [[], [1]]}, "b", [b"", b""]),
    ("tolen(3, pad_value=9, key='a')", {"a": [[1], [1, 2, 3, 4]]}, "a", [[1, 9, 9], [1, 2, 3]]),
    (
        "tolen(3, sticky_end=True, pad_key='p', key='a')",
        {"a": [[1], [1, 2, 3, 4], []], "p": [[7, 0], [8], [6]]},
        "a",
        [[1, 7, 7], [1, 2, 4], [6, 6, 6]],
    ),
    ("tolen(None, inkey='a', outkey='b')", {"a": [[1], [1, 2]]}, "b", [[1], [1, 2]]),
    ("value_range", {"image": [[0, 255]]}, "image", [[-1, 1]]),
    (
        "value_range(0, 1, [0, 2], 4, True)",
        {"image": [[1, 1], [8, 3]]},
        "image",
        [[0.25, 0], [1, 0.5]],
    ),
    ("vgg_value_range([1, 2], [2, 4])", {"image": tf.constant([[[3, 0]]])}, "image", [[[1, -0.5]]]),
]


@pytest.mark.parametrize(("pp", "columns", "key", "expected"), TABLE, ids=[row[0] for row in TABLE])
def test_results(pp, columns, key, expected):
    assert run_both_ways(pp, **columns)[key] == expected


@pytest.mark.exhaustive
@pytest.mark.parametrize(("pp", "columns", "key", "expected"), TABLE, ids=[row[0] for row in TABLE])
def test_results_under_map_and_apply(pp, columns, key, expected):
    assert results(pp, **columns)[key] == expected


def test_majority_takes_the_first_of_the_most_frequent():
    rng = random.Random(0)
    lists = [[rng.choice("abc") for _ in range(rng.randint(1, 7))] for _ in range(200)]
    expected = [collections.Counter(items).most_common(1)[0][0].encode() for items in lists]
    assert run_batch("majority(key='a')", a=lists)["a"] == expected
    assert run("majority(key='a')", a=[3, 1, 1, 3])["a"] == 3


def test_nested_features():
    nested = {"captions": {"text": tf.constant(["a"]), "id": {"n": 1}}, "pair": (2, 3)}
    assert run("flatten", **nested) == {
        "captions/text": [b"a"],
        "captions/id/n": 1,
        "pair/0": 2,
        "pair/1": 3,
    }
    assert set(run("flatten(['pair'])", **nested)) == {"captions", "pair/0", "pair/1"}
    assert run("coco_captions", **nested)["captions"] == [b"a"]


def test_choice_is_uniform_aligned_and_in_order():
    count = 3000
    pp = (
        "choice(inkey=['a', 'b'], outkey='one_{key}')|choice([0, 2], inkey='a', outkey='some')"
        "|choice(9, fewer_ok=True, inkey='a', outkey='all')|choice(2, key=['a', 'b'])"
    )
    columns = run_batch(pp, **seeded(count, a=[[0, 1, 2, 3]], b=[[10, 11, 12, 13]]))

    def assert_uniform(values, possible):
        counts = collections.Counter(values)
        assert set(counts) == set(possible)
        assert all(abs(n * len(counts) / count - 1) < 0.2 for n in counts.values())

    assert_uniform(columns["one_a"], range(4))
    assert_uniform(map(tuple, columns["a"]), itertools.combinations(range(4), 2))
    assert_uniform(map(len, columns["some"]), range(3))
    assert all(some == sorted(set(some)) for some in columns["some"])
    assert columns["all"] == [[0, 1, 2, 3]] * count
    assert np.array_equal(np.add(columns["a"], 10), columns["b"])
    assert np.array_equal(np.add(columns["one_a"], 10), columns["one_b"])


@pytest.mark.parametrize("ids", [[5, -6], ["five", "six"]])
def test_choice_no_replacement_uses_every_entry_before_it_repeats(ids):
    epochs = [epoch for epoch in range(30) for _ in ids]
    columns = {"a": [[0, 1, 2], [0, 1, 2, 3, 4]] * 30, "_id": ids * 30, "_epoch": epochs}
    chosen = run_batch("choice_no_replacement(key='a')", **columns)["a"]
    for own, size in [(chosen[::2], 3), (chosen[1::2], 5)]:
        rounds = np.reshape(own, [-1, size]).tolist()
        assert all(sorted(entries) == list(range(size)) for entries in rounds)
        assert len(set(map(tuple, rounds))) > 1


def test_choice_no_replacement_without_epochs_is_a_random_choice():
    chosen = run_batch("choice_no_replacement(key='a')", **seeded(60, a=[[0, 1, 2]]))["a"]
    assert set(chosen) == {0, 1, 2}


@pytest.mark.parametrize("content", ["a\n\nb b\n\nc\n", "\ufeffa\r\n\r\nb b\r\n\r\nc"])
def test_lookup_by_line(tmp_path, content):
    path = tmp_path / "names.txt"
    path.write_bytes(content.encode())
    preprocess = tfpp.get_preprocess_fn(f"lookup({str(path)!r}, key='a')")
    path.unlink()
    numbers = preprocess({"a": ["c", "a", "b b", "z"]})["a"]
    assert (plain(numbers), numbers.dtype) == ([4, 0, 2, -1], tf.int64)


def test_lookup_by_pairs_and_arrays(tmp_path):
    pairs, arrays = tmp_path / "pairs.txt", tmp_path / "names.npz"
    pairs.write_bytes(b"a,b,7\r\n\r\nc, -2\r\n")
    np.savez(arrays, fnames=["x", "é"], raw=np.array([b"p", b"q"]), ids=[30, 10])
    assert run(f"lookup({str(pairs)!r}, sep=',')", image=["c", "a,b"]) == {"image": [-2, 7]}
    assert run(f"lookup({str(arrays)!r})", image="é") == {"image": 1}
    assert run(f"lookup({str(arrays)!r}, 'raw')", image="q") == {"image": 1}
    assert run(f"lookup({str(arrays)!r}, 'ids')", image=[10, 11]) == {"image": [1, -1]}
    with pytest.raises(tfpp.ConfigError, match=r"no array 'other'.*fnames"):
        run(f"lookup({str(arrays)!r}, 'other')")


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("a\nb\na\n", "", "gives 'a' both 0 and 2"),
        ("a 1\nb\n", ", sep=' '", "line 2 must be a name"),
        ("a 99999999999\n", ", sep=' '", "does not fit"),
    ],
)
def test_lookup_refuses_a_faulty_file(tmp_path, content, arguments, message):
    path = tmp_path / "names.txt"
    path.write_text(content)
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.get_preprocess_fn(f"lookup({str(path)!r}{arguments})")


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("strfmt('{a:03}')", "name alone"),
        ("strfmt('{}')", "name alone"),
        ("strfmt('a}')", "double it"),
        ("choice('texts')", "key="),
        ("choice(2)", "key="),
        ("choice([3, 2], 'a')", "upper end"),
        ("choice(inkey=['a', 'b'], outkey='c')", "one outkey for each"),
        ("masked_concat(['a', 'b'], m=[1])", "m needs one value for each"),
        ("concat([])", "named by strings"),
        ("reshape([-1, -1])", "only one"),
        ("pad_to_shape(8)", "list of sizes"),
        ("pad_to_shape([8], where='left')", "where must be"),
        ("onehot(0)", "depth"),
        ("tolen(4, key='a')", "pad_value="),
        ("value_range(in_max=0)", "must differ"),
    ],
)
def test_mistakes_fail_when_built(pp, message):
    with pytest.raises(tfpp.ConfigError, match=f"^{pp.partition('(')[0]}: .*{message}"):
        tfpp.get_preprocess_fn(pp)


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("choice(key='text')", "must hold a list"),
        ("concat(['list', 'ids'])", "'list' is string of rank 1, 'ids' is int32"),
        ("concat(['ids', 'ids'], axis=1)", "no axis 1"),
        ("pad_to_shape([1], key='ids')", "larger than"),
        ("pad_to_shape([2, 2], key='ids')", "has rank 1"),
        ("onehot(3, 'text')", "lookup"),
        ("value_range(key='text')", "decode"),
        ("getidx('list', 'ids')", "one integer"),
        ("strfmt('{txt}')", "Did you mean 'text'"),
        ("coco_captions", "no feature 'captions'"),
    ],
)
def test_wrong_features_fail_when_traced(pp, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        run(pp, text="a", list=["a"], ids=[1, 2])


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("choice(key='a')", "`a` has 0 of 1 entries.*setdefault"),
        ("choice(2, key='b')", "`b` has 1 of 2 entries.*fewer_ok"),
        ("choice(key=['b', 'c'])", "differ in length"),
        ("choice_no_replacement(key='a')", "0 of 1 entries"),
        ("majority(key='a')", "0 of 1 entries"),
        ("getidx('b', 'i')", "points outside"),
        ("onehot(3, 'b')", "outside 0 to 2"),
        ("pad_to_shape([2], key='b')", "larger than"),
        ("reshape([2], key='b')", "does not have the 2 values"),
        ("squeeze_last_dim(key='a')", "must have size 1"),
        ("tolen(3, key='b', pad_key='a')", "no value to pad with"),
    ],
)
def test_a_faulty_example_never_borrows_from_its_neighbour(pp, message):
    batch = batch_of(a=[[], [1, 2]], b=[[1], [2, 3, 4]], c=[[1, 2, 3], [4]], i=[1, 0])
    # Only in a graph can an op run before the check that it should wait for.
    preprocess = tf.function(tfpp.get_preprocess_fn(pp, batched=True), autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        preprocess(batch)
