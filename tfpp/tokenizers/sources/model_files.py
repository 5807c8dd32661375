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
from tfpp.tokenizers.sources.bundles import current_access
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
    """A file's path and its content, decompressed. Pickled tokenizers hold these."""

    path: str
    data: bytes

    @property
    def name(self) -> str:
        """The base name in lower case, without any .gz."""
        return os.path.basename(self.path).lower().removesuffix(".gz")

    def error(self, cause: str) -> ConfigError:
        """Returns an error to raise. `cause` completes a sentence that starts with the path."""
        return ConfigError(f"{self.path} {cause}")

    def text(self) -> str:
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise self.error(f"is not UTF-8 text (line {line}). Save it as UTF-8.") from None

    def lines(self) -> list[str]:
        """Returns the lines. Only CR and LF end one, since U+2028 and the like can be tokens."""
        text = self.text().replace("\r\n", "\n")
        separator = "\n" if "\n" in text else "\r"
        self.check_size(text.count(separator))
        return text.removesuffix(separator).split(separator)

    def json(self, **options: Any) -> dict[str, Any]:
        """Returns the file's JSON object. The options go to `json.loads`."""
        try:
            content = json.loads(self.text(), **options)
        except (json.JSONDecodeError, RecursionError) as error:
            raise self.error(f"is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise self.error("must hold a JSON object.")
        return content

    def check_size(self, token_count: int) -> None:
        """Refuses a vocabulary that is past the limit, before memory is spent on it."""
        if token_count > MAX_TOKENS:
            raise self.error(f"has {token_count:,} entries; the limit is {MAX_TOKENS:,}.")


def read_file(path: str, *, may_be_anything: bool = False) -> ModelFile:
    """Reads a file, and decompresses it if it is gzipped.

    Args:
        path: Any path that `tf.io.gfile` opens. `local_path` gives one for an hf:// name.
        may_be_anything: Skips the checks for a failed download, which refuse an empty file, a Git
            LFS pointer and an HTML page.
    """
    try:
        data = current_access().read(path, _read_bytes)
        if data.startswith(b"\x1f\x8b") and len(data) <= MAX_FILE_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except tf.errors.NotFoundError:
        may_be_hub_name = re.fullmatch(r"[\w-]+(/[\w-]+)?", path)
        hint = f" For a hub model, write 'hf://{path}'." if may_be_hub_name else ""
        raise ConfigError(f"{path} does not exist.{hint}") from None
    except (tf.errors.OpError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "message", error)
        advice = short_names.advise_local_copy(path)
        raise ConfigError(f"{path} cannot be read: {cause}{advice}") from None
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


def local_path(model: str, choose_files: hub.FileChooser = lambda *_: ()) -> str:
    """Returns a path that `read_file` can open, for a name in a config string.

    Args:
        model: A path, which stays as it is unless TFPP_FILES replaces it, or an hf:// name.
        choose_files: For an hf:// name, chooses what to download besides a file that it names.
    """

    def fetch() -> str:
        name = short_names.replace_name(model)
        if name.startswith(hub.PREFIX):
            return hub.download(name, choose_files)
        return os.path.expanduser(name)

    return current_access().locate(model, fetch)


def list_folder(folder: str) -> dict[str, str]:
    """Lists a folder, as a dict from each name in lower case to the name as it is written."""
    names = sorted(name.rstrip("/") for name in tf.io.gfile.listdir(folder or "."))
    return {name.lower(): name for name in names}
