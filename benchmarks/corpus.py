"""Makes a corpus for the long runs out of text files, which may be gzipped.

python -m benchmarks.corpus OUTPUT.jsonl 'PATTERN'...

Each file is one text, and a long file is cut at line ends. Texts that are not UTF-8, and
repeated ones, are left out.
"""

from __future__ import annotations

import contextlib
import glob
import gzip
import json
import pathlib
import sys
from collections.abc import Iterator

_TEXT_BYTES = 1 << 16


def _texts_in(path: pathlib.Path) -> Iterator[str]:
    data = path.read_bytes()
    content = gzip.decompress(data) if path.suffix in (".gz", ".dz") else data
    start = 0
    while start < len(content):
        end = content.find(b"\n", start + _TEXT_BYTES) + 1 or len(content)
        with contextlib.suppress(UnicodeDecodeError):
            yield content[start:end].decode()
        start = end


def main(output: str, *patterns: str) -> None:
    names = [name for each in patterns for name in sorted(glob.glob(each, recursive=True))]
    paths = [path for path in map(pathlib.Path, names) if path.is_file()]
    texts = dict.fromkeys(text for path in paths for text in _texts_in(path))
    with open(output, "w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    print(f"{len(texts):,} texts, {sum(len(text.encode()) for text in texts) / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
