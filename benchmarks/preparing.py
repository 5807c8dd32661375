"""Measures `tfpp prepare` on ten times a corpus, and `load` on its result.

python -m benchmarks.preparing --documents FILE [--model FOLDER] [--output FOLDER]
                               [--released PYTHON] [--peer PYTHON]

Each contender is a process of its own, timed from its start to its exit. Unless --released and
--peer name interpreters that have them, tfpp 0.1.0 and datasets are installed on the first run.
"""

from __future__ import annotations

import json
import os
import pathlib
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import huggingface_hub
from absl import app, flags

_DOCUMENTS = flags.DEFINE_string("documents", None, "A file of texts of a few KB.", required=True)
_MODEL = flags.DEFINE_string("model", None, "A folder with a BPE tokenizer.json. Default: GPT-2.")
_OUTPUT = flags.DEFINE_string("output", "build/benchmark", "Where the table and the peers go.")
_RELEASED = flags.DEFINE_string("released", None, "A Python that has tfpp 0.1.0.")
_PEER = flags.DEFINE_string("peer", None, "A Python that has datasets and transformers.")
_COPIES = flags.DEFINE_integer("copies", 10, "Shuffled copies of the corpus.", lower_bound=1)

_RELEASE_COMMIT = "8e0b24a"
_PEER_PACKAGES = ["datasets==5.2.0", "transformers==5.27.1"]
_PACK = "pack(2048, split=True, pad_value=0)"

_COMMAND = "import sys; sys.argv[0] = 'tfpp'; from tfpp.cli.main import main; sys.exit(main())"
_TEXTS = """
import json, sys, tfpp
batches = tfpp.read(sys.argv[1], ["text"]).batch(1024)
print(json.dumps([text.decode() for batch in batches for text in batch["text"].numpy()]))
"""
_DATASETS = """
import sys, datasets, pyarrow.compute, transformers
files, model, cache = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(model)
def tokenize(batch):
    encode = tokenizer.backend_tokenizer.encode_batch_fast
    encodings = encode(batch["text"], add_special_tokens=False)
    return {"labels": [encoding.ids + [tokenizer.eos_token_id] for encoding in encodings]}
features = datasets.Features(labels=datasets.List(datasets.Value("int32")))
texts = datasets.load_dataset("json", data_files=files, split="train", cache_dir=cache)
ids = texts.map(tokenize, batched=True, num_proc=2, remove_columns=["text"], features=features)
print(pyarrow.compute.sum(pyarrow.compute.list_value_length(ids.data["labels"])))
"""
_LOAD = """
import json, sys, time, tfpp
tokens, rates = int(sys.argv[1]), []
for data, pp in json.loads(sys.argv[2]):
    batches = iter(tfpp.load(dict(data=data, pp=pp, batch_size=64)))
    next(batches)
    steps, started = max(1, tokens // (2 * 64 * 2048)), time.perf_counter()
    for _ in range(steps):
        next(batches)
    rates.append(steps * 64 * 2048 / (time.perf_counter() - started))
    del batches
print(json.dumps(rates))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def main(_: list[str]) -> None:
    released = _RELEASED.value or _environment("tfpp-0.1.0")
    peer = _PEER.value or _environment("datasets")
    model = _MODEL.value or huggingface_hub.snapshot_download(
        "openai-community/gpt2", allow_patterns=["tokenizer*.json", "config.json"]
    )
    pp = f"bpe_tokenize({os.path.abspath(model)!r})|add_eos|keep('labels')"
    with tempfile.TemporaryDirectory() as scratch:
        size = _write_corpus(pathlib.Path(scratch)) / 1e6
        files, ids, packed = f"{scratch}/*.jsonl", f"{scratch}/ids", f"{scratch}/packed"

        def prepare(inputs: str, ops: str, output: str, cores: set[int] | None = None) -> Run:
            shutil.rmtree(output, ignore_errors=True)
            command = ["prepare", "--pp", ops, inputs, "--output", output]
            return _run([sys.executable, "-c", _COMMAND, *command], cores)

        small = prepare(f"{scratch}/0.jsonl", pp, ids)
        one_core = prepare(files, pp, ids, {min(os.sched_getaffinity(0))})
        ours = prepare(files, pp, ids)
        run = ["run", "--pp", pp, files, "--output", f"{scratch}/run.tfrecord", "--overwrite"]
        before = _run([released, "-c", _COMMAND, *run], cwd=scratch)
        theirs = _run([peer, "-c", _DATASETS, files, model, f"{scratch}/cache"], offline=True)
        tokens = json.loads(pathlib.Path(ids, "_manifest.json").read_text())["tokens"]
        if int(theirs.printed) != tokens:
            sys.exit(f"datasets gave {theirs.printed} tokens, and tfpp {tokens}.")
        prepare(ids, _PACK, packed)
        sources = json.dumps([(files, f"{pp}|{_PACK}"), (ids, _PACK), (packed, "")])
        rates = json.loads(_run([sys.executable, "-c", _LOAD, str(tokens), sources]).printed)

    def row(title: str, run: Run) -> str:
        speed = f"{run.seconds:.1f} | {size / run.seconds:.1f}"
        return f"| {title} | {speed} | {run.megabytes:,.0f} | {run.seconds / ours.seconds:.1f}× |"

    loads = ("JSON Lines, tokenized and packed", "Prepared ids, packed", "Prepared rows")
    lines = [
        f"| {size:.0f} MB of text | Seconds | MB/s | Peak memory, MB | Time against `prepare` |",
        "| --- | --: | --: | --: | --: |",
        row("`tfpp prepare`", ours),
        row("`tfpp prepare`, one core", one_core),
        row("`tfpp run` 0.1.0", before),
        row("`datasets.map`", theirs),
        f"\nOn one copy, `prepare` takes {small.seconds:.1f} s and {small.megabytes:,.0f} MB.\n",
        "| `load` from | Million tokens/s | Ratio |",
        "| --- | --: | --: |",
        *(
            f"| {title} | {rate / 1e6:.1f} | {rate / rates[0]:.1f}× |"
            for title, rate in zip(loads, rates)
        ),
    ]
    print("\n".join(lines))
    os.makedirs(_OUTPUT.value, exist_ok=True)
    pathlib.Path(_OUTPUT.value, "preparing.md").write_text("\n".join(lines) + "\n", "utf-8")


def _write_corpus(folder: pathlib.Path) -> int:
    """Returns the bytes of text. A child reads them, since peak memory is inherited."""
    texts = json.loads(_run([sys.executable, "-c", _TEXTS, _DOCUMENTS.value]).printed)
    for copy in range(_COPIES.value):
        random.Random(copy).shuffle(texts)
        with open(folder / f"{copy}.jsonl", "w", encoding="utf-8") as file:
            file.writelines(json.dumps({"text": t}, ensure_ascii=False) + "\n" for t in texts)
    return _COPIES.value * sum(len(text.encode()) for text in texts)


def _run(
    command: Sequence[str], cores: set[int] | None = None, *, offline: bool = False, **options: Any
) -> Run:
    environment = {**os.environ, **({"HF_HUB_OFFLINE": "1"} if offline else {})}
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            stdout=printed,
            stderr=log,
            env=environment,
            preexec_fn=(lambda: os.sched_setaffinity(0, cores)) if cores else None,
            **options,
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        for file in (printed, log):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{log.read()}\n{command[0]} failed.")
        return Run(seconds, usage.ru_maxrss * 1024 / 1e6, printed.read())


def _environment(name: str) -> str:
    """Returns the Python of an environment that has a peer, which stays for the next run."""
    folder = pathlib.Path(_OUTPUT.value, "peers", name).absolute()
    python = str(folder / "bin/python")
    if not (folder / "installed").exists():
        packages = _PEER_PACKAGES
        if name != "datasets":
            checkout = pathlib.Path(__file__).absolute().parent.parent
            commit = ["git", "-C", str(checkout), "rev-parse", _RELEASE_COMMIT]
            full = subprocess.check_output(commit, text=True).strip()
            packages = [f"git+{checkout.as_uri()}@{full}"]
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(folder)], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / "installed").touch()
    return python


if __name__ == "__main__":
    app.run(main)
