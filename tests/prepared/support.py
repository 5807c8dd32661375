import importlib.util
import json
import os
import pathlib
import random

import pytest

import tfpp
from tests.support import TINY_TOKENS, plain

TOKENIZE = "bert_tokenize('vocab.txt')"
RANDOM = f"{TOKENIZE}|pack(32)|mask_tokens(0.3)"
FORMATS = ["tfrecord", "parquet", "array_record"]
# The first is for what the formats share, and the second for what each writer does itself.
ONE_FORMAT = [FORMATS[0], *(pytest.param(f, marks=pytest.mark.exhaustive) for f in FORMATS[1:])]
EACH_FORMAT = [FORMATS[0], *(pytest.param(f, marks=pytest.mark.slow) for f in FORMATS[1:])]

_WORDS = [token for token in TINY_TOKENS if token.isalpha()]


def documents(count):
    choose = random.Random(0)
    texts = (" ".join(choose.choices(_WORDS, k=choose.randint(1, 20))) for _ in range(count))
    return [{"id": index, "text": text} for index, text in enumerate(texts)]


def ids_of(example):
    return [TINY_TOKENS.index(word) for word in example["text"].split()]


def write_lines(path, examples):
    pathlib.Path(path).write_text("".join(json.dumps(example) + "\n" for example in examples))


def contents(folder):
    files = (path for path in pathlib.Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def manifest(folder="out"):
    return json.loads(pathlib.Path(folder, "_manifest.json").read_text())


def shards(folder="out"):
    return sorted(pathlib.Path(folder).glob("data-*"))


def examples_in(folder="out", **options):
    return [plain(example) for example in tfpp.read(folder, **options)]


def rows_of(data, pp="", **options):
    """The rows that `load_eval` gives, by feature."""
    rows = {}
    config = dict(data=data, pp=pp, batch_size=1000, **options)
    for batch in tfpp.load_eval(config).as_numpy_iterator():
        is_real = batch.pop("_mask")
        for key, values in batch.items():
            rows.setdefault(key, []).extend(values[is_real].tolist())
    return rows


def needs(package):
    """These clash with the other test packages. CI has an environment in which they must be."""
    if importlib.util.find_spec(package) is None:
        (pytest.fail if os.environ.get("TFPP_REQUIRE_PEERS") else pytest.skip)(f"needs {package}")
