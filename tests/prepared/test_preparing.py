"""The command: what it writes, how it restarts, and what it refuses."""

import contextlib
import gzip
import hashlib
import os
import pathlib
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
import tensorflow as tf

import tfpp
from tests.prepared.support import (
    EACH_FORMAT,
    ONE_FORMAT,
    RANDOM,
    TOKENIZE,
    contents,
    documents,
    examples_in,
    ids_of,
    manifest,
    shards,
    write_lines,
)
from tfpp.cli import progress
from tfpp.data.formats.base import Cut
from tfpp.data.sources.blocks import Blocks
from tfpp.data.writing import shard_layout


@pytest.mark.parametrize("format_", ONE_FORMAT)
def test_shards_hold_every_example_in_order(prepare, corpus, command, format_):
    result = prepare(TOKENIZE, "--output_format", format_)
    tokens = sum(len(ids_of(example)) for example in corpus)
    assert f"800 examples and {tokens:,} tokens in 4 shards" in result.err
    assert examples_in() == [
        {"id": e["id"], "text": e["text"].encode(), "labels": ids_of(e)} for e in corpus
    ]
    stored = manifest()
    assert (stored["version"], stored["ops"], stored["tokens"]) == (1, TOKENIZE, tokens)
    vocabulary = pathlib.Path("vocab.txt").read_bytes()
    assert stored["vocabularies"] == [hashlib.sha256(vocabulary).hexdigest()]
    assert [(s["name"], s["sha256"]) for s in stored["shards"]] == [
        (path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in shards()
    ]
    assert "out is whole: 800 examples" in command("check", "out").err


def test_padding_is_not_counted_as_tokens(prepare, corpus):
    prepare(f"{TOKENIZE}|pack(32)")
    assert manifest()["tokens"] == sum(len(ids_of(example)) for example in corpus)


@pytest.mark.parametrize("format_", EACH_FORMAT)
def test_a_restart_makes_only_what_is_missing_or_damaged(prepare, format_):
    flags = ("--output_format", format_)
    prepare(RANDOM, *flags)
    whole, (first, second, _, fourth) = contents("out"), shards()
    first.unlink()
    second.write_bytes(second.read_bytes()[:-20])
    pathlib.Path("out/_tfpp/receipts/00002.json").write_text("{")
    pathlib.Path("out/_manifest.json").unlink()
    pathlib.Path("out/_tfpp/partial/left-by-a-kill").write_text("x")
    kept = fourth.stat().st_ino
    assert "Made 3 shards" in prepare(RANDOM, *flags).err
    assert contents("out") == whole
    assert fourth.stat().st_ino == kept


@pytest.mark.parametrize(
    "name", [pytest.param("in.jsonl", marks=pytest.mark.exhaustive), "in.jsonl.gz"]
)
def test_parts_in_any_order_give_the_same_bytes(prepare, name):
    pathlib.Path("in.jsonl.gz").write_bytes(gzip.compress(pathlib.Path("in.jsonl").read_bytes()))
    prepare(RANDOM, output="whole", inputs=[name])
    for part in ("2/3", "3/3"):
        assert "other parts" in prepare(RANDOM, "--part", part, inputs=[name]).err
    with pytest.raises(tfpp.ConfigError, match=r"unfinished.* 3 of 4 shards"):
        tfpp.read("out")
    with pytest.raises(tfpp.ConfigError, match="is missing"):
        tfpp.read("out/*.tfrecord")
    assert "is complete" in prepare(RANDOM, "--part", "1/3", inputs=[name]).err
    assert contents("out") == contents("whole")


@contextlib.contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("format_", EACH_FORMAT)
def test_a_full_disk_costs_only_the_shard_being_written(prepare, corpus, format_):
    noise = os.urandom(200_000).hex()
    write_lines("in.jsonl", [{**e, "note": noise if e["id"] == 799 else ""} for e in corpus])
    flags = ("--output_format", format_)
    prepare(TOKENIZE, *flags, output="whole", shards=20)
    with files_limited_to(300_000):
        error = prepare(TOKENIZE, *flags, shards=20).error
    assert "cannot write out/data-00002-of-00020" in error
    assert "File too large" in error
    assert len(shards()) == 2
    assert not os.listdir("out/_tfpp/partial")
    assert "2 already done" in prepare(TOKENIZE, *flags, shards=20).err
    assert contents("out") == contents("whole")


@pytest.mark.slow
def test_a_killed_process_ends_with_the_same_bytes(command, tiny_vocab):
    write_lines("in.jsonl", documents(2000) * 200)
    arguments = ["prepare", "--pp", RANDOM, "in.jsonl", "--shards", "20", "--output"]
    assert command(*arguments, "whole").status == 0
    with subprocess.Popen([sys.executable, "-m", "tfpp", *arguments, "out"]) as process:
        while len(shards()) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert "already done" in command(*arguments, "out").err
    assert contents("out") == contents("whole")


def test_another_job_is_refused_and_changes_nothing(prepare, corpus):
    prepare(TOKENIZE, "--part", "0/2")
    before = contents("out")
    write_lines("other.jsonl", corpus[1:])
    pathlib.Path("other.txt").write_text(pathlib.Path("vocab.txt").read_text() + "new\n")
    refusals = {
        "other ops": prepare(f"{TOKENIZE}|add_sep"),
        "other vocabularies": prepare(TOKENIZE.replace("vocab", "other")),
        "other inputs": prepare(TOKENIZE, inputs=["other.jsonl"]),
        "other options for reading the inputs": prepare(TOKENIZE, "--fields", "text"),
        "another seed": prepare(TOKENIZE, "--seed", 1),
        "another --output_format": prepare(TOKENIZE, "--output_format", "parquet"),
        "another --shards": prepare(TOKENIZE, shards=5),
    }
    for subject, result in refusals.items():
        assert f"out was begun with {subject}. " in result.error
    assert contents("out") == before


def test_files_may_move_but_not_change_by_a_letter(prepare):
    prepare(TOKENIZE, "--part", "0/2")
    os.mkdir("moved")
    for name in ("in.jsonl", "vocab.txt"):
        shutil.copy(name, "moved")
    # The change lies outside the sampled start, middle and end.
    data = pathlib.Path("in.jsonl").read_bytes()
    pathlib.Path("in.jsonl").write_bytes(data[:9000] + data[9000:].replace(b"cat", b"dog", 1))
    assert "in.jsonl has changed" in prepare(TOKENIZE).error
    assert len(shards()) == 2
    moved = prepare("bert_tokenize( 'moved/vocab.txt' )", inputs=["moved/in.jsonl"])
    assert "2 already done" in moved.err


def test_a_copy_without_receipts_is_not_made_again(prepare):
    prepare(TOKENIZE)
    whole = contents("out")
    shutil.rmtree("out/_tfpp")
    assert "Made 0 shards" in prepare(TOKENIZE).err
    assert contents("out") == whole


def test_mistakes_are_refused_before_anything_is_written(prepare, command):
    os.makedirs("used/notes")
    assert "already holds other files" in prepare(TOKENIZE, output="used").error
    assert "lies in the output folder" in prepare(TOKENIZE, output=".").error
    assert "as in 3/64" in prepare(TOKENIZE, "--part", "5/4").error
    assert "Lower --shards" in prepare(TOKENIZE, shards=999).error
    assert "'txt'" in prepare("bert_tokenize('vocab.txt', inkey='txt')").error
    write_lines("body.jsonl", [{"body": "a cat"}])
    assert "rename('body', 'text')" in prepare(TOKENIZE, inputs=["body.jsonl"]).error
    assert "--output" in command("prepare", "--pp", TOKENIZE, "in.jsonl").error
    assert "no input" in prepare(TOKENIZE, inputs=[]).error
    assert not os.path.exists("out")


def _without_dogs():
    def check(data):
        is_fine = data["text"] != "dog dog dog dog dog dog dog dog"
        with tf.control_dependencies([tf.debugging.Assert(is_fine, ["too many dogs"])]):
            return {**data, "text": tf.identity(data["text"])}

    return check


@pytest.mark.slow
def test_a_bad_example_is_named_or_skipped_and_counted(prepare, corpus):
    corpus[500]["text"] = " ".join(["dog"] * 8)
    corpus[700]["text"] = ["no", "text"]
    write_lines("in.jsonl", corpus)
    with tfpp.temporary_ops(without_dogs=_without_dogs):
        assert "in.jsonl, line 701: " in prepare(TOKENIZE, output="a").error
        assert "in.jsonl, line 501: too many dogs" in prepare("without_dogs", output="b").error
        result = prepare("without_dogs", "--on_error", "skip")
    assert "line 501" in result.err
    assert "without 2 bad examples" in result.err
    assert [e["id"] for e in examples_in()] == [i for i in range(800) if i not in (500, 700)]


def test_a_job_that_met_a_bad_example_goes_on_by_skipping(prepare, corpus):
    corpus[700]["text"] = ["no", "text"]
    write_lines("in.jsonl", corpus)
    prepare(TOKENIZE, "--on_error", "skip", output="whole")
    assert "line 701" in prepare(TOKENIZE).error
    assert "3 already done" in prepare(TOKENIZE, "--on_error", "skip").err
    assert contents("out") == contents("whole")
    assert "line 701" in prepare(TOKENIZE).error


MIXTURE = f"""
def get_config():
    data = dict(a="in.jsonl", b=dict(files="b.dat", format="jsonl", pp="rename('body', 'text')"))
    return dict(input=dict(data=data, pp={TOKENIZE!r}, on_error="skip"))
"""


@pytest.mark.slow
def test_a_mixture_gets_a_folder_for_each_source(command, write, corpus):
    write("b.dat", '{"body": "a dog"}\n{"body": \n')
    result = command("prepare", "--config", write("config.py", MIXTURE), "-o", "out")
    assert "without 1 bad example" in result.err
    assert [example["labels"] for example in examples_in("out/a")] == list(map(ids_of, corpus))
    assert examples_in("out/b") == [{"text": b"a dog", "labels": [12, 13]}]
    mistaken = write("config.py", MIXTURE.replace("skip", "ignore"))
    assert "'fail' or 'skip'" in command("prepare", "--config", mistaken, "-o", "new").error


def test_a_compressed_file_is_read_once(prepare, monkeypatch):
    pathlib.Path("in.jsonl.gz").write_bytes(gzip.compress(pathlib.Path("in.jsonl").read_bytes()))
    start, starts = Blocks._start, []
    monkeypatch.setattr(Blocks, "_start", lambda *place: starts.append(place[2]) or start(*place))
    assert prepare(TOKENIZE, inputs=["in.jsonl.gz"]).status == 0
    assert starts == [0]


@pytest.mark.slow
def test_random_ops_differ_by_seed_and_by_block(prepare):
    write_lines("in.jsonl", [{"text": "the cat sat on the mat " * 10}] * 40)
    pp = f"{TOKENIZE}|mask_tokens(0.5)"
    prepare(pp)
    prepare(pp, "--seed", 1, output="other")
    assert len({str(example) for example in examples_in() + examples_in("other")}) == 80


def test_small_files_are_packed_together(prepare, corpus):
    os.mkdir("small")
    for example in corpus[:40]:
        write_lines(f"small/{example['id']:02}.jsonl", [example])
    pathlib.Path("small/20-empty.jsonl").touch()
    prepare(f"{TOKENIZE}|pack(256, split=True)", inputs=["small/*.jsonl"], shards=None)
    rows = examples_in()
    assert len(rows) <= 3
    ids = [i for row in rows for i in row["labels"] if i]
    assert ids == [i for example in corpus[:40] for i in ids_of(example)]


def test_blocks_shrink_when_the_ops_make_much_of_little(command, tiny_vocab):
    write_lines("in.jsonl", documents(50))
    command("prepare", "--pp", f"{TOKENIZE}|pad(16384)", "in.jsonl", "--output", "out")
    # An example of about 50 bytes becomes 65,536.
    assert 2**23 < manifest()["block_bytes"] / 50 * 65536 <= 2**25


def test_the_number_of_shards_grows_slowly_and_spares_compressed_files():
    def count(*cuts):
        sizes = [cut.blocks * 2**20 for cut in cuts]
        return len(shard_layout.choose_shard_starts(cuts, sizes, 2**20, None)) - 1

    assert [count(Cut(blocks)) for blocks in (1, 160, 10_000, 10**7)] == [1, 10, 100, 3163]
    assert count(Cut(10_000, run=10_000)) == 8


@pytest.mark.slow
def test_a_folder_on_another_file_system(prepare, tmp_path):
    prepare(RANDOM)
    prepare(RANDOM, output=f"file://{tmp_path}/remote")
    assert contents("remote") == contents("out")
    assert examples_in(f"file://{tmp_path}/remote") == examples_in()


def test_a_log_shows_bytes_rate_and_time_left(prepare, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    size = f"{os.path.getsize('in.jsonl') / 1000:.1f} kB"
    last = [line for line in prepare(TOKENIZE).err.split("\n") if line.endswith(" left")][-1]
    assert last.startswith(f"{size} of {size}, ")
    assert last.endswith("/s, 0:00:00 left")
