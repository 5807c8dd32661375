"""Finds a model's files and reads them, with errors that name the file and the cause."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import zlib
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfpp.tokenizers.sources import hub, short_names
from tfpp.tokenizers.sources.bundles import current_disk
from tfpp_registry import ConfigError

MAX_FILE_BYTES = 256 * 2**20
MAX_TOKENS = 2_000_000
MAX_TOKEN_BYTES = 1024
BOM = b"\xef\xbb\xbf"

_NOT_A_VOCABULARY = {
    rb"\s*\Z": "is empty.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    rb"(?i)\s*(<!doctype html|<html[\s>].*</(html|head|body)>)": (
        "is an HTML page. Download the raw file instead of the page that shows it."
    ),
}


@dataclass(frozen=True)
class ModelFile:
    """A file's content, decompressed. Two files are equal if they read the same."""

    path: str
    data: bytes

    @property
    def name(self) -> str:
        """The base name in lower case, without any .gz."""
        return os.path.basename(self.path).lower().removesuffix(".gz")

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.path} {cause}")

    def text(self) -> str:
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise self.error(f"is not UTF-8 text (line {line}). Save it as UTF-8.") from None

    def lines(self) -> list[str]:
        """Splits at line ends only: U+2028 and the like are ordinary vocabulary entries."""
        text = self.text().replace("\r\n", "\n")
        separator = "\n" if "\n" in text else "\r"
        self.check_size(text.count(separator))
        return text.removesuffix(separator).split(separator)

    def json(self, **options: Any) -> dict[str, Any]:
        try:
            content = json.loads(self.text(), **options)
        except (json.JSONDecodeError, RecursionError) as error:
            raise self.error(f"is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise self.error("must hold a JSON object.")
        return content

    def check_size(self, token_count: int) -> None:
        if token_count > MAX_TOKENS:
            raise self.error(f"has {token_count:,} entries; the limit is {MAX_TOKENS:,}.")


def read_file(path: str, *, may_be_anything: bool = False) -> ModelFile:
    """Reads any `tf.io.gfile` path, gzipped or not."""
    try:
        data = current_disk().read(path, _read_bytes)
        if data.startswith(b"\x1f\x8b") and len(data) <= MAX_FILE_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except tf.errors.NotFoundError:
        hint = (
            f" For a hub model, write 'hf://{path}'."
            if re.fullmatch(r"[\w-]+(/[\w-]+)?", path)
            else ""
        )
        raise ConfigError(f"{path} does not exist.{hint}") from None
    except (tf.errors.OpError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "message", error)
        raise ConfigError(f"{path} cannot be read: {cause}{short_names.advice(path)}") from None
    file = ModelFile(path, data)
    if len(data) > MAX_FILE_BYTES:
        raise file.error(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB, uncompressed.")
    for pattern, cause in _NOT_A_VOCABULARY.items():
        if not may_be_anything and re.match(pattern, data.removeprefix(BOM), re.DOTALL):
            raise file.error(cause)
    return file


def _read_bytes(path: str) -> bytes:
    with tf.io.gfile.GFile(os.path.expanduser(path), "rb") as stream:
        return stream.read(min(stream.size(), MAX_FILE_BYTES + 1))


def local_path(model: str, wanted: hub.Wanted = lambda *_: ()) -> str:
    """Downloads a hub model's file, or the `wanted` ones. Other paths stay as they are."""

    def fetch() -> str:
        name = short_names.stand_in(model)
        if name.startswith(hub.PREFIX):
            return hub.download(name, wanted)
        return os.path.expanduser(name)

    return current_disk().locate(model, fetch)


def names_in(folder: str) -> dict[str, str]:
    """Returns each entry's name by its lower-case form."""
    names = sorted(name.rstrip("/") for name in tf.io.gfile.listdir(folder or "."))
    return {name.lower(): name for name in names}
