"""Saves and runs a tokenizer with tokenizers 1.0, which cannot share a process with 0.23.

TFPP_TOKENIZERS_1 names a folder made by `pip install --no-deps --target FOLDER tokenizers==1.0.0`.
"""

import json
import os
import subprocess
import sys

import pytest

_PROGRAM = """
import json, sys, tokenizers
source, target, texts = json.load(sys.stdin)
tokenizers.Tokenizer.from_file(source).save(target)
saved = tokenizers.Tokenizer.from_file(target)
saved.padding = saved.truncation = None
encode = saved.compile().encode_batch
rows = [[list(row.ids) for row in encode(texts, add_special_tokens=adds)] for adds in (False, True)]
json.dump(rows, sys.stdout)
"""


def save_and_encode(source, target, texts):
    """Saves one file as another, and returns the ids from that one: plain, and framed."""
    folder = os.environ.get("TFPP_TOKENIZERS_1") or pytest.skip("needs TFPP_TOKENIZERS_1")
    finished = subprocess.run(
        [sys.executable, "-c", _PROGRAM],
        input=json.dumps([str(source), str(target), texts]).encode(),
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": folder},
        check=True,
    )
    return json.loads(finished.stdout)
