"""Runs the ops once over a corpus, and writes a folder of shards that `load` can train from.

After a kill, a full disk or a lost machine, the same command makes only the missing shards.
It also checks the finished ones, and makes a damaged one again.

Examples:
  tfpp prepare --pp "bpe_tokenize('hf://gpt2')|add_eos|keep('labels')" 'web/*.jsonl' --output ids
  tfpp prepare --config ids.py --output ids --shuffle --output_format megatron
  tfpp prepare --config configs/gpt2_packed.py --output ids --part 3/64
  tfpp prepare --config configs/gpt2_packed.py --output ids --beam "--runner=FlinkRunner"
"""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING, Any

from absl import flags as absl_flags

from tfpp.cli import input_flags, pipeline_flags, progress, terminal
from tfpp_registry import ConfigError

if TYPE_CHECKING:
    from tfpp.data.sources.prepared_folder import PreparedFolder
    from tfpp.data.writing.job import PlannedJob, PrepareRequest
    from tfpp.data.writing.preparing import Preparation

POSITIONAL = "input"


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags, batches=False)
    absl_flags.DEFINE_integer(
        "seed",
        None,
        "The seed of random ops and of --shuffle. Default: the config's, or 0.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "output",
        None,
        "The folder. For a mixture, it gets a folder for each source.",
        short_name="o",
        flag_values=flags,
    )
    absl_flags.DEFINE_enum(
        "output_format",
        "tfrecord",
        ["tfrecord", "parquet", "array_record", "arrayrecord", "megatron"],
        "The format of the shards.",
        case_sensitive=False,
        flag_values=flags,
    )
    absl_flags.DEFINE_bool(
        "shuffle", False, "Shuffle what the ops make of the whole corpus.", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "shards",
        None,
        "The number of shards. Default: by the size of the input.",
        lower_bound=1,
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "part",
        None,
        "Make one share of the shards: 0/64 up to 63/64. The last to end writes the manifest.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "beam",
        None,
        'Make the shards on Apache Beam, with these flags: "--runner=NAME ...".',
        flag_values=flags,
    )
    absl_flags.DEFINE_enum(
        "on_error",
        None,
        ["fail", "skip"],
        "What a bad example does. Default: the config's, or fail.",
        flag_values=flags,
    )
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.data.sources.prepared_folder import PreparedFolder

    if not flags.output or flags.output == "-":
        raise ConfigError("name the folder to write with --output.")
    part, launcher = _part(flags.part), None
    if flags.beam is not None:
        from tfpp.integrations.beam_shards import Launcher

        launcher = Launcher(flags.beam)
    for name, request in _requests(flags).items():
        path = f"{flags.output.rstrip('/')}/{name}" if name else flags.output
        _prepare(request, PreparedFolder(path), part, launcher)


def _part(flag: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", flag or "0/1")
    if not match or int(match[1]) > int(match[2]) or not int(match[2]):
        raise ConfigError(
            f"--part takes a number and the count of parts, as in 3/64, not {flag!r}."
        )
    # 64/64 is 0/64, so a job array may count from 0 or from 1.
    return int(match[1]) % int(match[2]), int(match[2])


def _requests(flags: absl_flags.FlagValues) -> dict[str, PrepareRequest]:
    from tfpp.data.writing.job import PrepareRequest

    pipeline = pipeline_flags.read(flags)
    if not input_flags.names_input(flags, pipeline):
        raise ConfigError("there is no input. Name files with --input, or in the config's data.")
    return {
        source.name: PrepareRequest(
            source.files,
            source.pp,
            source.options,
            flags.output_format.replace("arrayrecord", "array_record"),
            pipeline.seed,
            flags.on_error or pipeline.on_error,
            flags.shards,
            pipeline.engine,
            source.split,
            source.index,
            flags.shuffle,
        )
        for source in input_flags.sources(flags, pipeline, takes_pipe=False)
    }


def _prepare(
    request: PrepareRequest, folder: PreparedFolder, part: tuple[int, int], launcher: Any
) -> None:
    from tfpp.data.sources.prepared_folder import UNSHUFFLED
    from tfpp.data.writing import shuffling
    from tfpp.data.writing.job import plan_job
    from tfpp.data.writing.preparing import Preparation

    planned = plan_job(request)
    preparation = Preparation(planned, folder)
    share = preparation.share(*part)
    missing, doubted = preparation.left(share)
    if request.shuffle and missing:
        first_job = shuffling.first_pass(planned)
        first = Preparation(first_job, folder.inside(UNSHUFFLED))
        _make(first_job, first, share, *first.left(share), launcher, "unshuffled shard")
        if first.finish() is None:
            _check_is_one_of_several(part, folder)
            terminal.note(
                "The shuffle needs the unshuffled shards of every part. Once all parts have ended, "
                "run each again, or run the command without --part."
            )
            return
    _make(planned, preparation, share, missing, doubted, launcher, "shard")
    manifest = preparation.finish()
    if manifest is None:
        _check_is_one_of_several(part, folder)
        done, count = len(preparation.with_receipts()), planned.job.shard_count
        terminal.note(
            f"{folder.label} has {done:,} of {count:,} shards; other parts make the rest."
        )
    elif not manifest["examples"]:
        raise ConfigError(
            f"the ops leave no example. Check their filters, and delete {folder.label}."
        )
    else:
        terminal.note(f"{folder.label} is complete: {summary(manifest)}.")


def _make(
    planned: PlannedJob,
    preparation: Preparation,
    share: range,
    missing: list[int],
    doubted: list[int],
    launcher: Any,
    noun: str,
) -> None:
    """Makes the missing shards of a share, here or on Beam, and reports on that."""
    from tfpp.data.writing.shards import ShardMaker

    shards, started = [*doubted, *missing], time.perf_counter()
    size = preparation.input_bytes(shards)
    with progress.of_bytes(size) as advance:
        if launcher is None:
            ShardMaker(planned.job, planned.ops, preparation.folder).make(shards, advance)
        elif shards:
            launcher.make(planned, preparation, doubted, missing, advance)
    seconds = time.perf_counter() - started

    report = f"Made {terminal.count(len(missing), noun)}"
    if missing:
        report += f" in {seconds:.1f} s, at {size / 1e6 / seconds:,.1f} MB/s"
    if len(missing) < len(share):
        report += f"; {len(share) - len(missing):,} already done"
    terminal.note(f"{report}.")


def _check_is_one_of_several(part: tuple[int, int], folder: PreparedFolder) -> None:
    if part[1] == 1:
        raise ConfigError(f"{folder.label} still lacks some shards. Repeat the command.")


def summary(manifest: dict[str, Any]) -> str:
    examples, tokens, shards = manifest["examples"], manifest["tokens"], len(manifest["shards"])
    skipped = manifest["skipped"]
    return (
        f"{terminal.count(examples, 'example')} and {terminal.count(tokens, 'token')} in "
        + terminal.count(shards, "shard")
        + (f", without {terminal.count(skipped, 'bad example')}" if skipped else "")
    )
