"""Runs the ops once over a corpus, and writes a folder of shards that tfpp.load can read.

If the command is killed or fails, run it again: it checks the finished shards, and makes only those
that are missing or damaged. To use several machines, give each a --part, or pass --beam.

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
        "The folder to write. For a mixture, it gets a subfolder for each source.",
        short_name="o",
        flag_values=flags,
    )
    absl_flags.DEFINE_enum(
        "output_format",
        "tfrecord",
        ["tfrecord", "parquet", "array_record", "arrayrecord", "megatron"],
        "The format of the shards: tfrecord, parquet, array_record or megatron.",
        case_sensitive=False,
        flag_values=flags,
    )
    absl_flags.DEFINE_bool(
        "shuffle", False, "Shuffle the output over the whole corpus.", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "shards",
        None,
        "The number of shards. Default: chosen from the size of the input.",
        lower_bound=1,
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "part",
        None,
        "Make only one part of the shards, as one of several jobs: 0/64 up to 63/64. The job that "
        "ends last completes the folder.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "beam",
        None,
        'Make the shards on Apache Beam, and pass it these flags, as in "--runner=NAME ...".',
        flag_values=flags,
    )
    absl_flags.DEFINE_enum(
        "on_error",
        None,
        ["fail", "skip"],
        "What to do with an example that cannot be read or processed: fail or skip. Default: the "
        "config's, or fail.",
        flag_values=flags,
    )
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.data.sources.prepared_folder import PreparedFolder

    if not flags.output or flags.output == "-":
        raise ConfigError("name the folder to write with --output.")
    part, launcher = _parse_part(flags.part), None
    if flags.beam is not None:
        from tfpp.integrations.beam_shards import Launcher

        launcher = Launcher(flags.beam)
    for name, request in _read_requests(flags).items():
        path = f"{flags.output.rstrip('/')}/{name}" if name else flags.output
        _prepare(request, PreparedFolder(path), part, launcher)


def _parse_part(flag: str | None) -> tuple[int, int]:
    """Returns the index of this part, from 0, and the number of parts."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", flag or "0/1")
    if not match or int(match[1]) > int(match[2]) or not int(match[2]):
        raise ConfigError(
            f"--part takes a number and the count of parts, as in 3/64, not {flag!r}."
        )
    # 64/64 is 0/64, so a job array may count from 0 or from 1.
    return int(match[1]) % int(match[2]), int(match[2])


def _read_requests(flags: absl_flags.FlagValues) -> dict[str, PrepareRequest]:
    from tfpp.data.writing.job import PrepareRequest

    pipeline = pipeline_flags.read(flags)
    if not input_flags.has_named_input(flags, pipeline):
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
        for source in input_flags.choose_sources(flags, pipeline, takes_pipe=False)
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
    share = preparation.shards_of_part(*part)
    missing, to_verify = preparation.find_remaining(share)
    if request.shuffle and missing:
        first_pass = shuffling.plan_first_pass(planned)
        first = Preparation(first_pass, folder.inside(UNSHUFFLED))
        _make_shards(
            first_pass, first, share, *first.find_remaining(share), launcher, "unshuffled shard"
        )
        if first.finish() is None:
            _fail_if_only_part(part, folder)
            terminal.note(
                "The shuffle needs the unshuffled shards of every part. Once all parts have ended, "
                "run each again, or run the command without --part."
            )
            return
    _make_shards(planned, preparation, share, missing, to_verify, launcher, "shard")
    manifest = preparation.finish()
    if manifest is None:
        _fail_if_only_part(part, folder)
        done, count = len(preparation.list_finished()), planned.job.shard_count
        terminal.note(
            f"{folder.label} has {done:,} of {count:,} shards; other parts make the rest."
        )
    elif not manifest["examples"]:
        raise ConfigError(
            f"the ops leave no example. Check their filters, and delete {folder.label}."
        )
    else:
        terminal.note(f"{folder.label} is complete: {summarize_manifest(manifest)}.")


def _make_shards(
    planned: PlannedJob,
    preparation: Preparation,
    share: range,
    missing: list[int],
    to_verify: list[int],
    launcher: Any,
    noun: str,
) -> None:
    """Makes the missing shards of this part, here or on Beam, and reports the speed.

    `to_verify` are finished shards whose input may have changed since, and must be read again.
    """
    from tfpp.data.writing.shards import ShardMaker

    shards, started = [*to_verify, *missing], time.perf_counter()
    size = preparation.input_bytes(shards)
    with progress.track_bytes(size) as advance:
        if launcher is None:
            ShardMaker(planned.job, planned.ops, preparation.folder).make(shards, advance)
        elif shards:
            launcher.make(planned, preparation, to_verify, missing, advance)
    seconds = time.perf_counter() - started

    report = f"Made {terminal.format_count(len(missing), noun)}"
    if missing:
        report += f" in {seconds:.1f} s, at {size / 1e6 / seconds:,.1f} MB/s"
    if len(missing) < len(share):
        report += f"; {len(share) - len(missing):,} already done"
    terminal.note(f"{report}.")


def _fail_if_only_part(part: tuple[int, int], folder: PreparedFolder) -> None:
    """An incomplete folder is expected only while other parts are still to end."""
    if part[1] == 1:
        raise ConfigError(f"{folder.label} still lacks some shards. Repeat the command.")


def summarize_manifest(manifest: dict[str, Any]) -> str:
    """Returns text such as "10 examples and 900 tokens in 2 shards"."""
    examples, tokens, shards = manifest["examples"], manifest["tokens"], len(manifest["shards"])
    skipped = manifest["skipped"]
    return (
        f"{terminal.format_count(examples, 'example')} and "
        f"{terminal.format_count(tokens, 'token')} in {terminal.format_count(shards, 'shard')}"
        + (f", without {terminal.format_count(skipped, 'bad example')}" if skipped else "")
    )
