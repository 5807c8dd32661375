"""Token files as a source: which files they are, and what their model tells the ops."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from tfpp.data.files import names, systems
from tfpp.data.formats.helpers.tokens.headers import megatron_index_path
from tfpp.data.formats.helpers.tokens.token_file import TokenFile
from tfpp.data.formats.options import OPTION_NAMES, TOKEN_OPTION_NAMES, ReadOptions
from tfpp.data.formats.readers.token_ids import KEY, MegatronReader, TokensReader
from tfpp.data.schema.types import ObjectType
from tfpp.data.sources.prepared_folder import json_sha256
from tfpp.data.sources.source import Source
from tfpp.op import Facts
from tfpp.op.building import KnownFacts
from tfpp.op.models import get_tokenizer
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

_FORMATS = ("tokens", "megatron")
_EXTENSIONS = (*TokensReader.extensions, *MegatronReader.extensions)
_DATATROVE_COMPANION = re.compile(r"\.ds\.(index|metadata|loss)$")
# If so many tokens hold no EOS, its id is taken to be wrong.
_MOST_TOKENS_WITHOUT_EOS = 2**24


def token_facts(options: ReadOptions) -> KnownFacts | None:
    """Returns what the options `model` and `eos` tell the ops about the tokens."""
    if options.model is None and options.eos is None:
        return None
    ids = () if options.eos is None or options.eos is False else (("eos", options.eos),)
    return KnownFacts({KEY: Facts(_get_tokenizer(options), ids, may_be_padded=False)})


def add_megatron_suffixes(files: Any, options: ReadOptions) -> Any:
    """Adds .bin where it is left out, because Megatron's users name a pair of files that way."""
    if options.format != "megatron":
        return files
    given = names.as_list(files)
    return [f"{name}.bin" if systems.status(f"{name}.bin") else name for name in given]


def are_token_files(paths: Sequence[str], options: ReadOptions) -> bool:
    """Whether the format or the extensions show token files. A mix with others is an error."""
    if options.format is not None:
        return options.format in _FORMATS
    paths = _select_data_files(paths)
    others = [path for path in paths if names.extension(path) not in _EXTENSIONS]
    if 0 < len(others) < len(paths):
        raise ConfigError(
            f"{others[0]} is among token files, but is not one. Narrow the glob, as in '*.bin'."
        )
    return not others


def check_no_token_options(options: ReadOptions, label: str) -> None:
    """Fails if an option for token files is set for other files, which `label` names."""
    for name in TOKEN_OPTION_NAMES:
        if getattr(options, name) is not None:
            raise ConfigError(
                f"{name} does not apply to {label}. It is for token files, which end in .bin, .npy "
                "or .ds, or are read with format='tokens'."
            )


def get_token_files(source: Source) -> list[TokenFile]:
    """Returns a source's token files, or none if it has other files."""
    reader = source.readers[0]
    if source.holds_records and isinstance(reader, TokensReader):
        return source.for_each(reader.open_token_file, source.files)
    return []


class TokenSource(Source):
    """Opens token files, and checks each against its header and the options."""

    def __init__(self, paths: Sequence[str], options: ReadOptions) -> None:
        paths, default = _select_data_files(paths), ReadOptions()
        for name in OPTION_NAMES[1:]:
            if getattr(options, name) != getattr(default, name):
                raise ConfigError(f"{name} does not apply to token files, which give {KEY!r}.")
        if options.format is None:
            has_index = systems.status(megatron_index_path(paths[0])) is not None
            options = dataclasses.replace(options, format="megatron" if has_index else "tokens")
        if tokenizer := _get_tokenizer(options):
            size, eos = len(tokenizer.description.tokens), tokenizer.description.roles.get("eos")
            options = dataclasses.replace(options, vocabulary_size=size, model_eos=eos)
        super().__init__(paths, options, types=ObjectType({KEY: ["int32"]}))
        files = get_token_files(self)
        if not any(file.tokens for file in files):
            raise ConfigError(f"there are no tokens in {self.label}.")
        self._check_has_eos([file for file in files if file.eos is not None])
        self._reset_progress()

    def digest(self) -> str:
        """Also differs if the same bytes are read as other ids or other documents."""
        files = get_token_files(self)
        readings = [(f.dtype.name, f.eos, f.starts and f.starts.count) for f in files]
        return json_sha256([super().digest(), readings])

    def _check_has_eos(self, files: Sequence[TokenFile]) -> None:
        """With a wrong id, documents would silently run into each other."""
        searched = 0
        for file in files:
            stop = min(file.tokens, _MOST_TOKENS_WITHOUT_EOS - searched)
            end = file.find_document_end(0, stop)
            if end and file.read(end - 1, end)[0] == file.eos:
                return
            searched += stop
        if files:
            raise ConfigError(
                f"the first {searched:,} tokens of {self.label} hold no {files[0].eos}, which "
                "should end each document. Correct eos or dtype, or set eos=False if the files "
                "have no documents."
            )


def _select_data_files(paths: Sequence[str]) -> list[str]:
    """Keeps only the files with the tokens. An .idx file that comes alone stands for its .bin."""
    present = set(paths)
    wanted = (
        path
        for path in paths
        if not _DATATROVE_COMPANION.search(path)
        and not (path.endswith(".idx") and f"{path[:-4]}.bin" in present)
    )
    return [re.sub(r"\.idx$", ".bin", path) for path in wanted] or list(paths)


def _get_tokenizer(options: ReadOptions) -> Tokenizer | None:
    if options.model is None:
        return None
    is_local = os.path.exists(options.model)
    state = (os.path.abspath(options.model), systems.status(options.model)) if is_local else None
    return _load_tokenizer(options.model, state)


@functools.lru_cache(maxsize=4)
def _load_tokenizer(model: str, state: object) -> Tokenizer:
    """The sources of a mixture share a tokenizer. `state` makes a changed file miss the cache."""
    return get_tokenizer(model)
