"""Builds a pipeline without running it, prints its output signature, and warns of common mistakes.

The input's features come from --input, from --fields or from the config's data. Without any of
those, each feature that the ops read is taken to be one string.

Given only a folder that `tfpp prepare` wrote, it checks that every byte of the folder is intact.

Examples:
  tfpp check --pp "bert_tokenize('vocab.txt')|add_sep|pad(128)"
  tfpp check --config configs/bert_mlm.py --input data.jsonl --strict
  tfpp check prepared/
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from tfpp.cli import input_flags, pipeline_flags, progress, terminal
from tfpp_registry.errors import ConfigError, UnknownNameError

if TYPE_CHECKING:
    from tfpp.data.loading.config import SourceConfig
    from tfpp.data.schema.fields import Field
    from tfpp.graph.tensors import Features
    from tfpp.plan.steps import Step

POSITIONAL = "input"


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_bool("strict", False, "Fail if there is any warning.", flag_values=flags)
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    if flags.pp is None and flags.config is None and flags.input:
        for path in flags.input:
            _check_folder(path)
        return
    pipeline = pipeline_flags.read(flags)
    sources: Sequence[SourceConfig | None] = [None]
    if flags.input or (input_flags.has_named_input(flags, pipeline) and not flags.fields):
        sources = input_flags.choose_sources(flags, pipeline)
    messages = []
    for source in sources:
        messages += _check_source(source, pipeline, flags.fields)
    if messages and flags.strict:
        raise ConfigError(
            f"{terminal.format_count(len(messages), 'warning')}, and --strict allows none."
        )
    if not messages:
        terminal.note("No warnings.")


def _check_source(
    source: SourceConfig | None, pipeline: pipeline_flags.Pipeline, declarations: list[str]
) -> list[str]:
    """Prints the signatures and warnings of a source, or of --fields. Returns the warnings."""
    from tfpp.cli import traps
    from tfpp.data.schema.fields import fields_from_spec
    from tfpp.plan.build import build_plan
    from tfpp.plan.misplaced_tokens import find_misplaced_tokens

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if source is None:
            plan = build_plan(pipeline.pp, engine=pipeline.engine)
        else:
            plan = input_flags.build_source_plan(source, pipeline.engine)
    found = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
    knows_input = bool(source or declarations)
    checked = traps.warn_of_absent_names(plan, found.append, knows_input=knows_input)
    if source is None:
        spec, result = _trace_without_input(declarations, checked.steps, pipeline)
    else:
        input_flags.print_heading(source)
        with input_flags.open_input(source, checked, pipeline.batch_size) as inputs:
            spec, result = inputs.spec, _trace(inputs.spec, checked.steps, pipeline)

    outputs = fields_from_spec(result)
    _print_fields("Input" if knows_input else "Assumed input", fields_from_spec(spec), [])
    _print_fields(f"Output, in batches of {pipeline.batch_size}", outputs, [pipeline.batch_size])
    # The ops may have been traced several times, each with the same warnings.
    messages = [
        *dict.fromkeys(found),
        *find_misplaced_tokens(plan.steps),
        *traps.find_output_traps(outputs),
    ]
    for warning in messages:
        terminal.warn(warning)
    return messages


def _check_folder(path: str) -> None:
    from tfpp.cli.commands.prepare import summarize_manifest
    from tfpp.data.sources import prepared
    from tfpp.data.sources.prepared_folder import PreparedFolder
    from tfpp.op.facts import is_hidden

    folder = PreparedFolder(path)
    if not folder.is_prepared():
        raise ConfigError(
            f"{path} is not a folder that `tfpp prepare` wrote. To check ops, give either --pp "
            "with a config string, or --config with a Python file."
        )
    manifest = prepared.read_manifest(folder)
    with progress.track_bytes(sum(shard["bytes"] for shard in manifest["shards"])) as advance:
        faults = prepared.find_faults(folder, manifest, advance)
    if faults:
        raise ConfigError(
            "\n  ".join([f"{path} is damaged:", *faults])
            + "\nRepeat the `tfpp prepare` command to repair it, and delete any file that is not "
            "in the manifest."
        )
    terminal.console().print(f"Ops: {terminal.escape(manifest['ops'])}", soft_wrap=True)
    fields = [field for field in prepared.fields_from_json(manifest) if not is_hidden(field.name)]
    _print_fields("Features", fields, [])
    terminal.note(f"{path} is whole: {summarize_manifest(manifest)}.")


def _trace(spec: Features, steps: Sequence[Step], pipeline: pipeline_flags.Pipeline) -> Features:
    from tfpp.run.python_batches import BatchRunner

    return BatchRunner([], spec, steps, batch_size=pipeline.batch_size, seed=pipeline.seed).spec


def _trace_without_input(
    declarations: list[str], steps: Sequence[Step], pipeline: pipeline_flags.Pipeline
) -> tuple[Features, Features]:
    """Returns the specs of the input and the output, from --fields or else by guessing.

    To guess, it traces the ops, and adds a string feature for each name that they fail to find.
    """
    from tfpp.data.schema.types import batch_spec, list_fields, parse_fields

    if declarations:
        spec = batch_spec(list_fields(parse_fields(declarations)))
        return spec, _trace(spec, steps, pipeline)
    names: list[str] = []
    while True:
        # A dataset needs some feature, so `_` is there until an op asks for one by name.
        traced_names = names or ["_"]
        spec = batch_spec(list_fields(dict.fromkeys(traced_names)))
        try:
            result = _trace(spec, steps, pipeline)
        except ConfigError as error:
            missing = error.feature if isinstance(error, UnknownNameError) else None
            if not isinstance(missing, str) or missing in traced_names:
                raise ConfigError(
                    f"{error} (The input was taken to be one string under each of {traced_names}; "
                    "describe it with --input or --fields.)"
                ) from error
            names.append(missing)
        else:
            if names:
                return spec, result
            names.append("text")


def _print_fields(title: str, fields: Sequence[Field], batch: list[int]) -> None:
    console = terminal.console()
    console.print(title, style="bold")
    names = [terminal.escape(field.name) for field in fields]
    for name, field in zip(names, fields):
        signature = terminal.format_signature(field.dtype, [*batch, *field.shape])
        console.print(f"  {name:{max(map(len, names))}}  {signature}", soft_wrap=True)
