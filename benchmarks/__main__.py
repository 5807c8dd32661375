"""Measures tfpp against its peers, and writes a table and a chart.

python -m benchmarks --documents FILE [--captions FILE] [--multilingual FILE]
                     [--mistral FILE] [--biogpt FOLDER] [--models FOLDER]
                     [--rows gpt2,t5] [--output FOLDER]

A row whose corpus or model is not given is left out.
"""

from __future__ import annotations

import collections
import multiprocessing
import os
import pathlib
import pickle
import subprocess
import sys
import tempfile
from typing import Any

from absl import app, flags

from benchmarks import inputs, report, timing
from benchmarks.rows import RECENT_MODELS, ROWS, Row
from benchmarks.timing import Job

_ROWS = flags.DEFINE_list("rows", [row.name for row in ROWS], "The rows to measure.")
_ROUNDS = flags.DEFINE_integer("rounds", 2, "Shuffles of each corpus.", lower_bound=1)
_MODELS = flags.DEFINE_string("models", None, f"A folder of folders: {', '.join(RECENT_MODELS)}.")
_OUTPUT = flags.DEFINE_string("output", "build/benchmark", "Where table, chart and peers go.")

_PARTS = 4
# These go into folders of their own, since their versions clash with tfpp's other packages.
_PACKAGES = {
    "gigatoken": ["gigatoken==0.10.0"],
    "tokenizers": ["tokenizers==1.0.0"],
    "tokie": ["tokie==0.1.4"],
    "BytePairTokenizer": ["--no-deps", "keras-hub==0.32.0", "keras<3.16"],
}


def main(_: list[str]) -> None:
    corpora = inputs.corpora()
    if not corpora or not set(_ROWS.value) <= {row.name for row in ROWS}:
        raise app.UsageError(f"{__doc__}\nThe rows: {', '.join(row.name for row in ROWS)}.")
    output = pathlib.Path(_OUTPUT.value)
    output.mkdir(parents=True, exist_ok=True)
    results, lines = [], [report.TABLE_HEAD]
    print(report.TABLE_HEAD)
    with tempfile.TemporaryDirectory() as scratch:
        folders = inputs.model_folders(pathlib.Path(scratch))
        if _MODELS.value:
            found = pathlib.Path(_MODELS.value).iterdir()
            folders.update({path.name: str(path) for path in found if path.name in RECENT_MODELS})
        for row in ROWS:
            if row.name in _ROWS.value and row.corpus in corpora and row.model in folders:
                results.append(_compare(row, folders[row.model], corpora[row.corpus]))
                lines.append(report.table_line(results[-1]))
                print(lines[-1], flush=True)
    (output / "table.md").write_text("\n".join(lines) + "\n", "utf-8")
    report.save_chart(results, output / "chart.png")
    for result in results:
        if result.ratio < result.row.floor:
            print(f"{result.row.name}: {result.ratio:.2f} is under its floor of {result.row.floor}")


def _installed(peer: str) -> pathlib.Path:
    folder = pathlib.Path(_OUTPUT.value, "peers", peer)
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*install, *_PACKAGES[peer]], check=True)
    return folder


def _compare(row: Row, folder: str, texts: list[str]) -> report.Result:
    # Two of tfpp in one process would share a word cache.
    apart = [name for name in row.peers if name in _PACKAGES or name.startswith("tfpp")]
    together = ["nothing", *(name for name in row.peers if name not in apart), row.runner]
    scores: dict[str, report.Score] = collections.defaultdict(report.Score)
    for seed in range(_ROUNDS.value):
        parts = inputs.shuffled_parts(texts, _PARTS, seed)
        timings = _time(Job(row, folder, together, parts), None)
        for name in apart:
            packages = _installed(name) if name in _PACKAGES else None
            timings.update(_time(Job(row, folder, [name], parts), packages))
        for name, (rates, checksums) in timings.items():
            pairs = list(zip(checksums, timings[row.runner][1]))
            scores[name].rates += rates
            scores[name].compared += len(pairs)
            scores[name].differing += sum(theirs != ours for theirs, ours in pairs)
    return report.Result(row, scores)


def _time(job: Job, packages: pathlib.Path | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        path = pathlib.Path(scratch, "job")
        path.write_bytes(pickle.dumps(job))
        if packages:
            command = [sys.executable, "-m", "benchmarks.timing", str(path)]
            environment = {**os.environ, "PYTHONPATH": str(packages)}
            finished = subprocess.run(command, env=environment, capture_output=True, text=True)
            has_failed, errors = bool(finished.returncode), finished.stderr
        else:
            # Each is a new process, forked from one that has only imported TensorFlow.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["benchmarks.inside", "tensorflow_text"])
            process = context.Process(target=timing.main, args=[path])
            process.start()
            process.join()
            has_failed, errors = bool(process.exitcode), ""
        if has_failed:
            sys.exit(f"{errors}\n{job.contenders} failed on {job.row.name}.")
        return pickle.loads(path.read_bytes())


if __name__ == "__main__":
    app.run(main)
