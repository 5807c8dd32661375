"""From files to packed batches: speed against the tokenizer alone and the peers, and other costs.

python -m benchmarks.loading --documents documents.jsonl.gz --mistral tokenizer.model.v1 \
  --peers_python peers/bin/python

`--peers_python` is that of an environment with grain, array-record, seqio and sentencepiece.
`--measure` picks among speed, memory, files, resume and shuffle. Each figure is taken in a new
process, so no cache has seen the text of a first epoch, which also pays for filling the pipeline.
In later epochs the tokenizer's cache has seen it. The peers have no cache, and are timed once warm.
"""

from __future__ import annotations

import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from absl import app, flags
from array_record.python.array_record_module import ArrayRecordWriter

import tfpp
from benchmarks import inputs
from benchmarks.loading_peers import BATCH_SIZE, LENGTH

_PEERS = flags.DEFINE_string("peers_python", None, "The Python that has the peers.")
_MEASURE = flags.DEFINE_list("measure", "speed", "Of speed, memory, files, resume and shuffle.")
_CHILD = flags.DEFINE_string("child", None, "Internal: a function and its arguments, as JSON.")
_PEER_FILES = {
    "grain_threads": "array_record",
    "grain_processes": "array_record",
    "seqio": "tfrecord",
}
_COPIES = 10
_LATER_EPOCHS = 3


def _tokenize() -> str:
    return f"sp_tokenize({flags.FLAGS.mistral!r})"


def _config(data: Any, length: int = LENGTH, more: str = "") -> dict[str, Any]:
    pp = f"{_tokenize()}|add_eos|pack({length}, split=True){more}"
    return {"data": data, "pp": pp, "batch_size": BATCH_SIZE}


def _save(path: pathlib.Path, texts: list[str]) -> str:
    if path.suffix == ".jsonl":
        lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
        path.write_text("".join(lines), "utf-8")
    elif path.suffix == ".parquet":
        pq.write_table(pa.table({"text": texts}), path, row_group_size=1000)
    elif path.suffix == ".tfrecord":
        with tf.io.TFRecordWriter(str(path)) as writer:
            for text in texts:
                example = tf.train.Example()
                example.features.feature["text"].bytes_list.value.append(text.encode())
                writer.write(example.SerializeToString())
    else:
        records = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
        for text in texts:
            records.write(text.encode())
        records.close()
    return str(path)


def _in_new_process(function: Any, *arguments: Any) -> Any:
    child = f"--child={json.dumps([function.__name__, *arguments])}"
    model = f"--mistral={flags.FLAGS.mistral}"
    return json.loads(_last_line(sys.executable, "-m", "benchmarks.loading", child, model))


def _last_line(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return done.stdout.splitlines()[-1]


def _tokenizer_alone(path: str) -> list[float]:
    """Returns the seconds of a first epoch and of a later one, and the tokens in each."""
    lines = pathlib.Path(path).read_bytes().splitlines()
    texts = [json.loads(line)["text"].encode() for line in lines]
    tokenize = tfpp.get_preprocess_fn(f"{_tokenize()}|add_eos", batched=True)
    batches = tf.data.Dataset.from_tensor_slices({"text": texts}).batch(256)
    counts = batches.map(
        lambda batch: tf.size(tokenize(batch)["labels"].values), num_parallel_calls=os.cpu_count()
    )
    iterator, steps = counts.repeat().as_numpy_iterator(), len(batches)
    times = [time.perf_counter()]
    for _ in range(1 + _LATER_EPOCHS):
        tokens = sum(map(int, itertools.islice(iterator, steps)))
        times.append(time.perf_counter())
    return [*_first_and_later(times), tokens]


def _loaded(path: str, tokens: int) -> list[float]:
    """Returns the seconds of a first epoch and of a later one, taking each batch in Python."""
    iterator = tfpp.load(_config(path)).as_numpy_iterator()
    times, taken = [time.perf_counter()], 0
    while len(times) <= 1 + _LATER_EPOCHS:
        taken += int(np.count_nonzero(next(iterator)["segment_ids"]))
        if taken >= tokens * len(times):
            times.append(time.perf_counter())
    return _first_and_later(times)


def _first_and_later(times: list[float]) -> list[float]:
    return [times[1] - times[0], (times[-1] - times[1]) / _LATER_EPOCHS]


def _peak_kib() -> int:
    """Unlike ru_maxrss, this does not start at the parent's peak."""
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _peak_mib(data: Any) -> float:
    """Above that of a process that has run one TensorFlow op."""
    next(iter(tf.data.Dataset.range(1).map(lambda number: number + 1)))
    before = _peak_kib()
    for _ in tfpp.load(_config(data, 8193, "|next_token")).take(400):
        pass
    return (_peak_kib() - before) / 1024


def _first_batch(data: Any, step: int) -> list[float]:
    """Returns the seconds to build, and then to the first batch from a position near `step`."""
    position = None
    if step:
        # Running that far would take days. Any pool of a lane is a valid place to be.
        position = next(tfpp.load(_config(data)).as_numpy_iterator())["_position"].copy()
        position[:, 6], position[:, 8] = step, step // 120
    start = time.perf_counter()
    batches = tfpp.load(_config(data), start=position)
    built = time.perf_counter()
    next(iter(batches))
    return [built - start, time.perf_counter() - built]


def speed(folder: pathlib.Path, texts: list[str]) -> None:
    paths = {
        kind: _save(folder / f"documents.{kind}", texts)
        for kind in ("jsonl", "parquet", "tfrecord", "array_record")
    }
    *alone, tokens = _in_new_process(_tokenizer_alone, paths["jsonl"])
    seconds = {"The tokenizer alone, in memory": alone}
    for kind in ("jsonl", "parquet", "tfrecord"):
        seconds[f"tfpp, {kind}"] = _in_new_process(_loaded, paths[kind], tokens)
    script = str(pathlib.Path(__file__).with_name("loading_peers.py"))
    for name, kind in _PEER_FILES.items() if _PEERS.value else ():
        command = [str(_PEERS.value), "-I", script, name, paths[kind], flags.FLAGS.mistral]
        rate = float(_last_line(*command))
        seconds[name] = [tokens / rate] * 2
    peers = [seconds[name][0] for name in _PEER_FILES if name in seconds]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    heads = "MB/s | Of the tokenizer | × best peer"
    print(f"| To batches of {BATCH_SIZE} × {LENGTH:,} | First epoch: {heads} | Later: {heads} |")
    print("| --- |" + " --: |" * 6)
    for name, epochs in seconds.items():
        cells = [name]
        for own, reference in zip(epochs, alone):
            ratio = f"{min(peers) / own:.1f}" if peers else ""
            cells += [f"{megabytes / own:.1f}", f"{reference / own:.0%}", ratio]
        print(f"| {' | '.join(cells)} |")


def _copies(folder: pathlib.Path, texts: list[str], count: int) -> str:
    """The same file under many names."""
    original = _save(folder / f"original{count}.jsonl", texts)
    for index in range(count):
        os.link(original, folder / f"copy{count}-{index}.jsonl")
    return str(folder / f"copy{count}-*.jsonl")


def memory(folder: pathlib.Path, texts: list[str]) -> None:
    for count in (5, 5 * _COPIES):
        data = dict.fromkeys("abcdefghij", _copies(folder, texts, count))
        print(f"Ten sources of {count} copies: {_in_new_process(_peak_mib, data):.0f} MiB")


def files(folder: pathlib.Path, texts: list[str]) -> None:
    for kind in ("jsonl", "parquet"):
        original = _save(folder / f"original.{kind}", texts[:100])
        for index in range(10_000):
            os.link(original, folder / f"part{index}.{kind}")
        seconds = sum(_in_new_process(_first_batch, str(folder / f"part*.{kind}"), 0))
        print(f"10,000 {kind} files: {seconds:.1f} s to the first batch")


def resume(folder: pathlib.Path, texts: list[str]) -> None:
    _, seconds = _in_new_process(_first_batch, _copies(folder, texts, _COPIES), 10**8)
    print(f"Resuming at step 100,000,000: {seconds:.1f} s after the build")


def shuffle(folder: pathlib.Path, texts: list[str]) -> None:
    """A perfect shuffle would put about 92 of the 100 labels in a batch of 256."""
    count = 200_000
    lines = (json.dumps({"label": n * 100 // count, "text": "x" * 1000}) for n in range(count))
    content = "\n".join(lines).encode()
    for name, size in [("20 MB", 10), ("200 MB", 1)]:
        (path := folder / "sorted.jsonl").write_bytes(b"\n".join(content.split(b"\n")[::size]))
        config = {"data": str(path), "pp": "keep('label', 'text')", "batch_size": 256}
        batches = tfpp.load({**config, "keep_strings": True}).take(70).as_numpy_iterator()
        labels = np.mean([len(set(batch["label"])) for batch in batches])
        print(f"{name} sorted by label: {labels:.0f} of the 100 labels in a batch of 256")


def main(_: list[str]) -> None:
    if _CHILD.value:
        name, *arguments = json.loads(_CHILD.value)
        print(json.dumps(globals()[name](*arguments)))
        return
    flags.FLAGS.mistral = os.path.abspath(flags.FLAGS.mistral)
    texts = inputs.corpora()["documents"]
    measures = {measure.__name__: measure for measure in (speed, memory, files, resume, shuffle)}
    for name in _MEASURE.value:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](pathlib.Path(folder), texts)


if __name__ == "__main__":
    flags.mark_flag_as_required("mistral")
    app.run(main)
