"""Ways to read files in tests, and the contents of small ones."""

import io
import tarfile

import numpy as np

import tfpp
from tests.reading.tfds_folders import encoded
from tests.support import plain
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays
from tfpp.data.schema.fields import nest_features
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.opening import open_source


def read(*arguments, **options):
    """Returns the examples that `tfpp.read` gives, as Python values."""
    return [plain(example) for example in tfpp.read(*arguments, **options)]


def examples(files, block_bytes=2**20, needs=None, **options):
    """Like `read`, but with any size of block, and much faster since it traces no graph."""
    blocks = Blocks(open_files(files, needs, **options), block_bytes)
    return [example for index in range(len(blocks)) for example in read_block(blocks, index)]


def open_files(files, needs=None, split=None, **options):
    return open_source(files, ReadOptions(**options), needs, split=split, index=False)[0]


def read_block(blocks, index):
    source = blocks.source
    table = arrays.to_table(source.fields, source.checked_arrays(blocks.read(index)))
    paths = [field.path for field in source.fields]
    return [nest_features(zip(paths, values)) for values in zip(*table.to_pydict().values())]


def tar_of(members, format=tarfile.PAX_FORMAT):
    """A member whose content is None is a folder, and one whose content is a string is a link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                info.type = tarfile.DIRTYPE if content is None else tarfile.SYMTYPE
                info.linkname = content or ""
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return file.getvalue()


def pixel(n, format="PNG"):
    return encoded(np.full((2, 2, 3), n), format)
