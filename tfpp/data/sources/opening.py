"""Opens whatever a user names as a source: files, a folder, a TFDS folder or a prepared one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Callable, Union

from tfpp.data.files import names
from tfpp.data.formats.base import FileIndex
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.types import Type, WantedFields, list_fields
from tfpp.data.sources import prepared, slices, tfds, token_files
from tfpp.data.sources.folders import find_files
from tfpp.data.sources.index import Index, read_indexes
from tfpp.data.sources.source import Source
from tfpp.op.building import KnownFacts
from tfpp.plan.plan import Plan
from tfpp_registry import ConfigError

Files = Union[names.PathLike, Sequence[names.PathLike]]

# Files that do not state how many examples they have are counted for a slice, up to this size.
MOST_COUNTED_BYTES = 2**30


def known_facts(files: Files, options: ReadOptions) -> KnownFacts | None:
    """Returns the facts that a source states, which a plan needs before the source is opened."""
    folders = prepared.find_folders(files)
    return prepared.read_facts(folders) if folders else token_files.token_facts(options)


def open_source(
    files: Files,
    options: ReadOptions,
    needs: WantedFields | None = None,
    *,
    split: str | None = None,
    index: names.PathLike | bool | None = None,
) -> tuple[Source, Index | None]:
    """Opens files or folders. Returns the source, and its index if it has one.

    Args:
        files: A path, a folder, a glob, or a list of these.
        options: How to read them.
        needs: The fields that the ops want. By default, all.
        split: A slice of the examples, such as "[:1000]", or of a folder "train[:99%]".
        index: The file that `tfpp index` wrote, or False to do without the source's own index.
    """
    folders = prepared.find_folders(files)
    source: Source
    if folders:
        if slices.parse_split(split)[0]:
            raise ConfigError(f"a prepared folder has no named splits, such as {split!r}.")
        source = prepared.PreparedSource(folders, options, needs)
    elif folder := tfds.find_folder(files):
        token_files.check_no_token_options(options, folder)
        source, split = tfds.TfdsSource(folder, split, options, needs), None
    else:
        if options.skip_decode is not None:
            raise ConfigError("skip_decode is for TFDS folders. Other images always stay encoded.")
        name, split = slices.parse_split(split)
        files = token_files.add_megatron_suffixes(files, options)
        paths, options = find_files(files, options, name)
        if token_files.are_token_files(paths, options):
            source = token_files.TokenSource(paths, options)
        else:
            token_files.check_no_token_options(options, paths[0])
            source = Source(paths, options, needs)
    # Even with index=False, the source's own index is the fastest way to count for a slice.
    indexes = _open_indexes(source, index) if index is not False or split is not None else None
    if split is not None:
        counts = [one.count for one in indexes] if indexes else source.counts(MOST_COUNTED_BYTES)
        if counts is None:
            raise ConfigError(
                "split needs the number of examples, and these files are too large to count at "
                "each start. Give them an index with `tfpp index`, or use `tfpp prepare`."
            )
        rows = slices.rows_by_file(split, counts)
        indexes = indexes and [one for one, part in zip(indexes, rows) if part]
        source.select_examples(rows, counts)
    return source, Index(source, indexes) if indexes and index is not False else None


def _open_indexes(source: Source, index: names.PathLike | bool | None) -> list[FileIndex] | None:
    """Returns an index for each file: the user's, the source's or the format's own."""
    paths = source.index_paths if index is None or index is False else [os.fspath(index)]  # type: ignore[arg-type]
    if not source.holds_records:
        if paths:
            raise ConfigError(
                "an index is for JSON Lines, text, TFRecord or tar files of one format."
            )
        return None
    if paths:
        return read_indexes(source, paths)
    own = source.for_each(source.readers[0].open_index, source.files)
    return None if None in own else list(filter(None, own))


def find_wanted_fields(
    plan: Plan, keeps_strings: Callable[[str], bool] = lambda name: True
) -> WantedFields:
    """Returns the fields that a plan needs from its source.

    Args:
        plan: The ops that will run on the source.
        keeps_strings: Takes the name of a field of strings, and says whether the output keeps it.
    """
    reads = plan.reads

    def reaches_output(name: str, type_: Type) -> bool:
        fields = list_fields(type_)
        numeric = [field for field in fields if field.dtype != "string"]
        is_sequence = any(field.shape for field in numeric)
        # An op that declares nothing may read text that the output then drops.
        is_wanted = bool(numeric) or reads is None or keeps_strings(name)
        return is_wanted and plan.needs(name, is_sequence)

    return WantedFields(reads, reaches_output)
