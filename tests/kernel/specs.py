"""Small tokenizer.json files around one component, and their comparison with `tokenizers`."""

import functools
import itertools
import json
import pathlib
import tempfile

import tensorflow as tf
import tokenizers

import tfpp
from tfpp.tokenizers.engines.choose import engine_for

_FOLDER = tempfile.TemporaryDirectory()
_NUMBERS = itertools.count()

BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}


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


def tokenize(path, texts, *, limit=None, with_offsets=False, engine="native"):
    """Returns the ids of each text, or with offsets a list of (id, offsets, word id)."""
    tokens = engine_for(tfpp.get_tokenizer(path).description, engine).tokenize(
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
