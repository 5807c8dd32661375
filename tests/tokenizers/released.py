"""Pickled and saved tokenizers that a release has written, and every later version must load.

To add those of a new release: python -m tests.tokenizers.released VERSION
"""

import base64
import json
import os
import pathlib
import pickle
import shutil
import sys
import tempfile

import sentencepiece

import tfpp

ARCHIVES = pathlib.Path(__file__).parent.parent / "fixtures" / "tokenizers"
TEXTS = ["the cat sat", "The Cats [MASK] <loc0>", " at</s>he<|endoftext|>", ""]
ROLES = ("pad", "unk", "cls", "sep", "bos", "eos", "mask")

_WORDS = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\ncat\nsat\n##s\n"
_PIECES = [*"thecasĠ", "th", "the", "at", "Ġc", "Ġcat", "<|endoftext|>"]
_RANKS = [*(bytes([byte]) for byte in range(256)), b"th", b"the", b"at", b" c", b" cat"]
_UNIGRAM = {
    "added_tokens": [],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["▁the", -1], ["at", -2]]},
}
_FILES = {
    "vocab.txt": _WORDS,
    "bert/vocab.txt": _WORDS,
    "bert/config.json": '{"model_type": "bert"}',
    "bert/tokenizer_config.json": '{"do_lower_case": false, "chat_template": "{{ messages }}"}',
    "bert/added_tokens.json": '{"Cats": 9}',
    "chat/vocab.txt": _WORDS,
    "chat/config.json": '{"model_type": "bert", "decoder_start_token_id": 2}',
    "chat/chat_template.jinja": "{{ messages }}",
    "chat/additional_chat_templates/tools.jinja": "{{ tools }}",
    "vocab.json": json.dumps({piece: id_ for id_, piece in enumerate(_PIECES)}),
    "merges.txt": "t h\nth e\na t\nĠ c\nĠc at\n",
    "ranks.tiktoken": "".join(
        f"{base64.b64encode(piece).decode()} {rank}\n" for rank, piece in enumerate(_RANKS)
    ),
    "tokenizer.json": json.dumps(_UNIGRAM),
}
MODELS = {
    "wordpiece": ("vocab.txt", {"never_split": ["[MASK]"], "normalize": "tf_text"}),
    "folder": ("bert", {"parse_special": True}),
    "own-tokens": ("chat", {"special_tokens": ["<loc0>"], "eos_token": "<loc0>", "pad_token": 5}),
    "own-pattern": ("ranks.tiktoken", {"pattern": r" ?\w+|.", "special_tokens": {"</s>": 300}}),
    "merges": ("vocab.json", {"merges": "merges.txt", "add_prefix_space": True}),
    "ranks": ("ranks.tiktoken", {"style": "cl100k", "parse_special": True}),
    "sentencepiece": ("tiny.model", {"extra_pieces": ["<loc0>"], "extra_ids": 2}),
    "unigram": ("tokenizer.json", {"engine": "portable"}),
}


def behaviour(tokenizer):
    ids = tokenizer.to_int(TEXTS)
    return {
        "ids": ids,
        "texts": tokenizer.to_str(ids, skip_special=False),
        "roles": {role: getattr(tokenizer, f"{role}_token") for role in ROLES},
        "vocab_size": tokenizer.vocab_size,
        "templates": tokenizer.chat_templates,
        "decoder_start": tokenizer.description.decoder_start_id,
        "digest": tokenizer.digest,
    }


def write(target):
    """Works in the current folder, so that the pickles hold relative paths."""
    for name, content in _FILES.items():
        pathlib.Path(name).parent.mkdir(exist_ok=True)
        pathlib.Path(name).write_text(content, encoding="utf-8")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat at the mat"] * 9),
        model_prefix="tiny",
        vocab_size=13,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    for name, (model, options) in MODELS.items():
        tokenizer = tfpp.get_tokenizer(model, **options)
        tokenizer.save(target / name)
        (target / f"{name}.pickle").write_bytes(pickle.dumps(tokenizer, protocol=4))
        (target / f"{name}.json").write_text(json.dumps(behaviour(tokenizer)))


if __name__ == "__main__":
    archive = str(ARCHIVES.resolve() / sys.argv[1])
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as vocabularies:
        os.chdir(vocabularies)
        write(pathlib.Path(files))
        print(shutil.make_archive(archive, "zip", files))
