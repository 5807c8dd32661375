"""Writes an index of where each example starts, so that tfpp.load can shuffle them all perfectly.

It takes JSON Lines, text, TFRecord and tar files that are not compressed. Name the index in the
config's source, as in dict(files=..., index=...). The files may move, but must not change.

Examples:
  tfpp index 'train/*.tfrecord' -o train.index
"""

from __future__ import annotations

from absl import flags as absl_flags

from tfpp.cli import progress, terminal
from tfpp_registry import ConfigError

POSITIONAL = "input"


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "input",
        None,
        "A file or a glob. Can be repeated, or given without the flag.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "output", None, "The index file to write.", short_name="o", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "format", None, "The files' format. Default: what their extension says.", flag_values=flags
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier index.", flag_values=flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.data import formats
    from tfpp.data.files import names, systems
    from tfpp.data.files.file import File
    from tfpp.data.files.publish import publishing
    from tfpp.data.formats.options import ReadOptions
    from tfpp.data.sources.index import write_index

    if not flags.input or not flags.output:
        raise ConfigError("name the files, and the index to write with --output.")
    paths = names.expand_all(flags.input)
    if systems.absolute(flags.output) in map(systems.absolute, paths):
        raise ConfigError(f"{flags.output} is both an input and the output. Name another output.")
    if systems.status(flags.output) and not flags.overwrite:
        raise ConfigError(f"{flags.output} exists; pass --overwrite to replace it.")
    files = list(map(File, paths))
    readers = formats.make_readers(files, ReadOptions(flags.format))[1]
    with (
        progress.track_bytes(sum(file.size or 0 for file in files)) as advance,
        publishing(flags.output) as partial,
        open(partial, "wb") as output,
    ):
        count = write_index(files, readers, output, advance)
    examples = terminal.format_count(count, "example")
    file_count = terminal.format_count(len(files), "file")
    terminal.note(f"Indexed {examples} in {file_count}: {flags.output}")
