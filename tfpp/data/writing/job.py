"""Plans the job of `tfpp prepare`, from a sample of the input.

The job's record holds all that decides the bytes of the folder, and the folder stores it. So a
later process can tell whether it is continuing the same job.
"""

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
from tfpp.data.formats.helpers import record_layout
from tfpp.data.formats.options import OPTION_NAMES, ReadOptions
from tfpp.data.schema.fields import Field
from tfpp.data.schema.types import ObjectType
from tfpp.data.sources import prepared_facts as facts
from tfpp.data.sources.blocks import BLOCK_BYTES, Blocks
from tfpp.data.sources.example_tables import content_bytes
from tfpp.data.sources.opening import find_wanted_fields, known_facts, open_source
from tfpp.data.sources.prepared import fields_from_json
from tfpp.data.sources.prepared_folder import Record, json_sha256
from tfpp.data.sources.source import Source
from tfpp.data.writing import megatron
from tfpp.data.writing.block_ops import BlockOps, add_storing_steps
from tfpp.data.writing.shard_layout import choose_shard_starts
from tfpp.data.writing.writers import ArrayRecordWriter, ParquetWriter, TFRecordWriter
from tfpp.op.building import KnownFacts
from tfpp.op.facts import HIDDEN
from tfpp.plan.identity import build_identified
from tfpp.plan.plan import Plan
from tfpp_registry import ConfigError

WRITERS: dict[str, Any] = {
    "tfrecord": TFRecordWriter,
    "parquet": ParquetWriter,
    "array_record": ArrayRecordWriter,
    "megatron": megatron.MegatronWriter,
}
# The first pass of a shuffle stores this with each example, so that the receipt of a shuffled shard
# can state its tokens.
TOKEN_COUNT = Field((f"{HIDDEN}token_count",), "int64", ())

_TEXT_FORMATS = {"txt", "jsonl", "csv", "tsv"}
_MOST_BYTES_FROM_A_BLOCK = 2**25
_LEAST_BLOCK_BYTES = 2**12
# Packing wastes half a row of each block. A token has about 4 bytes of text, so this is 64 rows.
_BYTES_FOR_EACH_TOKEN_IN_A_ROW = 256
_PROBE_EXAMPLES = 64
# These differences between two jobs usually follow from others, which a message then names alone.
_OTHER_FEATURES, _OTHER_SHARDS = "ops that gave other features", "another --shards"


@dataclasses.dataclass(frozen=True)
class PrepareRequest:
    """The flags of `tfpp prepare`, for one source. `format` is that of the output."""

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
    """All that a worker needs in order to make any shard. It can be pickled.

    Attributes:
        record: What the folder stores of the job.
        paths: The input files.
        types: The types of their fields.
        known: What the input says about its features, if it is a prepared folder or token files.
        skips_errors: Whether bad examples are skipped. It is not in the record, so that a job
            which failed on one can be continued with skipping.
    """

    record: Record
    paths: list[str]
    options: ReadOptions
    types: ObjectType
    known: KnownFacts | None
    engine: str
    skips_errors: bool

    @property
    def shard_count(self) -> int:
        return len(self.record["shard_starts"]) - 1

    @property
    def fields(self) -> list[Field]:
        """The features that the shards hold."""
        return fields_from_json(self.record)

    def shard_name(self, shard: int) -> str:
        extension = "bin" if self.record["format"] == "megatron" else self.record["format"]
        return f"data-{shard:05}-of-{self.shard_count:05}.{extension}"

    def check_same_installation(self, ops: BlockOps) -> None:
        """Fails if a worker's installation of tfpp or its ops differ from the launcher's."""
        expected = [field for field in self.fields if field != TOKEN_COUNT]
        if self.record["tfpp"] != tfpp.__version__ or ops.fields != expected:
            raise ConfigError(
                f"a worker has tfpp {tfpp.__version__} and gives {ops.fields}, unlike the launcher "
                f"with tfpp {self.record['tfpp']}. Install the same packages on both."
            )


@dataclasses.dataclass(frozen=True)
class PlannedJob:
    """A job, with what only the process that planned it has.

    Attributes:
        tokenizer_files: The saved tokenizers that go into the folder, by their names there.
        bundle: Returns the files that the ops read, for workers that cannot reach them.
    """

    job: Job
    ops: BlockOps
    tokenizer_files: dict[str, bytes]
    bundle: Callable[[], bytes]


def plan_job(request: PrepareRequest) -> PlannedJob:
    """Opens the input and builds the ops. Any mistake fails here, before anything is written."""
    if request.format == "array_record":
        ArrayRecordWriter.import_library()
    known = known_facts(request.files, request.options)
    identified = build_identified(request.pp, engine=request.engine, facts=known)
    plan, recorder = identified.plan, identified.recorder
    storing_plan = add_storing_steps(plan)
    needs = dataclasses.replace(find_wanted_fields(storing_plan), read=plan.reads)
    source, _ = open_source(
        request.files, request.options, needs, split=request.split, index=request.index
    )
    for file in source.files:
        if file.size is None or file.label != file.path:
            raise ConfigError(f"{file.label} can be read only once; save it to a file first.")
    with source.explain_missing_text():
        ops = BlockOps(storing_plan, source.fields, request.seed)
    record_layout.encode_layout(ops.fields)  # It refuses names that would clash.
    blocks = Blocks(source, _choose_block_bytes(source, ops))
    sizes = blocks.content_sizes()
    about_facts, tokenizer_files = facts.serialize_facts(plan.known)
    texts = _find_text_features(source, plan)
    record = {
        "tfpp": tfpp.__version__,
        "format": request.format,
        "ops": request.pp,
        "ops_digest": json_sha256(identified.calls),
        "vocabularies": [hashlib.sha256(content).hexdigest() for content in recorder.seen()[1]],
        "seed": request.seed,
        "shuffle": request.shuffle,
        "features": [field._asdict() for field in ops.fields],
        "texts": sorted(texts.intersection(field.path[0] for field in ops.fields)),
        **about_facts,
        "read_options": _describe_options(source.options),
        "inputs": _describe_inputs(blocks),
        "block_bytes": blocks.block_bytes,
        "shard_starts": choose_shard_starts(blocks.cuts, sizes, blocks.block_bytes, request.shards),
    }
    if request.format == "megatron":
        record["dtype"] = megatron.choose_dtype(ops.fields, plan.known[megatron.KEY])
    job = Job(
        json.loads(json.dumps(record)),  # So that it equals what is read back from the folder.
        [absolute(file.path) for file in source.files],
        source.options,
        source.types,
        known,
        request.engine,
        request.on_error == "skip",
    )
    return PlannedJob(job, ops, tokenizer_files, recorder.bundle)


def list_differences(stored: Record, wanted: Record) -> list[str]:
    """Returns a phrase for each thing that keeps two jobs from sharing a folder."""
    theirs, ours = _identify(stored), _identify(wanted)
    if theirs.keys() != ours.keys():
        return ["--shuffle" if "--shuffle" in theirs else "no --shuffle"]
    found = [phrase for phrase in ours if theirs[phrase] != ours[phrase]]
    return [phrase for phrase in found if phrase not in (_OTHER_FEATURES, _OTHER_SHARDS)] or found


def digest_job(record: Record) -> str:
    """Returns a digest that is equal for jobs which may share a folder."""
    return json_sha256(_identify(record))


def _identify(record: Record) -> dict[str, Any]:
    """Returns what must be equal between such jobs, each under the phrase for a difference.

    The files' names are not among it, so they may move. Receipts store a digest of the result, so
    the phrases may not change.
    """
    features = [record["features"], record["facts"], record["tokenizer_files"]]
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
        _OTHER_FEATURES: json_sha256(features),
        _OTHER_SHARDS: [record["block_bytes"], record["shard_starts"]],
    }


def _describe_inputs(blocks: Blocks) -> list[Record]:
    source = blocks.source
    files = zip(source.files, source.formats, blocks.cuts, blocks.content_sizes(), source.rows)
    return [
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
        for file, format_, cut, size, rows in files
    ]


def _describe_options(options: ReadOptions) -> Record:
    """`model` is left out, since its files may move. The record's facts hold what it says."""
    given = [name for name in ("dtype", "eos") if getattr(options, name) is not None]
    return {name: getattr(options, name) for name in (*OPTION_NAMES[1:], *given)}


def _find_text_features(source: Source, plan: Plan) -> set[str]:
    """Returns the features that come unchanged from text files, and so hold only UTF-8."""
    writes = [step.op.writes for step in plan.steps]
    if not _TEXT_FORMATS.issuperset(source.formats) or None in writes:
        return set()
    return set(source.types) - {key for keys in writes for key in keys or ()}


def _choose_block_bytes(source: Source, ops: BlockOps) -> int:
    """Blocks grow for long rows, and shrink if the ops' result is far larger than their input."""
    longest = max(size or 0 for field in ops.fields for size in (0, *field.shape))
    size = max(BLOCK_BYTES, _BYTES_FOR_EACH_TOKEN_IN_A_ROW * longest)
    sample = next(source.first_tables())[:_PROBE_EXAMPLES]
    try:
        rows = ops(source.arrays(sample), 0, np.arange(len(sample)))
    except DATA_ERRORS:
        return size  # The error comes again when its shard is made, and names the example then.
    stored = [column.values for column in rows.columns.values()]
    stored_bytes = sum(sum(map(len, a)) if a.dtype == object else a.nbytes for a in stored)
    # One row is not counted, since the last packed row may be mostly padding.
    growth = stored_bytes * (1 - 1 / max(rows.size, 1)) / (content_bytes(sample) or 1)
    while size > _LEAST_BLOCK_BYTES and size * growth > _MOST_BYTES_FROM_A_BLOCK:
        size //= 2
    return size
