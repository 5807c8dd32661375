"""Builds a pipeline, prints its output signature, and warns of the usual traps.

The input's features are those of --input, --fields or the config's data. With none, each feature
that the ops read is taken to be one string.

Given only a folder that `tfpp prepare` wrote, it verifies every byte of it.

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
    if flags.input or (input_flags.names_input(flags, pipeline) and not flags.fields):
        sources = input_flags.sources(flags, pipeline)
    messages = [message for source in sources for message in _check(source, pipeline, flags.fields)]
    if messages and flags.strict:
        raise ConfigError(f"{terminal.count(len(messages), 'warning')}, and --strict allows none.")
    if not messages:
        terminal.note("No warnings.")


def _check(
    source: SourceConfig | None, pipeline: pipeline_flags.Pipeline, declarations: list[str]
) -> list[str]:
    """Prints the signatures and the warnings, and returns the warnings."""
    from tfpp.cli import traps
    from tfpp.data.schema.fields import fields_of
    from tfpp.plan.build import build_plan
    from tfpp.plan.traps import traps as traps_in_ops

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if source is None:
            plan = build_plan(pipeline.pp, engine=pipeline.engine)
        else:
            plan = input_flags.plan_for(source, pipeline.engine)
    found = dict.fromkeys(str(w.message) for w in caught if issubclass(w.category, UserWarning))
    is_described = bool(source or declarations)
    noting = traps.noting_absent_names(plan, found, is_described)
    if source is None:
        spec, result = _specs_without_input(declarations, noting.steps, pipeline)
    else:
        input_flags.announce(source)
        with input_flags.open_inputs(source, noting, pipeline.batch_size) as inputs:
            spec, result = inputs.spec, _output_spec(inputs.spec, noting.steps, pipeline)

    outputs = fields_of(result)
    _print_fields("Input" if is_described else "Assumed input", fields_of(spec), [])
    _print_fields(f"Output, in batches of {pipeline.batch_size}", outputs, [pipeline.batch_size])
    messages = [*found, *traps_in_ops(plan.steps), *traps.in_output(outputs)]
    for warning in messages:
        terminal.warn(warning)
    return messages


def _check_folder(path: str) -> None:
    from tfpp.cli.commands.prepare import summary
    from tfpp.data.sources import prepared as reading
    from tfpp.data.sources.prepared_folder import PreparedFolder
    from tfpp.op.facts import is_hidden

    folder = PreparedFolder(path)
    if not folder.is_prepared():
        raise ConfigError(
            f"{path} is not a folder that `tfpp prepare` wrote. To check ops, give either --pp "
            "with a config string, or --config with a Python file."
        )
    manifest = reading.manifest_of(folder)
    with progress.of_bytes(sum(shard["bytes"] for shard in manifest["shards"])) as advance:
        faults = reading.faults(folder, manifest, advance)
    if faults:
        raise ConfigError(
            "\n  ".join([f"{path} is damaged:", *faults])
            + "\nRepeat the `tfpp prepare` command to repair it, and delete any file that is not "
            "in the manifest."
        )
    terminal.console().print(f"Ops: {terminal.printable(manifest['ops'])}", soft_wrap=True)
    fields = [field for field in reading.fields_of(manifest) if not is_hidden(field.name)]
    _print_fields("Features", fields, [])
    terminal.note(f"{path} is whole: {summary(manifest)}.")


def _output_spec(
    spec: Features, steps: Sequence[Step], pipeline: pipeline_flags.Pipeline
) -> Features:
    from tfpp.run.feeding import FedSteps

    return FedSteps([], spec, steps, batch_size=pipeline.batch_size, seed=pipeline.seed).spec


def _specs_without_input(
    declarations: list[str], steps: Sequence[Step], pipeline: pipeline_flags.Pipeline
) -> tuple[Features, Features]:
    from tfpp.data.schema.types import batch_spec, fields_in, parse_fields

    # `_` holds the place of a first feature, until an op asks for one by name.
    types = parse_fields(declarations) or {"_": None}
    while True:
        spec = batch_spec(fields_in(types))
        try:
            result = _output_spec(spec, steps, pipeline)
        except ConfigError as error:
            if declarations:
                raise
            name = error.feature if isinstance(error, UnknownNameError) else None
            if not isinstance(name, str) or name in types:
                raise ConfigError(
                    f"{error} (The input was taken to be one string under each of {list(types)}; "
                    "describe it with --input or --fields.)"
                ) from error
            types.pop("_", None)
            types[name] = None
            continue
        if types.pop("_", False) is False:
            return spec, result
        types["text"] = None


def _print_fields(title: str, fields: Sequence[Field], batch: list[int]) -> None:
    console = terminal.console()
    console.print(title, style="bold")
    names = [terminal.printable(field.name) for field in fields]
    for name, field in zip(names, fields):
        signature = terminal.signature(field.dtype, [*batch, *field.shape])
        console.print(f"  {name:{max(map(len, names))}}  {signature}", soft_wrap=True)
