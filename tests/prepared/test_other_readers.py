"""Each format, read as the manual shows by a process that cannot import tfpp."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.prepared.support import TOKENIZE, ids_of, needs
from tests.support import ROOT

READERS = {"tfrecord": "tensorflow", "parquet": "datasets", "array_record": "grain"}


@pytest.mark.slow
@pytest.mark.parametrize(("format_", "package"), READERS.items())
def test_the_manuals_reader_gets_the_ids(prepare, corpus, tmp_path, format_, package):
    needs(package)
    prepare(TOKENIZE, "--output_format", format_, output="ids")
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/prepared.md").read_text("utf-8"))
    (code,) = (block for block in blocks if f"ids/*.{format_}" in block)
    script = (
        f"import json, sys\nsys.modules['tfpp'] = None\n{code}"
        "print(json.dumps([list(map(int, row['labels'])) for row in rows]))"
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **offline})
    assert json.loads(printed) == list(map(ids_of, corpus))


def test_parquet_keeps_text_as_text_and_other_strings_as_bytes(prepare):
    parquet = pytest.importorskip("pyarrow.parquet")
    prepare(f"{TOKENIZE}|copy('text', 'made')|pad(4)", "--output_format", "parquet")
    table = parquet.read_table("out")
    assert table.num_rows == 800
    assert {field.name: re.sub("<.*>", "", str(field.type)) for field in table.schema} == {
        "id": "int64",
        "labels": "fixed_size_list[4]",
        "made": "binary",
        "text": "string",
    }
