"""Measures `tfpp prepare` against datatrove on six times a corpus, and `iterate` on the results.

python -m benchmarks.preparing --documents FILE [--model FOLDER] [--output FOLDER] [--peer PYTHON]

Each job is a process of its own, timed from its start to its exit. Unless --peer names an
interpreter that has it, datatrove is installed on the first run.
"""

from __future__ import annotations

import json
import os
import pathlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

import huggingface_hub
from absl import app, flags

_DOCUMENTS = flags.DEFINE_string("documents", None, "A file of texts of a few KB.", required=True)
_MODEL = flags.DEFINE_string("model", None, "A folder with GPT-2's files. Default: the hub's.")
_OUTPUT = flags.DEFINE_string("output", "build/benchmark", "Where the table and the peer go.")
_PEER = flags.DEFINE_string("peer", None, "A Python that has datatrove, orjson and tokenizers.")
_COPIES = flags.DEFINE_integer("copies", 6, "Shuffled copies of the corpus.", lower_bound=1)

_PEER_PACKAGES = ["datatrove==0.10.1", "orjson", "tokenizers==0.23.3"]
_PACK = "pack(2048, split=True)"

_COMMAND = "import sys; sys.argv[0] = 'tfpp'; from tfpp.cli.main import main; sys.exit(main())"
_TEXTS = """
import json, sys, tfpp
batches = tfpp.read(sys.argv[1], ["text"]).batch(1024)
print(json.dumps([text.decode() for batch in batches for text in batch["text"].numpy()]))
"""
# One task for each core. Their tokenizers then need no threads of their own.
_DATATROVE = """
import os, sys
os.environ["TOKENIZERS_PARALLELISM"] = "false"
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import MegatronDocumentTokenizer
folder, tokenizer, output = sys.argv[1:]
writer = MegatronDocumentTokenizer(output, tokenizer_name_or_path=tokenizer, batch_size=1000)
steps, cores = [JsonlReader(folder, glob_pattern="*.jsonl"), writer], len(os.sched_getaffinity(0))
LocalPipelineExecutor(steps, tasks=cores, logging_dir=output + "-logs", start_method="fork").run()
"""
# The contenders take turns. A turn is a whole epoch, so that no work done ahead escapes the clock.
_LOAD = """
import json, sys, time, tfpp
tokens, contenders = int(sys.argv[1]), json.loads(sys.argv[2])
rates = [[] for _ in contenders]
for seed in range(3):
    for (data, pp, hosts), found in zip(contenders, rates):
        config = dict(data=data, pp=pp, batch_size=64, epochs=1)
        with tfpp.iterate(config, seed=seed, host_index=0, host_count=hosts) as batches:
            started = time.perf_counter()
            steps = sum(1 for _ in batches)
            found.append(tokens / (time.perf_counter() - started) / 1e6)
        assert steps == -(-tokens // (64 * 2048))
print(json.dumps(rates))
"""


class Run(NamedTuple):
    seconds: float
    # The peak of the largest process.
    megabytes: float
    printed: str


def main(_: list[str]) -> None:
    peer = _PEER.value or _peer_environment()
    model = _MODEL.value or huggingface_hub.snapshot_download(
        "openai-community/gpt2", allow_patterns=["tokenizer*.json", "config.json"]
    )
    pp = f"bpe_tokenize({os.path.abspath(model)!r})|add_eos|keep('labels')"
    with tempfile.TemporaryDirectory() as scratch:
        size = _write_corpus(pathlib.Path(scratch, "corpus")) / 1e6
        files, megatron = f"{scratch}/corpus/*.jsonl", ["--output_format", "megatron"]

        def prepare(name: str, *more: str) -> Run:
            command = ["prepare", "--pp", pp, files, "--output", f"{scratch}/{name}", *more]
            return _run([sys.executable, "-c", _COMMAND, *command])

        arguments = [f"{scratch}/corpus", f"{model}/tokenizer.json", f"{scratch}/theirs"]
        runs = {
            "`tfpp prepare --output_format megatron`": prepare("ids", *megatron),
            "The same with `--shuffle`": prepare("shuffled", *megatron, "--shuffle"),
            "`tfpp prepare`, to TFRecord": prepare("records"),
            "datatrove, to Megatron's format": _run([peer, "-c", _DATATROVE, *arguments]),
        }
        ours, theirs = (_stored_bytes(pathlib.Path(scratch, name)) for name in ("ids", "theirs"))
        if ours != theirs:
            sys.exit(f"datatrove wrote {theirs:,} bytes of ids, and tfpp {ours:,}.")
        plain = {"files": f"{scratch}/ids/*.bin", "format": "tokens", "dtype": "uint16"}
        contenders = {
            "JSON Lines, tokenized as it goes": (files, f"{pp}|{_PACK}", 1),
            "Prepared TFRecords": (f"{scratch}/records", _PACK, 1),
            "Megatron's files": (f"{scratch}/ids", _PACK, 1),
            "Plain token files": ({**plain, "model": model}, _PACK, 1),
            "JSON Lines, on one host of 64": (files, f"{pp}|{_PACK}", 64),
            "Megatron's files, on one host of 64": (f"{scratch}/ids", _PACK, 64),
        }
        given = [str(ours // 2), json.dumps(list(contenders.values()))]
        rates = json.loads(_run([sys.executable, "-c", _LOAD, *given]).printed)
    report = "\n".join([*_job_table(size, runs), "", *_loading_table(list(contenders), rates)])
    print(report)
    os.makedirs(_OUTPUT.value, exist_ok=True)
    pathlib.Path(_OUTPUT.value, "preparing.md").write_text(report + "\n", "utf-8")


def _job_table(size: float, runs: dict[str, Run]) -> list[str]:
    first = next(iter(runs.values()))
    return [
        f"| {size:.0f} MB of text | Seconds | MB/s | Peak memory, MB | Time against the first |",
        "| --- | --: | --: | --: | --: |",
        *(
            f"| {title} | {run.seconds:.1f} | {size / run.seconds:.1f} | {run.megabytes:,.0f} | "
            f"{run.seconds / first.seconds:.1f}× |"
            for title, run in runs.items()
        ),
    ]


def _loading_table(titles: list[str], rates: list[list[float]]) -> list[str]:
    medians = list(map(statistics.median, rates))
    return [
        "| `iterate` from | Million tokens/s in the global batch | Ratio |",
        "| --- | --: | --: |",
        *(
            f"| {title} | {median:,.0f} ({min(turns):,.0f} to {max(turns):,.0f}) | "
            f"{median / medians[0]:.1f}× |"
            for title, median, turns in zip(titles, medians, rates)
        ),
    ]


def _stored_bytes(folder: pathlib.Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.bin"))


def _write_corpus(folder: pathlib.Path) -> int:
    """Returns the bytes of text. A child reads them, since peak memory is inherited."""
    texts = json.loads(_run([sys.executable, "-c", _TEXTS, _DOCUMENTS.value]).printed)
    lines = [json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts]
    folder.mkdir()
    for copy in range(_COPIES.value):
        random.Random(copy).shuffle(lines)
        with open(folder / f"{copy}.jsonl", "w", encoding="utf-8") as file:
            file.writelines(lines)
    return _COPIES.value * sum(len(text.encode()) for text in texts)


def _run(command: Sequence[str]) -> Run:
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=printed, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        for file in (printed, log):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{log.read()}\n{command[0]} failed.")
        return Run(seconds, usage.ru_maxrss * 1024 / 1e6, printed.read())


def _peer_environment() -> str:
    """Returns the Python of an environment that has datatrove, which stays for the next run."""
    folder = pathlib.Path(_OUTPUT.value, "peers", "datatrove").absolute()
    python = str(folder / "bin/python")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(folder)], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PEER_PACKAGES], check=True)
        (folder / "installed").touch()
    return python


if __name__ == "__main__":
    app.run(main)
