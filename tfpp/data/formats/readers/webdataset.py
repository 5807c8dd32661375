"""WebDataset shards: tar files in which neighbouring members with one stem make an example.

"a/7.jpg" and "a/7.cls" are the features `jpg` and `cls` of the example "a/7". A record is the
part of the tar that ends with an example's last member, headers included.
"""

from __future__ import annotations

import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np

from tfpp.data.files.compression import DamagedError
from tfpp.data.files.file import File
from tfpp.data.files.names import IMAGE_EXTENSIONS
from tfpp.data.formats.base import (
    Block,
    Cut,
    Piece,
    RecordReader,
    cut_by_size,
)
from tfpp.data.formats.helpers import tar
from tfpp_registry import Registry

_STEM_AND_SUFFIX = re.compile(r"((?:.*/)?[^.]+)\.([^/]*)")
_METADATA = re.compile(r"__[^/]*__(/|$)")

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(["txt", "text", "transcript"], bytes.decode),
    **dict.fromkeys(["cls", "cls2", "index", "inx", "id"], int),
    **dict.fromkeys(["json", "jsn"], json.loads),
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
}


@Registry.register("formats.webdataset")
class WebDatasetReader(RecordReader):
    extensions = ("tar", "tgz")
    unit = "sample"
    can_stream = True

    def can_index(self, file: File) -> bool:
        return file.compression is None

    def is_one_record(self, record: bytes, is_last: bool) -> bool:
        try:
            return [member.next for member in tar.iter_members(record)][-1:] == [len(record)]
        except DamagedError:
            return False

    def cut(self, file: File, block_bytes: int) -> Cut:
        # Compression hardly shrinks images. A header cannot be searched for, because a member may
        # be a tar itself, so the file is read from its start.
        return cut_by_size(file, block_bytes, compressed=False, in_order=True)

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        return itertools.islice(self._make_blocks(file, _iter_pieces(file, count)), first, None)

    def parse_record(self, record: bytes) -> dict[str, Any] | Exception:
        example: dict[str, Any] = {}
        for member, stem, suffix in _name_members(tar.iter_members(record)):
            if suffix in example:
                return ValueError(f"the member {member.name!r} appears twice.")
            example["__key__"], example[suffix] = stem, record[member.start : member.end]
            if self.fields is None or suffix in self.fields:
                try:
                    example[suffix] = _decode_member(suffix, example[suffix])
                except (ValueError, OSError, EOFError, RecursionError, zlib.error) as error:
                    return ValueError(f"the member {member.name!r} cannot be read ({error}).")
        # Shards often mix .jpg, .jpeg and .png, so an image can also be asked for as `image`.
        asked = self.options.expected if self.fields is None else self.fields
        if "image" in asked and "image" not in example:
            images = [suffix for suffix in example if suffix in IMAGE_EXTENSIONS]
            if len(images) == 1:
                example["image"] = example[images[0]]
                if images[0] not in asked:
                    del example[images[0]]
        return example

    def _describe_damage(self, error: DamagedError) -> str:
        return f"at or after it, {error}"


def _iter_pieces(file: File, count: int | None) -> Iterator[Piece]:
    """Reads a file from its start, and yields the samples that each part of it completes."""
    content = file.iter_content(count, file.compression)
    unfinished: list[bytes] = []
    offset = missing_bytes = 0
    # Without a count, a final None marks the end.
    for index, data in enumerate(itertools.chain(content, [None]), 1):
        is_last = data is None or index == count
        unfinished.append(data or b"")
        missing_bytes -= len(unfinished[-1])
        bounds, data = [0], b""
        if is_last:
            next(content, None)  # This raises if the compressed data is cut short.
        if missing_bytes <= 0 or is_last:
            data = b"".join(unfinished)
            bounds, missing_bytes = _find_sample_bounds(data, is_last=is_last)
            unfinished = [data[bounds[-1] :]]
            # Waiting for half as much again keeps a huge sample from taking quadratic time.
            missing_bytes = max(missing_bytes, len(unfinished[0]) // 2)
        yield data, offset, bounds
        offset += bounds[-1]
        if is_last:
            return


def _name_members(members: Any) -> Iterator[tuple[tar.Member, str, str]]:
    """Yields the members that belong to an example, each with its stem and its suffix."""
    for member in members:
        parts = _STEM_AND_SUFFIX.fullmatch(member.name)
        if not parts or _METADATA.match(member.name):
            continue
        if member.is_link:
            raise DamagedError(
                f"the member {member.name!r} is a link, which has no content. Make the file with "
                "tar's --dereference and --hard-dereference."
            )
        if member.is_file:
            yield member, parts[1], parts[2].lower()


def _find_sample_bounds(data: bytes, *, is_last: bool) -> tuple[list[int], int]:
    """Returns the bounds of the finished samples, and how many bytes the last member lacks."""
    members = list(tar.iter_members(data))
    end = members[-1].next if members else 0
    if is_last and data:
        tar.check_end(data, end)
    ends: list[int] = []
    current_stem = None
    for member, stem, _ in _name_members(members):
        if stem == current_stem:
            ends.pop()
        ends.append(member.next)
        current_stem = stem
    # The last sample may have more members in the next piece.
    return [0, *(ends if is_last else ends[:-1])], end - len(data)


def _decode_member(suffix: str, data: bytes) -> Any:
    if suffix.endswith(".gz"):
        return _decode_member(suffix[:-3], gzip.decompress(data))
    return _DECODERS.get(suffix.rpartition(".")[2], bytes)(data)
