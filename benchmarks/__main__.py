"""Measures tfpp against its peers, and writes a table and a chart.

python -m benchmarks --documents FILE [--captions FILE] [--multilingual FILE]
                     [--code FILE] [--prose FILE]
                     [--mistral FILE] [--biogpt FOLDER] [--models FOLDER]
                     [--rows gpt2,t5] [--output FOLDER]

A row whose corpus or model is not given is left out.
"""

from __future__ import annotations

import contextlib
import pathlib
import subprocess
import sys
import tempfile

from absl import app, flags

from benchmarks import inputs, report
from benchmarks.rows import RECENT_MODELS, ROWS, Row
from benchmarks.timing import Timer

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
        if (ratio := min(result.ratio, result.clock_ratio)) < result.row.floor:
            print(f"{result.row.name}: {ratio:.2f} is under its floor of {result.row.floor}")


def _packages_for(contender: str) -> str | None:
    """Returns the folder of a peer that is installed apart, and installs it if need be."""
    peer = contender.partition(" ")[0]
    if peer not in _PACKAGES:
        return None
    folder = pathlib.Path(_OUTPUT.value, "peers", peer)
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*install, *_PACKAGES[peer]], check=True)
    return str(folder)


def _compare(row: Row, folder: str, texts: list[str]) -> report.Result:
    scores = {name: report.Score() for name in (row.runner, *row.peers, "nothing")}
    for seed in range(_ROUNDS.value):
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
            timers = {
                name: Timer(name, row, folder, scratch, _packages_for(name)) for name in scores
            }
            for timer in timers.values():
                stack.callback(timer.close)
                timer.wait_until_ready()
            parts = inputs.shuffled_parts(texts, _PARTS, seed)
            _time_in_turns(timers, parts, scores)
            if row.key is not None:
                ours = timers[row.runner].checksums(parts[-1])
                for name in row.peers:
                    pairs = list(zip(timers[name].checksums(parts[-1]), ours))
                    scores[name].compared += len(pairs)
                    scores[name].differing += sum(first != second for first, second in pairs)
    return report.Result(row, scores)


def _time_in_turns(
    timers: dict[str, Timer], parts: list[list[str]], scores: dict[str, report.Score]
) -> None:
    """A machine's speed drifts, so all take one part before any takes the next."""
    for number, part in enumerate(parts):
        for name, timer in timers.items():
            rate, clock_rate = timer.rates(part)
            if number > 0:  # The first part only warms up.
                scores[name].rates.append(rate)
                scores[name].clock_rates.append(clock_rate)


if __name__ == "__main__":
    app.run(main)
