"""Measures build time, scaling, memory and contention, for the tables of docs/benchmarks.md.

python -m benchmarks.costs --documents FILE [--mistral FILE] [--biogpt FOLDER] [--more_models A,B]
    [--tables building,scaling,memory,command,threads]
"""

from __future__ import annotations

import concurrent.futures
import gc
import json
import multiprocessing
import pathlib
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, Callable

import tensorflow as tf
from absl import app, flags

import tfpp
from benchmarks import inputs
from benchmarks.contenders_in_tensorflow import drain, examples, idle_iterator

_MORE = flags.DEFINE_list("more_models", [], "Further models for the build times and the scaling.")
_ALL_TABLES = ("building", "scaling", "memory", "command", "threads")
_TABLES = flags.DEFINE_list("tables", list(_ALL_TABLES), "The tables to print.")
flags.register_validator("tables", lambda names: set(names) <= set(_ALL_TABLES), f"{_ALL_TABLES}")

_SIZE = 400_000
# Each makes about `size` bytes that no cache has seen.
_HARD_TEXTS: dict[str, Callable[[int, random.Random], str]] = {
    "Random words": lambda size, rng: "".join(rng.choices("etaoinshrdlu  ", k=size)),
    "One word": lambda size, rng: "".join(rng.choices("etaoinshrdlu", k=size)),
    "`aaa…`": lambda size, rng: "a" * size,
    "Spaces": lambda size, rng: " " * size + "x",
    "Unknown CJK": lambda size, rng: "".join(rng.choices("𠀀𠀁𠀂𠀃", k=size // 4)),
    "Accents": lambda size, rng: "a" + "\u0301\u0323" * (size // 4),
}


def _seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _megabytes(field: str) -> float:
    """Reads VmRSS, or its peak VmHWM."""
    lines = pathlib.Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def building(pp: str, model: str) -> list[str]:
    """Returns the cost of a first batch and of a further iterator, and of one short text."""
    drain(examples([""]).map(lambda data: data))  # TensorFlow's own first use
    start = time.perf_counter()
    batches = tfpp.apply(examples(["a text"]), pp, batch_size=1)
    drain(batches)
    build, peak = time.perf_counter() - start, _megabytes("VmHWM")
    iterator = statistics.median(_seconds(drain, batches) for _ in range(9))
    tokenizer, rng = tfpp.get_tokenizer(model), random.Random(0)
    texts = [_HARD_TEXTS["Random words"](60, rng) for _ in range(200)]
    to_int = statistics.median(_seconds(tokenizer.to_int, text) for text in texts)
    to_str = statistics.median(_seconds(tokenizer.to_str, ids) for ids in tokenizer.to_int(texts))
    calls = [f"{seconds * 1000:.2f} ms" for seconds in (to_int, to_str)]
    return [f"{build:.2f} s", f"{peak:,.0f}", f"{iterator * 1000:.0f} ms", *calls]


def scaling(pp: str) -> list[str]:
    """Returns how much longer each hard text takes at ten times the size."""
    function, rng = tfpp.get_preprocess_fn(pp), random.Random(0)

    def cost(make: Callable[[int, random.Random], str], size: int) -> float:
        texts = [{"text": tf.constant(make(size, rng))} for _ in range(3)]
        return statistics.median(_seconds(function, data) for data in texts)

    growth = [cost(make, 10 * _SIZE) / cost(make, _SIZE) for make in _HARD_TEXTS.values()]
    return [f"{ratio:.0f}×" for ratio in growth]


def peak_memory(pp: str, texts: list[str], repeats: int, unique_words: bool) -> float:
    def stream() -> Iterator[list[str]]:
        rng = random.Random(0)
        for _ in range(repeats):
            for start in range(0, len(texts), 64):
                chunk = texts[start : start + 64]
                yield (
                    [rng.randbytes(len(t) // 2).hex(" ", 6) for t in chunk]
                    if unique_words
                    else chunk
                )

    spec = tf.TensorSpec([None], tf.string)
    source = tf.data.Dataset.from_generator(stream, output_signature=spec)
    drain(tfpp.apply(source.map(lambda text: {"text": text}).unbatch(), pp, batch_size=64))
    return _megabytes("VmHWM")


def growth(pp: str, builds_anew: bool) -> float:
    """Returns the megabytes gained over a thousand iterators or pipelines, after a hundred."""
    source = examples(["The cat sat on the mat."] * 8)
    kept = None if builds_anew else tfpp.apply(source, pp, batch_size=4)

    def after(count: int) -> float:
        for _ in range(count):
            drain(tfpp.apply(source, pp, batch_size=4) if kept is None else kept)
        gc.collect()
        return _megabytes("VmRSS")

    before = after(100)
    return after(1000) - before


def threaded(pp: str, parts: list[list[str]], is_crowded: bool) -> tuple[float, int]:
    """Returns MB/s and a checksum of the ids, with TensorFlow's default threads or big_vision's."""
    function = tfpp.get_preprocess_fn(pp, batched=True)
    options = tf.data.Options()
    if is_crowded:
        options.threading.private_threadpool_size = 48

    def pipeline(texts: list[str]) -> tf.data.Dataset:
        calls = 100 if is_crowded else tf.data.AUTOTUNE
        return examples(texts).batch(128).map(function, calls).with_options(options)

    rates = [
        sum(len(text.encode()) for text in part)
        / _seconds(drain, idle_iterator(pipeline(part)))
        / 1e6
        for part in parts
    ]
    ids = tuple(
        id_ for batch in pipeline(parts[-1]) for id_ in batch["labels"].values.numpy().tolist()
    )
    return statistics.median(rates[1:]), hash(ids)


def command(pp: str, texts: list[str], repeats: int) -> list[str]:
    """Runs `tfpp run` from JSON Lines to TFRecord. Returns MB/s, start-up included, and MiB."""
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/in.jsonl", "w", encoding="utf-8") as file:
            for text in texts * repeats:
                print(json.dumps({"text": text}, ensure_ascii=False), file=file)
        arguments = ["run", "--pp", pp, f"{folder}/in.jsonl", "--output", f"{folder}/out.tfrecord"]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tfpp", *arguments], check=True, capture_output=True)
        seconds = time.perf_counter() - start
    size = repeats * sum(len(text.encode()) for text in texts)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return [f"{size / seconds / 1e6:.1f}", f"{peak:,.0f}"]


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a new process."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def _line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _head(*cells: str) -> None:
    print()
    _line(*cells)
    _line("---", *["--:"] * (len(cells) - 1))


def _pp(model: str) -> str:
    return f"{tfpp.get_tokenizer(model).description.ops[0]}({model!r})"


def _print_memory(folders: dict[str, str], documents: list[str]) -> None:
    pp = _pp(folders["gpt2"])
    _head("Peak memory, MiB", "The corpus once", "Ten times")
    for title, unique_words in [("Documents", False), ("Words that never repeat", True)]:
        peaks = [_apart(peak_memory, pp, documents, count, unique_words) for count in (1, 10)]
        _line(title, *(f"{peak:,.0f}" for peak in peaks))

    _head("A thousand", "Memory gained, MiB")
    for title, builds_anew in [("iterators", False), ("pipelines", True)]:
        _line(title, f"{_apart(growth, _pp(folders['bert']), builds_anew):.1f}")


def _print_threads(pp: str, documents: list[str]) -> None:
    _head("Threads", "MB/s", "Ids")
    shuffles = [inputs.shuffled_parts(documents, 4, seed) for seed in range(3)]
    runs = [
        [_apart(threaded, pp, parts, crowded) for crowded in (False, True)] for parts in shuffles
    ]
    agree = all(default[1] == crowded[1] for default, crowded in runs)
    for title, results in zip(["Default", "100 calls on 48 threads"], zip(*runs)):
        rate = statistics.median(rate for rate, _ in results)
        _line(title, f"{rate:.0f}", "the same" if agree else "DIFFERENT")


def main(_: list[str]) -> None:
    documents, tables = inputs.corpora()["documents"], _TABLES.value
    with tempfile.TemporaryDirectory() as scratch:
        folders = inputs.model_folders(pathlib.Path(scratch))
        models = {**folders, **{pathlib.Path(model).name: model for model in _MORE.value}}
        pps = {name: _pp(model) for name, model in models.items()}
        if "building" in tables:
            _head("Model", "Build", "Peak memory, MiB", "Further iterator", "`to_int`", "`to_str`")
            for name, model in models.items():
                _line(name, *_apart(building, pps[name], model))
        if "scaling" in tables:
            _head("Time for ten times the text", *_HARD_TEXTS)
            for name, pp in pps.items():
                _line(name, *_apart(scaling, pp))
    if "memory" in tables:
        _print_memory(folders, documents)
    if "command" in tables:
        _head("`tfpp run`", "MB/s, with start-up", "Peak memory, MiB")
        for title, count in [("The corpus once", 1), ("Ten times", 10)]:
            _line(title, *_apart(command, pps["bert"], documents, count))
    if "threads" in tables:
        _print_threads(pps["gpt2"], documents)


if __name__ == "__main__":
    flags.mark_flag_as_required("documents")
    app.run(main)
