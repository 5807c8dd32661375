"""The public names for writing the reader of a file format."""

from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, Reader

__all__ = ["Block", "Cut", "File", "Reader"]
