"""Tells from a file's first bytes that it is not in the format that its name or an option says."""

from __future__ import annotations

import json
import re

from tfpp.data.files.file import File
from tfpp.data.formats.options import ReadOptions
from tfpp.data.formats.readers.tfrecord import starts_with_a_record
from tfpp_registry import ConfigError

_TEXT_FORMATS = ("txt", "jsonl", "json", "csv", "tsv")
# Other formats, such as a user's own, are not checked: their files may look like any of these.
_CHECKED_FORMATS = (*_TEXT_FORMATS, "parquet", "tfrecord", "array_record", "webdataset")

# Patterns for the start of the content, and the format that each shows.
_SIGNATURES = {
    rb"PAR1\x15": "parquet",
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "array_record",
    rb"(?s).{257}ustar(\0|  \0)": "webdataset",
}
# Patterns for files that no reader takes, with what they are and what to do about it.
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
# As in `"data": [{`.
_KEY_OF_OBJECT_LIST = re.compile(r'("(?:[^"\\\']|\\.)*")\s*:\s*\[\s*\{')


def check_format(file: File, name: str, options: ReadOptions) -> None:
    """Fails, with advice, if a file is plainly not in the format `name`."""
    # A table without a header may start with any text.
    is_any_text = options.columns and name in ("csv", "tsv")
    if advice := find_mismatch(file, "txt" if is_any_text else name, options.encoding):
        raise ConfigError(f"{file.label} cannot be read as {name}: {advice}")


def find_mismatch(file: File, name: str | None, encoding: str) -> str | None:
    """Returns what a file is and how to read it, unless it may well be in the format `name`."""
    if (name is not None and name not in _CHECKED_FORMATS) or not file.size:
        return None
    content = file.first_content()
    # The length with which a TFRecord file starts can spell any signature.
    is_tfrecord = starts_with_a_record(file.head) or starts_with_a_record(content)
    matching = (format_ for pattern, format_ in _SIGNATURES.items() if re.match(pattern, content))
    found = "tfrecord" if is_tfrecord else next(matching, None)
    if found:
        if file.compression and found in ("parquet", "array_record"):
            return f"it is a {found} file compressed with {file.compression}. Decompress it."
        return None if found == name else _advise_format(found)
    for pattern, advice in _UNREADABLE.items():
        if re.match(pattern, content):
            return f"it is {advice}"
    text = content.decode(encoding, "replace").lstrip("\ufeff \t\r\n")
    # The content may end in the middle of a character.
    is_text = text and not re.search("[\0-\x08\ufffd]", text[:-3])
    return _find_text_mismatch(text, name) if is_text and name != "txt" else None


def _find_text_mismatch(text: str, name: str | None) -> str | None:
    first, _, rest = text.partition("\n")
    is_json_on_each_line = bool(rest.strip()) and _is_json(first)
    if re.match(r"\[\s*\{", text) and not is_json_on_each_line:
        found = "json"
    elif re.match(r'\{\s*"', text):
        found = "jsonl"
        if name in ("jsonl", None) and first.strip() == "{":
            advice = (
                "its JSON objects span several lines. `jq -c .` puts each on one line, as JSON "
                "Lines has them."
            )
            if key := _KEY_OF_OBJECT_LIST.search(text):
                advice += f" If the examples are the list {key[1]}, use `jq -c '.[{key[1]}][]'`."
            return advice
    elif name in _TEXT_FORMATS:
        return None
    else:
        return (
            "it is text. Pass --format txt if each line is an example, or --format csv if it is a "
            "table."
        )
    return None if found == name else _advise_format(found)


def _advise_format(name: str) -> str:
    return f"its content is in the format {name}. Pass --format {name}."


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
