"""Small tokenizer.json files around one component, and their comparison with `tokenizers`."""

import dataclasses
import functools
import hashlib
import itertools
import json
import pathlib
import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf
import tokenizers

import tfpp
from tests.zoo import made
from tfpp.tokenizers.description import common_steps
from tfpp.tokenizers.engines import native, stored_format
from tfpp.tokenizers.engines.choose import get_engine

_FOLDER = tempfile.TemporaryDirectory()
_NUMBERS = itertools.count()

BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
TRAINERS = {
    "BPE": tokenizers.trainers.BpeTrainer,
    "WordPiece": tokenizers.trainers.WordPieceTrainer,
    "WordLevel": tokenizers.trainers.WordLevelTrainer,
    "Unigram": tokenizers.trainers.UnigramTrainer,
}
LINES = made.training_lines()[-300:]


def write(text):
    path = pathlib.Path(_FOLDER.name, f"{next(_NUMBERS)}.json")
    path.write_text(text, "utf-8")
    return str(path)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def replace(pattern, content, kind="Regex"):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


@functools.cache
def _byte_model():
    """A token for each byte, and another for it at a word's end: the ids show every cut."""
    alphabet = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "▁"]
    tokens = [*alphabet, *(f"{char}</w>" for char in alphabet)]
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    options = {"end_of_word_suffix": "</w>", "unk_token": "Ā"}
    return {"type": "BPE", "vocab": vocab, "merges": [], **options}


def around(*splitters, normalizers=(), **fields):
    """Writes a tokenizer with these components, and ByteLevel last unless it is among them."""
    has_bytes = any(spec["type"] == "ByteLevel" for spec in splitters)
    content = {
        "normalizer": {"type": "Sequence", "normalizers": list(normalizers)},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [*splitters, BYTES][: -has_bytes or None],
        },
        "model": _byte_model(),
        **fields,
    }
    return write(json.dumps(content))


def trained(kind, splitter, model_options=(), **options):
    """`kind` is one of TRAINERS."""
    tokenizer = tokenizers.Tokenizer(getattr(tokenizers.models, kind)(**dict(model_options)))
    if splitter:
        tokenizer.pre_tokenizer = getattr(tokenizers.pre_tokenizers, splitter)()
    tokenizer.train_from_iterator(LINES, TRAINERS[kind](show_progress=False, **options))
    return tokenizer


def with_every_kind_of_step():
    """Files with what the zoo's small models lack."""
    words = r" ?\p{L}+(?:'s)?|\p{N}{1,3}|\s*\n|\s+(?!\S)"
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    unknown = {"unk_token": "<unk>"}
    models = [
        trained("BPE", "Whitespace", unknown, special_tokens=["<unk>"], vocab_size=400, **affixes),
        trained("WordLevel", "Whitespace", unknown, special_tokens=["<unk>"]),
        trained("Unigram", "ByteLevel", initial_alphabet=alphabet),
        trained("WordPiece", "Whitespace"),
    ]
    return [
        around(split(r"\p{N}{1,3}|[^\x00-\x{2000}]+"), split(words)),
        around(split(words, "MergedWithNext", invert=True), split(r"\b|\s+$", "Contiguous")),
        around(
            split(r"\s{300}|.{1,9}x", "Removed"), BYTES, split("[a-z]+|Ã.", "MergedWithPrevious")
        ),
        around(normalizers=[replace(r"^|(?<!\d)\.+", "é"), replace(r"\s+$", "")]),
        *(write(model.to_str()) for model in models),
    ]


def with_scanner(name):
    """A constant as 0.1.0 wrote it, which names a known pattern and has no tables for it."""
    description = tfpp.get_tokenizer(around()).description
    description = dataclasses.replace(description, splitters=(common_steps.split_pattern(name),))
    with mock.patch.object(stored_format, "compile_known_pattern", lambda step: None):
        return stored_format.serialize(description)


def run_constant(stored, texts):
    ids, splits, _, _ = native.ops().tfpp_tokenize(
        texts, np.frombuffer(stored, np.uint8), digest=hashlib.sha256(stored).hexdigest()
    )
    return tf.RaggedTensor.from_row_splits(ids, splits).to_list()


def tokenize(path, texts, *, limit=None, with_offsets=False, engine="native"):
    """Returns the ids of each text, or with offsets a list of (id, offsets, word id)."""
    tokens = get_engine(tfpp.get_tokenizer(path).description, engine).tokenize(
        tf.constant(texts), parse_special=True, limit=limit, with_offsets=with_offsets
    )
    values = tokens.ids.numpy().tolist()
    if with_offsets:
        offsets = map(tuple, tokens.offsets.numpy().tolist())
        values = list(zip(values, offsets, tokens.word_ids.numpy().tolist()))
    splits = tokens.row_splits.numpy().tolist()
    return [values[start:end] for start, end in zip(splits, splits[1:])]


def assert_exact(path, texts, label=None, limits=(1, 4)):
    """Compares ids, offsets, word ids, and ids where the kernel may stop early."""
    oracle = tokenizers.Tokenizer.from_file(path)
    encodings = oracle.encode_batch(texts, add_special_tokens=False)
    expected = [list(zip(row.ids, row.offsets, row.word_ids)) for row in encodings]
    _assert_same(texts, tokenize(path, texts, with_offsets=True), expected, label)
    for limit in (None, *limits):
        expected = [row.ids[:limit] for row in encodings]
        _assert_same(texts, tokenize(path, texts, limit=limit), expected, (label, limit))


def _assert_same(texts, rows, expected, label):
    wrong = [case for case in zip(texts, rows, expected) if case[1] != case[2]]
    if wrong:
        text, row, wanted = min(wrong, key=lambda case: len(case[0]))
        raise AssertionError(f"{label!r} on {text!r}:\n{row}\nshould be\n{wanted}")
