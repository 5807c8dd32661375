"""Mistakes in a config, bad examples, and files that fail during a run."""

import os
import pathlib
import shutil
import signal
import subprocess
import sys
import threading

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.deployment.processes import ENVIRONMENT
from tests.loading.support import (
    assert_same,
    column,
    documents,
    global_batches,
    numbered,
    small_sizes,  # noqa: F401
    take,
)
from tests.reading.saving import save
from tfpp.data.files import file as file_module
from tfpp.data.loading import bad_examples, shuffle_groups
from tfpp.data.workers import readers

OWN_OPS = {"files": "a.jsonl", "pp": "copy('labels', 'x')|pad(2, key='x')"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": "none*.jsonl"}, "no file matches none"),
        ({"data": {"a": "a.jsonl", "b": "empty.jsonl"}}, "'b': there are no examples in empty"),
        ({"pp": "filter_length(min=99)|pad(4)"}, "the ops leave no example"),
        ({"pp": ""}, r"'labels' has no fixed shape.* pad\(N\)"),
        ({"pp": "pad|tolen(4, pad_value=0)"}, "on the number of hosts"),
        ({"data": {"a": "a.jsonl", "b": OWN_OPS}, "pp": "pad(4, key='labels')"}, "only 'b' gives"),
        ({"data": {"a": "a.jsonl", "b": {"files": "a.jsonl", "weight": 1}}}, "'a' needs a weight"),
        ({"data": {"files": "a.jsonl", "wieght": 1}}, "Did you mean 'weight'"),
        ({"data": {"files": "a.jsonl", "weight": [(5, 1)]}}, "rise from 0"),
        ({"data": {"files": "a.jsonl", "weight": [(0, 1), (5, 0)]}}, "above 0 at step 5"),
        ({"data": {"files": "a.jsonl", "split": "[40:]"}}, "none of the 30"),
        ({"data": {"files": "a.jsonl", "index": "a.jsonl"}}, "not a file that `tfpp index` wrote"),
        ({"data": {"files": "a.jsonl", "zz": 1, "aa": 1}}, "has no setting 'zz'"),
        ({"shufle": False}, "Did you mean 'shuffle'"),
        ({"batch_size": 3}, "cannot be shared among 2"),
        ({"batch_size": None}, "input.batch_size must be"),
        ({"epochs": 0}, "epochs of input.data must be"),
        *(({key: 2}, "Pass it as an argument") for key in ("seed", "host_count")),
        ({"repeat": False}, "Set epochs"),
        *(({key: 1}, "Remove it") for key in ("lanes", "pure")),
        ({"keep_strings": ["lables"]}, "Did you mean 'labels'"),
        ({"on_error": "ignore"}, "'fail' or 'skip'"),
    ],
)
def test_a_mistake_fails_at_once(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.jsonl", documents(30)), save(tmp_path / "empty.jsonl", [])
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.load(
            {"data": "a.jsonl", "pp": "pad(4)", "batch_size": 2, **changes},
            host_index=0,
            host_count=2,
        )


def test_a_mixture_of_vocabularies_is_refused(tmp_path, tiny_vocab):
    path = save(tmp_path / "a.jsonl", [{"text": "the cat"}])

    def load(second_vocab):
        ops = [f"bert_tokenize({vocab!r})" for vocab in (tiny_vocab, second_vocab)]
        data = {name: {"files": path, "pp": pp} for name, pp in zip("ab", ops)}
        return tfpp.load_eval({"data": data, "pp": "pad(2, 0)", "batch_size": 2})

    other = tmp_path / "other.txt"
    other.write_text("\n".join(reversed(support.TINY_TOKENS)))
    with pytest.raises(tfpp.ConfigError, match="'a' and 'b' give 'labels' in different vocab"):
        load(str(other))
    longer = shutil.copy(tiny_vocab, tmp_path / "longer.txt")
    longer.write_text(longer.read_text().rstrip("\n") + "\nzebra\n")
    assert column(take(load(str(longer)), 1), "labels").tolist() == [[5, 6]] * 2


def test_shapes_are_static_and_strings_are_dropped_unless_asked_for(tmp_path, tiny_vocab):
    saved = [{"text": "a cat", "id": "x", "n": 1, "junk": None}, {"text": "dog", "id": "y", "n": 2}]
    config = {"data": save(tmp_path / "a.jsonl", saved), "batch_size": 2}
    config["pp"] = f"bert_tokenize({tiny_vocab!r})|filter_length(min=1)|pad(3)"
    assert tfpp.load(config).element_spec == {
        "labels": tf.TensorSpec([2, 3], tf.int32),
        "n": tf.TensorSpec([2], tf.int64),
        "_position": tf.TensorSpec([2, 30], tf.int32),
    }
    (batch,) = take(tfpp.load_eval({**config, "keep_strings": ["id"], "batch_size": 3}))
    assert set(batch) == {"labels", "n", "id", "_mask"}
    assert batch["id"].tolist() == [b"x", b"y", b""]


def test_an_op_that_declares_nothing_gets_every_field(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"title": "four", "n": 1}])
    with tfpp.temporary_ops(size=lambda: lambda data: {"size": tf.strings.length(data["title"])}):
        (batch,) = tfpp.load_eval({"data": path, "pp": "size", "batch_size": 1})
    assert batch["size"].numpy().tolist() == [4]


@pytest.mark.slow
def test_a_filter_says_what_it_leaves_out_and_cannot_hang(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shuffle_groups, "_MOST_EXAMPLES_WITHOUT_A_ROW", 100)
    path = save(tmp_path / "a.jsonl", [*documents(40), {"labels": [5] * 20}])
    config = {"data": path, "pp": "filter_length(min=20)|pad(20)", "batch_size": 2}
    assert (column(take(tfpp.iterate(config), 2), "labels") == 5).all()
    assert "filter_length(min=20) has left out 40 of the first 41 examples" in caplog.text
    for pp in ("pack(16, split=True)|filter_length(min=17)", "truncate(0)|pack(16, split=True)"):
        with pytest.raises(tfpp.ConfigError, match="the ops leave no example"):
            next(tfpp.iterate({**config, "pp": pp}))


LABELS = "label_to_index(['a', 'b'], inkey='tag', outkey='label')"
REFUSED, UNREADABLE = {"tag": "c", "n": 0}, {"tag": "a"}


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ("jsonl.gz", REFUSED),
        ("parquet", UNREADABLE),
        pytest.param("jsonl", UNREADABLE, marks=pytest.mark.exhaustive),
        pytest.param("tfrecord", REFUSED, marks=pytest.mark.exhaustive),
    ],
)
def test_a_bad_example_is_named_or_replaced_alike_on_all_hosts(tmp_path, caplog, kind, bad):
    saved = [{"tag": "ab"[n % 2], "n": n} for n in range(1, 260)]
    path = save(tmp_path / f"a.{kind}", [*saved[:240], bad, *saved[240:]], group=100)
    data = {"files": path, "window_mb": 0.002, "fields": ["tag:string", "n:int64"]}
    config = {"data": data, "pp": LABELS, "batch_size": 20, "epochs": 2}
    with pytest.raises(tfpp.ConfigError, match=rf"^\S*a\.{kind}, \w+ 241: .*(`c`|'n')"):
        take(tfpp.iterate(config))
    config["on_error"] = "skip"
    batches = tfpp.iterate(config)
    found = take(batches)
    for epoch in column(found, "n").reshape(2, 260):
        assert set(epoch) == set(range(1, 260))
    assert batches.skipped == {"data": 1}
    assert "skipped 1 bad example so far" in caplog.text
    assert " 241: " in caplog.text
    assert_same(global_batches(config, hosts=2), found)
    evaluated = take(tfpp.load_eval(config))
    assert column(evaluated, "n").tolist() == list(range(1, 260))
    assert evaluated[12]["_mask"].tolist() == [False] + [True] * 19


def test_if_every_example_is_bad_the_error_is_that_of_the_first(tmp_path):
    config = {"data": save(tmp_path / "a.jsonl", [REFUSED] * 3), "batch_size": 2}
    with pytest.raises(tfpp.ConfigError, match=r"^\S*a\.jsonl, line 1: .*`c`"):
        tfpp.iterate({**config, "pp": f"{LABELS}|reshape([1], key='label')|explode('label')"})


def test_before_packing_a_bad_example_is_left_out_on_every_host(tmp_path):
    saved = documents(120)
    path = save(tmp_path / "a.jsonl", [*saved[:90], {"labels": "x"}, *saved[90:]])
    config = {"data": path, "pp": "pack(16, split=True)", "batch_size": 4, "epochs": 1}
    with pytest.raises(tf.errors.OpError, match=r"a\.jsonl, line 91: `labels` holds `x`") as error:
        take(tfpp.load(config))
    assert error.value.message.index("a.jsonl") < 600
    found = column(global_batches({**config, "on_error": "skip"}, hosts=2), "labels")
    assert sorted(found[found > 0]) == [token for doc in saved for token in doc["labels"]]


@pytest.mark.parametrize("pp", ["", "|reshape([1], key='n')|explode('n')"])
def test_too_many_bad_examples_are_an_error(tmp_path, monkeypatch, pp):
    monkeypatch.setattr(bad_examples, "_EXAMPLES_IN_A_RATE", 20)
    path = save(tmp_path / "a.jsonl", [{"tag": "a" if n % 5 else "c", "n": n} for n in range(20)])
    config = {"data": path, "pp": LABELS + pp, "batch_size": 20, "on_error": "skip", "epochs": 1}
    with pytest.raises(tfpp.ConfigError, match=r"too many to skip\. The first: .*`c`"):
        take(tfpp.iterate(config))


def test_up_to_a_tenth_of_the_latest_1000_examples_may_be_bad():
    bad = bad_examples.BadExamples(None, are_skipped=True)
    for _ in range(3):
        bad.check_rate("ops", examples=100, bad=100)
        bad.check_rate("ops", examples=900, bad=0)
    bad.check_rate("ops", examples=100, bad=100)
    with pytest.raises(tfpp.ConfigError, match="101 of the latest 101 examples are bad"):
        bad.check_rate("ops", examples=1, bad=1)


@pytest.mark.parametrize("build", [tfpp.iterate, lambda c: tfpp.load(c).as_numpy_iterator()])
def test_a_file_that_vanishes_and_returns_loses_nothing(tmp_path, build):
    paths = [save(tmp_path / f"{i}.jsonl", numbered(300, 300 * i)) for i in range(3)]
    config = {"data": {"files": paths, "window_mb": 0.002}, "batch_size": 150}
    expected, batches = take(tfpp.iterate(config), 14), build(config)
    found = [next(batches)]
    os.rename(paths[1], tmp_path / "away")
    with pytest.raises((tfpp.ConfigError, tf.errors.OpError), match=r"1\.jsonl has vanished"):
        for _ in range(13):
            found.append(next(batches))
    os.rename(tmp_path / "away", paths[1])
    assert_same(found + take(batches, 14 - len(found)), expected)


@pytest.mark.parametrize("kind", ["jsonl", "array_record"])
def test_a_file_that_changes_during_a_run_is_named(tmp_path, kind):
    path = pathlib.Path(save(tmp_path / f"a.{kind}", numbered(5000, 1000), group=1))
    batches = tfpp.iterate({"data": str(path), "batch_size": 1000})
    next(batches)
    data = path.read_bytes()
    path.write_bytes(data.replace(b"3456", b"6543") if kind == "jsonl" else data[: len(data) // 2])
    with pytest.raises(tfpp.ConfigError, match=rf"a\.{kind} has changed"):
        take(batches, 50)


def test_a_failing_disk_is_not_taken_for_a_damaged_file(tmp_path, monkeypatch):
    batches = tfpp.iterate({"data": save(tmp_path / "a.parquet", numbered(99)), "batch_size": 9})

    def fail(file):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(file_module, "_opened", fail)
    with pytest.raises(OSError, match=r"^cannot read \S*a\.parquet: .*Input/output error"):
        next(batches)


SCRIPT = """
import signal, sys, time, tfpp
# A shell's background job inherits SIGINT as ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
config = dict(data=sys.argv[1], pp="pack(64, split=True)", batch_size=8)
plain, batches = iter(tfpp.load(config)), tfpp.iterate(config)
ahead = iter(tfpp.load(config).prefetch(64))
examples = iter(tfpp.read(sys.argv[1]))
next(plain), next(batches), next(ahead), next(examples)
print("running", flush=True)
if sys.argv[2] == "exception":
    raise RuntimeError("the model diverged")
# Inside any of TensorFlow's iterators, a signal is sometimes lost and sometimes corrupts the heap.
while sys.argv[2] == "interrupt":
    next(batches)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("end", 0), ("exception", 1), ("interrupt", -2)])
def test_a_script_that_holds_iterators_exits(tmp_path, ending, status):
    path = save(tmp_path / "a.jsonl.gz", documents(50_000))
    command = [sys.executable, "-c", SCRIPT, path, ending]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout.readline() == "running\n"
            if ending == "interrupt":
                script.send_signal(signal.SIGINT)
            assert script.wait(timeout=60) == status
        finally:
            script.kill()


def test_closing_ends_the_threads(tmp_path):
    config = {"data": save(tmp_path / "a.jsonl", documents(100)), "pp": "pack(16)", "batch_size": 4}
    before = set(threading.enumerate())
    with tfpp.iterate(config) as batches:
        next(batches)
        started = set(threading.enumerate()) - before - set(readers._threads)
    assert started
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()
    assert next(batches, None) is None


@pytest.mark.parametrize("function", [tfpp.iterate, tfpp.load, tfpp.load_eval])
def test_several_hosts_must_each_say_which_they_are(function, tmp_path):
    data = save(tmp_path / "a.jsonl", [{"n": n} for n in range(4)])
    config = {"data": data, "pp": "", "batch_size": 4, "shuffle": False}
    with pytest.raises(tfpp.ConfigError, match="host_count=2 needs host_index="):
        function(config, host_count=2)
    assert list(next(iter(function(config, host_index=1, host_count=2)))["n"]) == [2, 3]
