"""Measures `iterate`, from JSON Lines to a language model's batches, against the tokenizer alone.

python -m benchmarks.packed_batches --documents FILE [--mistral FILE] [--rounds 7]

The loader keeps one copy of the documents in memory, and parses its lines again in each epoch. Ten
copies are more than it keeps, so those are also read and shuffled again. The tokenizer alone has
the texts in memory. Both share one word cache, which has seen them all. A share is the median of
the rounds, with their quartiles.
"""

from __future__ import annotations

import itertools
import json
import pathlib
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import tfpp
from benchmarks import inputs
from benchmarks.contenders_in_tensorflow import drain, examples, idle_iterator

_ROUNDS = flags.DEFINE_integer("rounds", 7, "Timings of each side.", lower_bound=1)
_SHAPES = [(8, 2048), (64, 8192)]
_COPIES = 10
_TEXTS_AT_ONCE = 256


def _wait_until_idle() -> None:
    """The threads of `iterate` work ahead for a while after a batch is taken."""
    before = -1.0
    while time.process_time() - before > 0.002:
        before = time.process_time()
        time.sleep(0.02)


def _seconds(batches: Iterator[Any], count: int) -> tuple[float, float]:
    """Returns the time by the clock, and the processor time until the work ahead is done too."""
    wall, cpu = time.perf_counter(), time.process_time()
    drain(itertools.islice(batches, count))
    wall = time.perf_counter() - wall
    _wait_until_idle()
    return wall, time.process_time() - cpu


def table_line(
    name: str, tokenize: str, texts: list[str], path: str, shape: tuple[int, int]
) -> str:
    """A round takes the tokens of ten copies, so that each does the same work."""
    rows, length = shape
    alone = tfpp.apply(examples(texts), f"{tokenize}|keep('labels')", batch_size=_TEXTS_AT_ONCE)
    sizes = [int(tf.size(batch["labels"].values)) for batch in alone]
    steps = _COPIES * (sum(sizes) + len(texts)) // (rows * (length + 1))
    pp = f"{tokenize}|add_eos|pack({length + 1}, split=True)|next_token"
    with tfpp.iterate({"data": path, "pp": pp, "batch_size": rows}, seed=0) as batches:
        _seconds(batches, steps // _COPIES)
        sides = [(batches, steps), (idle_iterator(alone.repeat()), _COPIES * len(sizes))]
        # The axes are the round, the side and the clock.
        seconds = np.array([[_seconds(*side) for side in sides] for _ in range(_ROUNDS.value)])
    rates = _COPIES * sum(sizes) / 1e6 / np.median(seconds[:, :, 1], 0)
    shares = [
        "{:.0%} ({:.0%} to {:.0%})".format(*np.percentile(each, [50, 25, 75]))
        for each in (seconds[:, 1] / seconds[:, 0]).T
    ]
    cells = [name, f"{rows} × {length:,}", *(f"{rate:.0f}" for rate in rates), *shares]
    return f"| {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    texts = inputs.corpora().get("documents")
    if not texts:
        raise app.UsageError(__doc__)
    models = {"GPT-2": "bpe_tokenize('hf://openai-community/gpt2')"}
    if flags.FLAGS.mistral:
        models = {"Mistral": f"sp_tokenize({flags.FLAGS.mistral!r})", **models}
    print("| Model, copies | Batch | M tokens/CPU s | Tokenizer alone | Share | By CPU time |")
    print("| --- | --- | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
        for copies in (1, _COPIES):
            path = pathlib.Path(scratch, f"{copies}.jsonl")
            path.write_text(lines * copies, "utf-8")
            for (name, tokenize), shape in itertools.product(models.items(), _SHAPES):
                line = table_line(f"{name}, {copies}", tokenize, texts, str(path), shape)
                print(line, flush=True)


if __name__ == "__main__":
    app.run(main)
