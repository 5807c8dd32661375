"""A folder with a folder of images for each class. A record is a label and an image's bytes."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data.files import names, systems
from tfpp.data.files.file import File, ReadError, read_whole
from tfpp.data.formats.base import Block, Cut, RecordReader, Records, cut_by_size
from tfpp.data.schema.types import Object
from tfpp_registry import ConfigError, Registry

_LABEL_BYTES = 4


def classes_in(folder: str) -> list[str]:
    """A class's label is its place in this list."""
    entries = systems.entries(folder).items()
    return [name for name, is_folder in entries if is_folder and not names.is_hidden(name)]


class _Images(File):
    """The whole folder stands for one file, since it may hold millions. It is its own index."""

    def __init__(self, path: str) -> None:
        self.path = self.label = path
        self.is_remote, self.head, self.bytes_read = systems.is_remote(path), b"", 0
        self._labels = {name: label for label, name in enumerate(classes_in(path))}
        sizes = names.files_under(path)
        found = (name for name in sizes if names.is_image(name))
        self._names = sorted(found, key=lambda name: (name.split("/")[0], *name.rpartition("/")))
        self._sizes = [sizes[name] for name in self._names]
        loose = [name for name in self._names if "/" not in name]
        if loose or not self._names:
            raise ConfigError(
                f"{path} is not a folder of class folders, as in cat/1.jpg and dog/2.jpg"
                + (f": {loose[0]} is in none" if loose else "")
                + ". For images without classes, list their paths in a table, and use read_file."
            )
        self.count, self.size = len(self._names), sum(self._sizes)
        self.digest = zlib.crc32(ascii((self._labels, self._names, self._sizes)).encode())

    def records(self, indices: np.ndarray) -> list[bytes]:
        return list(map(self._record, indices.tolist()))

    def check_unchanged(self) -> None:
        """Each image's size is checked as it is read."""

    def error(self, number: int, cause: object, unit: str = "") -> ConfigError:
        return ConfigError(f"{self._path(number - 1)}: {cause}")

    def _path(self, index: int) -> str:
        return f"{self.path.rstrip('/')}/{self._names[index]}"

    def _record(self, index: int) -> bytes:
        path = self._path(index)
        content = read_whole(path)
        if len(content) != self._sizes[index]:
            raise ReadError(f"{path} has changed since its folder was listed.")
        self.bytes_read += len(content)
        label = self._labels[self._names[index].partition("/")[0]]
        return label.to_bytes(_LABEL_BYTES, "little") + content


class _Index:
    def __init__(self, images: _Images) -> None:
        self._images, self.count = images, images.count

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        return self._images.records(indices), indices + 1


@Registry.register("formats.image_folder")
class ImageFolderReader(RecordReader):
    unit = "image"
    _knows_numbers = True
    _file_class = _Images

    def cut(self, file: Any, block_bytes: int) -> Cut:
        blocks = cut_by_size(file, block_bytes, compressed=False).blocks
        return Cut(max(1, min(blocks, file.count)))

    def blocks(self, file: Any, count: int, first: int) -> Iterator[Block]:
        for index in range(first, count):
            indices = np.arange(file.count * index // count, file.count * (index + 1) // count)
            records = pa.array(file.records(indices), pa.large_binary())
            yield Records(self, records, indices + 1, indices + 1)

    def example(self, record: bytes) -> dict[str, Any]:
        label = int.from_bytes(record[:_LABEL_BYTES], "little")
        return {"image": record[_LABEL_BYTES:], "label": label}

    def stored_types(self) -> Object:
        return Object(image="string", label="int64")

    def _count(self, file: Any) -> int:
        return file.count

    def _index(self, file: Any) -> _Index:
        return _Index(file)
