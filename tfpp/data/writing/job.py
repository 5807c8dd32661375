"""All that decides the bytes of a prepared folder, found from a sample of the input."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from typing import Any, Callable

import numpy as np

import tfpp
from tfpp.data.failures import DATA_ERRORS
from tfpp.data.files.systems import absolute
from tfpp.data.formats import record_layout
from tfpp.data.formats.options import OPTION_NAMES, ReadOptions
from tfpp.data.schema.fields import Field
from tfpp.data.schema.types import Object
from tfpp.data.sources import prepared_facts as facts
from tfpp.data.sources.blocks import BLOCK_BYTES, Blocks
from tfpp.data.sources.example_tables import content_bytes
from tfpp.data.sources.opening import known_facts, needs_of, open_source
from tfpp.data.sources.prepared import fields_of
from tfpp.data.sources.prepared_folder import Record, digest_of
from tfpp.data.sources.source import Source
from tfpp.data.writing import cutting, megatron
from tfpp.data.writing.ops import BlockOps, completed
from tfpp.data.writing.writers import ArrayRecordFile, ParquetFile, TFRecordFile
from tfpp.op.building import KnownFacts
from tfpp.op.facts import HIDDEN
from tfpp.plan.identity import build_identified
from tfpp.plan.plan import Plan
from tfpp_registry import ConfigError

WRITERS: dict[str, Any] = {
    "tfrecord": TFRecordFile,
    "parquet": ParquetFile,
    "array_record": ArrayRecordFile,
    "megatron": megatron.MegatronFile,
}
# Each example takes it along through a shuffle, so that a shard's receipt can state its tokens.
TOKEN_COUNT = Field((f"{HIDDEN}token_count",), "int64", ())

_TEXT_FORMATS = {"txt", "jsonl", "csv", "tsv"}
_MOST_BYTES_FROM_A_BLOCK = 2**25
_LEAST_BLOCK_BYTES = 2**12
# Packing wastes half a row of each block. A token has about 4 bytes of text, so this is 64 rows.
_BYTES_FOR_EACH_PLACE_IN_A_ROW = 256
_PROBE_EXAMPLES = 64


@dataclasses.dataclass(frozen=True)
class PrepareRequest:
    """What the user asked for."""

    files: Any
    pp: str
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    format: str = "tfrecord"
    seed: int = 0
    on_error: str = "fail"
    shards: int | None = None
    engine: str = "auto"
    split: str | None = None
    index: Any = None
    shuffle: bool = False


@dataclasses.dataclass(frozen=True)
class Job:
    """What a worker needs to make any shard."""

    # What the folder stores of it.
    record: Record
    paths: list[str]
    options: ReadOptions
    types: Object
    known: KnownFacts | None
    engine: str
    # Not in the record, so that a job which met a bad example can go on by skipping.
    skips: bool

    @property
    def shard_count(self) -> int:
        return len(self.record["shard_starts"]) - 1

    @property
    def fields(self) -> list[Field]:
        """The features that the shards hold."""
        return fields_of(self.record)

    def shard_name(self, shard: int) -> str:
        extension = "bin" if self.record["format"] == "megatron" else self.record["format"]
        return f"data-{shard:05}-of-{self.shard_count:05}.{extension}"

    def check_agrees(self, ops: BlockOps) -> None:
        """For a worker, which may have another installation than the launcher."""
        expected = [field for field in self.fields if field != TOKEN_COUNT]
        if self.record["tfpp"] != tfpp.__version__ or ops.fields != expected:
            raise ConfigError(
                f"a worker has tfpp {tfpp.__version__} and gives {ops.fields}, unlike the launcher "
                f"with tfpp {self.record['tfpp']}. Install the same packages on both."
            )


@dataclasses.dataclass(frozen=True)
class PlannedJob:
    """A job, with what only the process that planned it has."""

    job: Job
    ops: BlockOps
    tokenizer_files: dict[str, bytes]
    # Returns the files that the ops read, for `reading_from`.
    bundle: Callable[[], bytes]


def plan_job(request: PrepareRequest) -> PlannedJob:
    writer = WRITERS[request.format]
    getattr(writer, "library", str)()
    known = known_facts(request.files, request.options)
    plan, calls, _, _, recorder = build_identified(request.pp, engine=request.engine, facts=known)
    whole_plan = completed(plan)
    needs = dataclasses.replace(needs_of(whole_plan), read=plan.reads)
    source, _ = open_source(
        request.files, request.options, needs, split=request.split, index=request.index
    )
    for file in source.files:
        if file.size is None or file.label != file.path:
            raise ConfigError(f"{file.label} can be read only once; save it to a file first.")
    with source.explaining_missing_text():
        ops = BlockOps(whole_plan, source.fields, request.seed)
    record_layout.layout_entry(ops.fields)  # It refuses names that would clash.
    blocks = Blocks(source, _block_bytes(source, ops))
    sizes = blocks.content_sizes()
    about_facts, tokenizer_files = facts.described(plan.known)
    texts = _texts(source, plan)
    record = {
        "tfpp": tfpp.__version__,
        "format": request.format,
        "ops": request.pp,
        "ops_digest": digest_of(calls),
        "vocabularies": [hashlib.sha256(content).hexdigest() for content in recorder.seen()[1]],
        "seed": request.seed,
        "shuffle": request.shuffle,
        "features": [field._asdict() for field in ops.fields],
        "texts": sorted(texts.intersection(field.path[0] for field in ops.fields)),
        **about_facts,
        "read_options": _described_options(source.options),
        "inputs": [
            {
                # Without the folder, so that the manifest is the same wherever it is made.
                "name": os.path.basename(file.path),
                "format": format_,
                "bytes": file.size,
                "sample": file.digest,
                "blocks": cut.blocks,
                "content_bytes": size,
                "rows": rows and [rows.start, rows.stop],
            }
            for file, format_, cut, size, rows in zip(
                source.files, source.formats, blocks.cuts, sizes, source.rows
            )
        ],
        "block_bytes": blocks.block_bytes,
        "shard_starts": cutting.shard_starts(
            blocks.cuts, sizes, blocks.block_bytes, request.shards
        ),
    }
    if request.format == "megatron":
        record["dtype"] = megatron.dtype_for(ops.fields, plan.known[megatron.KEY])
    job = Job(
        json.loads(json.dumps(record)),
        [absolute(file.path) for file in source.files],
        source.options,
        source.types,
        known,
        request.engine,
        request.on_error == "skip",
    )
    return PlannedJob(job, ops, tokenizer_files, recorder.bundle)


def differences(stored: Record, wanted: Record) -> list[str]:
    """Names what keeps two jobs from sharing a folder. Files may have moved."""
    theirs, ours = _subjects(stored), _subjects(wanted)
    if theirs.keys() != ours.keys():
        return ["--shuffle" if "--shuffle" in theirs else "no --shuffle"]
    found = [subject for subject in ours if theirs[subject] != ours[subject]]
    # The last two follow from the others.
    return [subject for subject in found if subject not in list(ours)[-2:]] or found


def identity(record: Record) -> str:
    return digest_of(_subjects(record))


def _subjects(record: Record) -> dict[str, Any]:
    def values(*keys: str) -> list[Any]:
        return [record[key] for key in keys]

    inputs = [
        (file["bytes"], file["sample"], file["format"], file.get("rows"))
        for file in record["inputs"]
    ]
    return {
        "other ops": record["ops_digest"],
        "other vocabularies": record["vocabularies"],
        "other inputs": inputs,
        "other options for reading the inputs": record["read_options"],
        "another seed": record["seed"],
        "another --output_format": record["format"],
        **({"--shuffle": True} if record.get("shuffle") else {}),
        "another version of tfpp": record["tfpp"],
        "ops that gave other features": digest_of(values("features", "facts", "tokenizer_files")),
        "another --shards": values("block_bytes", "shard_starts"),
    }


def _described_options(options: ReadOptions) -> Record:
    """A model is left out, since its files may move. The facts hold what it says."""
    given = [name for name in ("dtype", "eos") if getattr(options, name) is not None]
    return {name: getattr(options, name) for name in (*OPTION_NAMES[1:], *given)}


def _texts(source: Source, plan: Plan) -> set[str]:
    """The features that come unchanged from text files, and so hold nothing but UTF-8."""
    if not _TEXT_FORMATS.issuperset(source.formats):
        return set()
    ops = [step.op for step in plan.steps]
    return {k for k in source.types if all(o.writes is not None and k not in o.writes for o in ops)}


def _block_bytes(source: Source, ops: BlockOps) -> int:
    """Blocks grow for long rows, and shrink if the ops make much of little, as `pad` can."""
    longest = max(size or 0 for field in ops.fields for size in (0, *field.shape))
    size = max(BLOCK_BYTES, _BYTES_FOR_EACH_PLACE_IN_A_ROW * longest)
    sample = next(source.first_tables())[:_PROBE_EXAMPLES]
    try:
        rows = ops(source.arrays(sample), 0, np.arange(len(sample)))
    except DATA_ERRORS:
        return size  # Its shard will name the example.
    # One row may be mostly padding.
    stored = [column.values for column in rows.columns.values()]
    growth = sum(sum(map(len, a)) if a.dtype == object else a.nbytes for a in stored) * (
        1 - 1 / max(rows.examples, 1)
    )
    growth /= content_bytes(sample) or 1
    while size > _LEAST_BLOCK_BYTES and size * growth > _MOST_BYTES_FROM_A_BLOCK:
        size //= 2
    return size
