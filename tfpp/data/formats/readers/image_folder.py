"""A folder that holds a folder of images for each class, as torchvision's ImageFolder reads it.

A record is an image's label in 4 bytes, followed by the bytes of its file.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpp.data.files import names, systems
from tfpp.data.files.file import File, ReadError, read_whole
from tfpp.data.formats.base import Block, Cut, RecordReader, cut_by_size
from tfpp.data.schema.types import ObjectType
from tfpp_registry import ConfigError, Registry

_LABEL_BYTES = 4


def list_classes(folder: str) -> list[str]:
    """Returns the sorted names of the folders in a folder. A label is an index into these."""
    entries = systems.entries(folder).items()
    return [name for name, is_folder in entries if is_folder and not names.is_hidden(name)]


class _ImageFolder(File):
    """A whole folder that acts as one `File`, because it may hold millions of images.

    It has no bytes of its own, so it sets the attributes of a `File` itself, and `read` does not
    work.
    """

    def __init__(self, path: str) -> None:
        self.path = self.label = path
        self.is_remote, self.head, self.bytes_read = systems.is_remote(path), b"", 0
        self._labels = {name: label for label, name in enumerate(list_classes(path))}
        sizes = names.list_files_under(path)
        found = (name for name in sizes if names.is_image(name))
        # By class, then by folder within the class, then by name.
        self._names = sorted(found, key=lambda name: (name.split("/")[0], *name.rpartition("/")))
        self._sizes = [sizes[name] for name in self._names]
        unclassified = [name for name in self._names if "/" not in name]
        if unclassified or not self._names:
            detail = f": {unclassified[0]} is in none" if unclassified else ""
            raise ConfigError(
                f"{path} is not a folder of class folders, as in cat/1.jpg and dog/2.jpg{detail}. "
                "For images without classes, list their paths in a table, and use read_file."
            )
        self.count, self.size = len(self._names), sum(self._sizes)
        self.digest = zlib.crc32(ascii((self._labels, self._names, self._sizes)).encode())

    def check_unchanged(self) -> None:
        """Does nothing, because each image's size is checked as it is read."""

    def error(self, number: int, cause: object, unit: str = "") -> ConfigError:
        return ConfigError(f"{self._path(number - 1)}: {cause}")

    def _path(self, index: int) -> str:
        return f"{self.path.rstrip('/')}/{self._names[index]}"

    def read_record(self, index: int) -> bytes:
        path = self._path(index)
        content = read_whole(path)
        if len(content) != self._sizes[index]:
            raise ReadError(f"{path} has changed since its folder was listed.")
        self.bytes_read += len(content)
        label = self._labels[self._names[index].partition("/")[0]]
        return label.to_bytes(_LABEL_BYTES, "little") + content


class _ImageFolderIndex:
    def __init__(self, images: _ImageFolder) -> None:
        self._images, self.count = images, images.count

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        return list(map(self._images.read_record, indices.tolist())), indices + 1


@Registry.register("formats.image_folder")
class ImageFolderReader(RecordReader):
    unit = "image"
    has_exact_numbers = True
    file_class = _ImageFolder

    def cut(self, file: Any, block_bytes: int) -> Cut:
        blocks = cut_by_size(file, block_bytes, compressed=False).blocks
        return Cut(max(1, min(blocks, file.count)))

    def blocks(self, file: Any, count: int, first: int) -> Iterator[Block]:
        return self._read_blocks_by_index(self.open_index(file), count, first)

    def parse_record(self, record: bytes) -> dict[str, Any]:
        label = int.from_bytes(record[:_LABEL_BYTES], "little")
        return {"image": record[_LABEL_BYTES:], "label": label}

    def stored_types(self) -> ObjectType:
        return ObjectType(image="string", label="int64")

    def stated_count(self, file: Any) -> int:
        return file.count

    def open_index(self, file: Any) -> _ImageFolderIndex:
        return _ImageFolderIndex(file)
