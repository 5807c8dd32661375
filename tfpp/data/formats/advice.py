"""Tells from a file's first bytes that it is not in the format that its name or an option says."""

from __future__ import annotations

import json
import re

from tfpp.data.files.file import File
from tfpp.data.formats.tfrecord import starts_with_a_record

_TEXT_FORMATS = ("txt", "jsonl", "json", "csv", "tsv")
# A reader of any other format may take files that look like these.
_CHECKED_FORMATS = (*_TEXT_FORMATS, "parquet", "tfrecord", "array_record", "webdataset")

# A pattern for the start of the content, and its format.
_SIGNATURES = {
    rb"PAR1\x15": "parquet",
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "array_record",
    rb"(?s).{257}ustar(\0|  \0)": "webdataset",
}
# The same for files that no reader takes, with what they are and what to do.
_UNREADABLE = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with `git lfs pull`.",
    rb"PK\x03\x04": "a zip file. Unpack it, or if it is a spreadsheet, save it as CSV.",
    rb"\xd0\xcf\x11\xe0": "an Office file. If it is a spreadsheet, save it as CSV.",
    rb"ARROW1\0|(?s:\xff{4}..\0\0)": "an Arrow file. Save it as Parquet, with pyarrow or datasets.",
    rb"\x04\x22\x4d\x18": "compressed with LZ4, which tfpp does not read. Decompress it.",
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|(?s:RIFF....WEBP)": (
        "an image. Name the folder that holds the class folders, or list the images' paths in a "
        "table and use read_file."
    ),
}


def mismatch(file: File, name: str | None, encoding: str) -> str | None:
    """Returns what a file is and how to read it, unless it may well be in the format `name`."""
    if (name is not None and name not in _CHECKED_FORMATS) or not file.size:
        return None
    content = file.first_content()
    # The length with which a TFRecord file starts can spell any signature.
    is_tfrecord = starts_with_a_record(file.head) or starts_with_a_record(content)
    signed = (format_ for pattern, format_ in _SIGNATURES.items() if re.match(pattern, content))
    if found := "tfrecord" if is_tfrecord else next(signed, None):
        if file.compression and found in ("parquet", "array_record"):
            return f"it is a {found} file compressed with {file.compression}. Decompress it."
        return None if found == name else _other_format(found)
    for pattern, advice in _UNREADABLE.items():
        if re.match(pattern, content):
            return f"it is {advice}"
    text = content.decode(encoding, "replace").lstrip("\ufeff \t\r\n")
    is_text = text and not re.search("[\0-\x08\ufffd]", text[:-3])
    return _for_text(text, name) if is_text and name != "txt" else None


def _for_text(text: str, name: str | None) -> str | None:
    first, _, rest = text.partition("\n")
    has_lines = bool(rest.strip()) and _is_json(first)
    if re.match(r"\[\s*\{", text) and not has_lines:
        found = "json"
    elif re.match(r'\{\s*"', text):
        found = "jsonl"
        if name in ("jsonl", None) and first.strip() == "{":
            key = re.search(r'("(?:[^"\\\']|\\.)*")\s*:\s*\[\s*\{', text)
            inside = (
                f" If the examples are the list {key[1]}, use `jq -c '.[{key[1]}][]'`."
                if key
                else ""
            )
            return (
                "its JSON objects span several lines. `jq -c .` puts each on one line, as JSON "
                f"Lines has them.{inside}"
            )
    elif name in _TEXT_FORMATS:
        return None
    else:
        return (
            "it is text. Pass --format txt if each line is an example, or --format csv if it is a "
            "table."
        )
    return None if found == name else _other_format(found)


def _other_format(name: str) -> str:
    return f"its content is in the format {name}. Pass --format {name}."


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
