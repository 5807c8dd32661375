"""From files to batches: speed against the tokenizer alone and the peers, and other costs.

python -m benchmarks.loading --documents documents.jsonl.gz --mistral tokenizer.model.v1 \
  [--peers_python PYTHON] [--release_python PYTHON] [--measure speed,crops] [--jpegs FOLDER]

`--peers_python` has grain, array-record, seqio and sentencepiece, and `--release_python` has tfpp
0.2.0. Each figure is taken in a new process, so no cache has seen the text of a first epoch, which
also pays for filling the pipeline. In later epochs the tokenizer's cache has seen it. The peers
have no cache, and are timed once warm.
"""

from __future__ import annotations

import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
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
_RELEASE = flags.DEFINE_string("release_python", None, "A Python that has tfpp 0.2.0.")
_JPEGS = flags.DEFINE_string(
    "jpegs", None, "For crops: a folder of JPEGs of about ImageNet's size."
)
_MEASURE = flags.DEFINE_list("measure", "speed", "Of speed, crops, memory, starts and shuffle.")
_PEER_FILES = {
    "grain_threads": "array_record",
    "grain_processes": "array_record",
    "seqio": "tfrecord",
}


def _tokenize() -> str:
    return f"sp_tokenize({os.path.abspath(flags.FLAGS.mistral)!r})|add_eos"


def _config(data: Any, length: int = LENGTH, more: str = "") -> dict[str, Any]:
    pp = f"{_tokenize()}|pack({length}, split=True){more}"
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


def _run(*call: Any, release: bool = False) -> Any:
    """Calls a function of loading_runs.py in a new process."""
    script = str(pathlib.Path(__file__).with_name("loading_runs.py"))
    python = (
        [str(_RELEASE.value), "-I", script]
        if release
        else [sys.executable, "-m", "benchmarks.loading_runs"]
    )
    return json.loads(_last_line(*python, json.dumps(call)))


def _last_line(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return done.stdout.splitlines()[-1]


def speed(folder: pathlib.Path, texts: list[str]) -> None:
    paths = {
        kind: _save(folder / f"documents.{kind}", texts)
        for kind in ("jsonl", "parquet", "tfrecord", "array_record")
    }
    *alone, tokens = _run("tokenizer_alone", paths["jsonl"], _tokenize())
    seconds = {"The tokenizer alone, in memory": alone}
    for kind in ("jsonl", "parquet", "tfrecord"):
        config = _config(paths[kind])
        for entry in ("iterate", "load"):
            seconds[f"`{entry}`, {kind}"] = _run("epochs", entry, config, tokens)
        if _RELEASE.value:
            seconds[f"0.2.0's `load`, {kind}"] = _run(
                "epochs", "load", config, tokens, release=True
            )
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


def crops(folder: pathlib.Path, _: list[str]) -> None:
    """The records are repeated until they fill several windows, so that reading is counted."""
    images = [path.read_bytes() for path in sorted(pathlib.Path(str(_JPEGS.value)).glob("*.jpg"))]
    with tf.io.TFRecordWriter(str(folder / "original")) as writer:
        for label, image in enumerate(images):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(image)
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    for index in range(2**30 // sum(map(len, images))):
        os.link(folder / "original", folder / f"{index}.tfrecord")
    pp = "decode_jpeg_and_inception_crop(224)|flip_lr|value_range(-1, 1)"
    config = {"data": {"files": str(folder / "*.tfrecord")}, "pp": pp, "batch_size": 64}
    rates = {
        entry: _run("images_a_second", entry, config) for entry in ("plain", "iterate", "load")
    }
    if _RELEASE.value:
        rates["0.2.0"] = _run("images_a_second", "load", config, release=True)
    for name, (by_clock, by_processor) in rates.items():
        ratios = by_clock / rates["plain"][0], by_processor / rates["plain"][1]
        print(
            f"{name}: {by_clock:.0f} images/s, {ratios[0]:.2f}× plain tf.data; "
            f"by processor time {ratios[1]:.2f}×"
        )


def _copies(folder: pathlib.Path, texts: list[str], count: int) -> str:
    """The same file under many names."""
    original = _save(folder / f"original{count}.jsonl", texts)
    for index in range(count):
        os.link(original, folder / f"copy{count}-{index}.jsonl")
    return str(folder / f"copy{count}-*.jsonl")


def memory(folder: pathlib.Path, texts: list[str]) -> None:
    for count in (5, 50):
        data = dict.fromkeys(map(str, range(30)), _copies(folder, texts, count))
        peak = _run("peak_mib", "iterate", _config(data, 8193, "|next_token"), 3000)
        print(f"30 sources of {count} copies, at length 8,192: {peak:.0f} MiB")
    short = [text[start : start + 60] for text in texts[:3000] for start in range(0, 1200, 60)]
    files = [
        _save(folder / "long.jsonl", texts),
        _save(folder / "short.jsonl", [*filter(None, short)]),
    ]
    for entry, order in itertools.product(("load", "load_eval"), (1, -1)):
        config = {
            "data": files[::order],
            "pp": f"{_tokenize()}|pad(8193, 0)|next_token",
            "batch_size": 64,
        }
        first = "long" if order == 1 else "short"
        peak = _run("peak_mib", entry, config, 900)
        print(f"{entry}, padded to 8,192, {first} texts first: {peak:.0f} MiB")


def starts(folder: pathlib.Path, texts: list[str]) -> None:
    large = _config(_copies(folder, texts, 40))
    _, seconds = _run("first_batch", large, _run("position_after", large, 6000))
    print(f"Resuming 1 GB of text in its second window: {seconds:.1f} s after the build")
    padded = {"data": _save(folder / "a.jsonl", texts), "pp": f"{_tokenize()}|pad(128, 0)"}
    seconds = sum(_run("first_batch", {**padded, "batch_size": 1024}, 10**6))
    print(f"Step 1,000,000 at batch 1,024, from its number: {seconds:.1f} s with the build")
    seconds = sum(
        _run("first_batch", _config(dict.fromkeys(map(str, range(100)), padded["data"])), None)
    )
    print(f"100 sources: {seconds:.1f} s to the first batch")
    for kind in ("jsonl", "parquet"):
        original = _save(folder / f"original.{kind}", texts[:100])
        for index in range(10_000):
            os.link(original, folder / f"part{index}.{kind}")
        seconds = sum(_run("first_batch", _config(str(folder / f"part*.{kind}")), None))
        print(f"10,000 {kind} files: {seconds:.1f} s to the first batch")


def shuffle(folder: pathlib.Path, _: list[str]) -> None:
    """A perfect shuffle would put about 92 of the 100 labels in a batch of 256."""
    for count in (200_000, 1_000_000):
        with (folder / f"{count}.jsonl").open("w") as file:
            file.writelines(
                json.dumps({"label": n * 100 // count, "text": "x" * 1000}) + "\n"
                for n in range(count)
            )
        batches = tfpp.iterate({"data": file.name, "batch_size": 256, "epochs": 1})
        labels = np.mean([len(set(batch["label"])) for batch in batches])
        print(
            f"{count // 1000} MB sorted by label: {labels:.0f} of the 100 labels in a batch of 256"
        )


def main(_: list[str]) -> None:
    texts = inputs.corpora()["documents"]
    measures = {measure.__name__: measure for measure in (speed, crops, memory, starts, shuffle)}
    for name in _MEASURE.value:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](pathlib.Path(folder), texts)


if __name__ == "__main__":
    flags.mark_flag_as_required("mistral")
    app.run(main)
