"""`tfpp run`, and what all commands share: flags, errors, signals and --help."""

import contextlib
import gzip
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time

import pytest
import tensorflow as tf
import tokenizers
from absl import flags as absl_flags

import tfpp
from tests import support
from tests.deployment.processes import run_python
from tests.marks import exhaustive, slow
from tfpp.cli import pipeline_flags, process
from tfpp.cli.commands import COMMANDS
from tfpp.data.writing import writers

SAMPLE = support.ROOT / "examples" / "sample.jsonl"
TEXTS = [" ".join(["the cat sat on a mat ."] * (1 + index % 3)) for index in range(1300)]
EXAMPLES = [{"text": text} for text in TEXTS]
CONFIG = """
import ml_collections

def get_config(arg=None):
    config = ml_collections.ConfigDict()
    config.seed = 3
    pp = f"bert_tokenize('vocab.txt')|pad({arg or ''})|mask_tokens"
    config.input = {"pp": pp, "batch_size": 2}
    return config
"""


def test_the_sample_gives_the_models_ids(command):
    oracle = tokenizers.Tokenizer.from_file(os.path.join(support.bert(), "tokenizer.json"))
    pp = f"bert_tokenize({support.bert()!r})|truncate(126)|add_cls|add_sep|pad(128)|mask_tokens"
    result = command("run", "--pp", pp, "--input", SAMPLE, "--output", "out.tfrecord")
    texts = [json.loads(line)["text"] for line in SAMPLE.read_text("utf-8").splitlines()]
    ids = [oracle.encode(text).ids for text in texts]
    written = [support.plain(example) for example in tfpp.read_records("out.tfrecord")]
    assert [row["mlm_targets"] for row in written] == [row + [0] * (128 - len(row)) for row in ids]
    assert result.err.startswith(f"12 examples, {sum(map(len, ids))} tokens in ")
    assert result.out == ""


@pytest.mark.parametrize(
    "ops",
    [
        "pad()",
        slow("filter_length(max=14)|pack(32)|mask_tokens"),
        exhaustive("per_example|mask_tokens"),
        exhaustive("mask_tokens"),
    ],
)
def test_run_gives_what_apply_gives(command, write, tiny_vocab, ops):
    pp = f"bert_tokenize({tiny_vocab!r})|{ops}|drop('text')"
    with tfpp.temporary_ops(per_example=lambda: lambda data: data):
        result = command(
            "run", "--pp", pp, "--seed=5", "--batch_size=7", write("a.jsonl", EXAMPLES)
        )
        batches = tfpp.apply(support.texts_dataset(TEXTS), pp, batch_size=7, seed=5)
    expected = [
        dict(zip(batch, row))
        for batch in map(support.plain, batches)
        for row in zip(*batch.values())
    ]
    assert result.examples == expected


def test_a_config_file_gives_the_ops_and_the_batch_size(command, write, tiny_vocab):
    write("config.py", CONFIG)
    rows = command("run", "--config=config.py", write("a.txt", "cat\nthe cat sat\ndog\n")).examples
    assert [row["mlm_targets"] for row in rows] == [[6, 0, 0], [5, 6, 7], [13]]


def test_a_config_takes_an_argument_and_flags_override_it(command, write):
    write("config.py", CONFIG)

    def read_pipeline(*arguments):
        flags = absl_flags.FlagValues()
        pipeline_flags.define(flags)
        flags(["tfpp", *arguments])
        pipeline = pipeline_flags.read(flags)
        return pipeline.pp, pipeline.seed, pipeline.batch_size

    pp = "bert_tokenize('vocab.txt')|pad(8)|mask_tokens"
    assert read_pipeline("--config=config.py:8") == (pp, 3, 2)
    assert read_pipeline("--config=config.py:8", "--seed=0", "--batch_size=5") == (pp, 0, 5)
    assert read_pipeline("--pp", pp) == (pp, 0, 256)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnu"], "Did you mean 'run'?"),
        (["run", "--ouput=x"], "flag 'ouput'. Did you mean"),
        (["run", "--shards=0"], "--shards=0"),
        (["run", f"--batch_size={2**70}"], "--batch_size="),
        (["run", "a.txt"], "either --pp"),
        (["run", "--config=none.py", "a.txt"], "no config file none.py"),
        (["run", "--config=broken.py", "a.txt"], "broken.py, line 2: ZeroDivisionError"),
        (["run", "--config=empty.py", "a.txt"], "no function get_config"),
        (["run", "--pp=pda(3)", "a.txt"], "Did you mean 'pad'?"),
        (["run", "--pp=pad(3)", "a.txt"], "pad: there is no feature 'labels'"),
        (["run", "--pp=keep('x')", "a.txt"], "leave no features"),
        (["run", "--pp=", "a.txt", "--output=a.csv"], "must end in .tfrecord or .jsonl"),
        (["run", "--pp=", "Hello there!"], "`tfpp show --text 'Hello there!'`"),
        (["run", "--pp=", "a.txt", "--shards=2"], "cannot be sharded"),
        (["run", "--pp=", "a.txt", "--output=a.txt/b.jsonl"], "cannot write a.txt/b.jsonl"),
        (
            ["run", "--pp=bert_tokenize('vocab.txt')|pad(1, truncate=False)", "a.txt"],
            "error: a.txt, line 1: pad(1, truncate=False): `labels` has a sequence of 2 tokens. "
            "Raise the length, or allow truncation.\n",
        ),
    ],
)
def test_a_mistake_is_one_message(command, write, tiny_vocab, arguments, message):
    write("a.txt", "the cat")
    write("empty.py", "")
    write("broken.py", "def get_config():\n 1/0")
    assert message in command(*arguments).error


@pytest.mark.parametrize("name", ["run", "prepare", "export"])
def test_every_output_has_the_short_flag(command, name):
    assert "--output, -o" in command(name, "--help").out


def test_json_output_is_safe_for_a_terminal(command, write):
    examples = [{"text": "\x1b[2J\x9b\u2028é"}]
    result = command("run", "--pp=", write("a.jsonl", examples))
    assert result.out == '{"text": "\\u001b[2J\\u009b\\u2028é"}\n'


def test_shards_hold_every_example_once(command, write, tmp_path):
    examples = [{"n": n} for n in range(10)]
    write("a.jsonl", examples)
    command("run", "--pp=", "a.jsonl", "--output=new/out.jsonl.gz", "--shards=3", "--batch_size=4")
    for index in range(3):
        with gzip.open(tmp_path / "new" / f"out-0000{index}-of-00003.jsonl.gz") as lines:
            assert list(map(json.loads, lines)) == examples[index::3]


def test_overwriting_needs_the_flag_and_leaves_no_old_shards(command, write, tmp_path):
    run = ["run", "--pp=", write("a.txt", "a\nb\n"), "--output=o/out.tfrecord"]
    assert command(*run, "--shards=3").status == 0
    assert "out-00000-of-00003.tfrecord exists; pass --overwrite" in command(*run).error
    assert command(*run, "--overwrite").status == 0
    assert os.listdir(tmp_path / "o") == ["out.tfrecord"]
    assert "exists" in command(*run, "--shards=2").error


def test_an_output_is_never_its_own_input(command, write, tmp_path):
    run = ["run", "--pp=", "*.jsonl", "-o", "out.jsonl", "--overwrite"]
    write("a.jsonl", EXAMPLES[:3])
    for shards in ("--shards=1", "--shards=2"):
        assert command("run", "--pp=", "a.jsonl", *run[3:], shards).status == 0
        assert "is both an input and the output" in command(*run).error


def test_a_signal_while_shards_are_replaced_leaves_one_whole_set(command, write, monkeypatch):
    run = ["run", "--pp=", write("a.txt", "a\nb\n"), "--output=o/out.jsonl", "--overwrite"]
    command(*run, "--shards=3")
    remove = os.remove
    monkeypatch.setattr(os, "remove", lambda path: (remove(path), signal.raise_signal(15)))

    def stop(number, _):
        raise process.Stopped(number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        assert "stopped by SIGTERM" in command(*run, "--shards=2").error
    finally:
        signal.signal(signal.SIGTERM, before)
    assert sorted(os.listdir("o")) == ["out-00000-of-00002.jsonl", "out-00001-of-00002.jsonl"]


@pytest.mark.slow
def test_a_text_that_is_written_many_times_is_warned_of(command, write, tiny_vocab):
    pp = f"windows(64, model={tiny_vocab!r})"
    run = ["run", write("a.txt", "the cat sat " * 8000), "-o", "out.tfrecord", "--overwrite"]
    assert "end the ops with drop('text')" in command(*run, "--pp", pp).err
    assert "warning" not in command(*run, "--pp", f"{pp}|drop('text')").err


def test_a_failure_keeps_the_earlier_output(command, write, tmp_path, monkeypatch):
    write("out.jsonl", "earlier")

    def full_disk(self):
        self._file.close()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writers.JsonLinesWriter, "close", full_disk)
    result = command("run", "--pp=", write("a.txt", "a"), "--output=out.jsonl", "--overwrite")
    assert result.error == "error: cannot write out.jsonl: No space left on device.\n"
    assert sorted(os.listdir(tmp_path)) == ["a.txt", "out.jsonl"]
    assert (tmp_path / "out.jsonl").read_text() == "earlier"


def test_bytes_that_json_cannot_hold(command, write):
    op = tfpp.InKeyOutKey("text", "text")(lambda: lambda _: tf.constant(b"\xff"))
    with tfpp.temporary_ops(binary=op):
        assert "not UTF-8" in command("run", "--pp=binary", write("a.txt", "a")).error


@pytest.mark.parametrize("divisor", [1, 0], ids=["abandoned", "failed"])
def test_the_main_thread_never_frees_the_iterator(divisor):
    """Freeing tf.data's waits for the input, so a signal or an error would hang on an open pipe."""
    freed_by = queue.Queue()

    class Endless:
        def __next__(self):
            return 1 / divisor

        def __del__(self):
            freed_by.put(threading.current_thread().name)

    class Dataset:
        def __iter__(self):
            return Endless()

    items = process.iterate_interruptibly(Dataset())
    with contextlib.suppress(ZeroDivisionError), contextlib.closing(items):
        next(items)
    assert freed_by.get(timeout=60) == "tfpp-pipeline"


def start(*arguments, **options):
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    # As the installed script does, which also holds TensorFlow back on Python 3.9.
    script = "import sys; sys.argv[0] = 'tfpp'; from tfpp.cli.main import main; sys.exit(main())"
    return subprocess.Popen(
        [sys.executable, "-c", options.pop("before", "") + script, *arguments],
        env=environment,
        stderr=subprocess.PIPE,
        **options,
    )


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_leaves_nothing(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); "
    # The limit would also cut short any bytecode that Python caches, and break later imports.
    limit = f"import sys; sys.dont_write_bytecode = True; {limit}"
    with start("run", "--pp=", SAMPLE, "--output=out.tfrecord", cwd=tmp_path, before=limit) as run:
        assert run.stderr.read() == b"error: cannot write out.tfrecord: File too large.\n"
    assert run.returncode == 1
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_a_signal_leaves_no_file_that_looks_finished(tmp_path):
    arguments = ["run", "--pp=", "--format=txt", "--output=out.tfrecord"]
    with start(*arguments, cwd=tmp_path, stdin=subprocess.PIPE) as run:
        # The pipe stays open, so the signal finds the command waiting for more.
        run.stdin.write((b"some text " * 10 + b"\n") * 8000)
        run.stdin.flush()
        while not any(path.stat().st_size for path in tmp_path.glob(".*/*")):
            assert run.poll() is None
            time.sleep(0.05)
        # This is what SIGKILL would leave.
        assert all(path.suffix == ".partial" for path in tmp_path.rglob("*"))
        run.terminate()
        assert run.wait(60) == -signal.SIGTERM
        assert run.stderr.read() == b"error: stopped by SIGTERM.\n"
    assert os.listdir(tmp_path) == []


def test_help_does_not_wait_for_tensorflow():
    script = (
        "import sys; sys.argv[0] = 'tfpp'; from tfpp.cli.main import main\n"
        f"assert not any(main([name, '--help']) for name in {['--help', *COMMANDS]})\n"
        "assert not {'tensorflow', 'numpy'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert all(f"Usage: tfpp {name} ".encode() in shown for name in COMMANDS)
    version = subprocess.run([sys.executable, "-m", "tfpp", "--version"], capture_output=True)
    assert version.stdout.decode() == f"tfpp {tfpp.__version__}\n"


@pytest.mark.exhaustive
def test_a_config_may_import_what_the_command_starts_without(tmp_path):
    (tmp_path / "config.py").write_text(
        "import sys\n"
        "assert not {'jax', 'keras'} & set(sys.modules)\n"
        "import jax, tensorflow as tf\n"
        "from tensorflow.keras import optimizers\n"
        "assert tf.keras.optimizers.SGD is optimizers.SGD\n"
        "def get_config():\n"
        "    return {'input': {'pp': 'lower'}}\n"
    )
    assert "text" in run_python("-m", "tfpp", "check", "--config=config.py", cwd=tmp_path)
