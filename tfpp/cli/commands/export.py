"""Writes a pipeline as a SavedModel that holds its vocabularies.

The model's serving_default signature takes a batch of each of --fields. By default the model uses
tfpp's kernel, so a process must `import tfpp` before it loads the model. For TensorFlow Serving,
pass --engine portable, which makes a model that needs only TensorFlow.

Examples:
  tfpp export --pp "bert_tokenize('vocab.txt')|pad(128)" --engine portable --output model/1
  tfpp export --pp "encode('bert/', first='a', second='b')" --fields a,b --output pairs
"""

from __future__ import annotations

from absl import flags as absl_flags

from tfpp.cli import pipeline_flags, terminal
from tfpp_registry import ConfigError


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags, batches=False)
    absl_flags.DEFINE_string(
        "output", None, "The folder to write.", short_name="o", flag_values=flags
    )
    absl_flags.DEFINE_list(
        "fields",
        "text",
        "The model's inputs, as in text,label:int64,words:string[]. One without a type is a "
        "string.",
        flag_values=flags,
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier export.", flag_values=flags)


def main(flags: absl_flags.FlagValues) -> None:
    import tensorflow as tf

    from tfpp.data.schema.types import batch_spec, list_fields, parse_fields
    from tfpp.run.export import export

    pipeline = pipeline_flags.read(flags)
    if not flags.output:
        raise ConfigError("name the folder to write with --output.")
    if tf.io.gfile.exists(flags.output):
        if not tf.io.gfile.isdir(flags.output):
            raise ConfigError(f"{flags.output} is a file, but a SavedModel is a folder.")
        if tf.saved_model.contains_saved_model(flags.output) and not flags.overwrite:
            raise ConfigError(f"{flags.output} holds a model. Pass --overwrite to replace it.")
    signature = batch_spec(list_fields(parse_fields(flags.fields)))
    export(pipeline.pp, flags.output, signature, engine=pipeline.engine)
    terminal.note(f"Wrote {flags.output}.")
