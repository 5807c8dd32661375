"""What a release has written, and every later version must load: exports and a checkpoint.

To add those of this version, run with the oldest supported TensorFlow:

    python -m tests.deployment.released

The pipelines here are those of the stored files, so they must not change.
"""

import itertools
import json
import pathlib
import shutil
import tempfile

import tensorflow as tf

import tfpp
from tests import support

ARCHIVES = support.ROOT / "tests" / "fixtures" / "releases"
TEXTS = ["the cat sat", "a dog ran", "mats ."]
_BPE_TOKENS = [*"thecasĠ", "th", "the", "at", "Ġc", "Ġcat"]
_BPE_MERGES = "t h\nth e\na t\nĠ c\nĠc at\n"
_UNIGRAM = {
    "added_tokens": [],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    "model": {
        "type": "Unigram",
        "unk_id": 0,
        "vocab": [["<unk>", 0.0], ["▁the", -1.0], ["▁c", -2.0], ["at", -2.0], ["▁cat", -5.0]],
    },
}


def export_pp(folder):
    files = {
        "vocab.json": json.dumps({token: id_ for id_, token in enumerate(_BPE_TOKENS)}),
        "merges.txt": _BPE_MERGES,
        "tokenizer.json": json.dumps(_UNIGRAM),
    }
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    vocabulary, merges, unigram = (str(folder / name) for name in files)
    return (
        f"bert_tokenize({support.write_tiny_vocab(folder)!r}, outkey='wordpiece')|add_cls|pad(6)"
        f"|bpe_tokenize({vocabulary!r}, {merges!r}, style='gpt2', outkey='bpe')|pad(6, -1)"
        f"|sp_tokenize({unigram!r}, outkey='unigram')|pad(6, -1)"
        "|drop('text')"
    )


def training_iterator(folder, engine):
    pp = (
        f"bert_tokenize({support.write_tiny_vocab(folder)!r})|add_sep"
        "|pack(8, keys=['labels'], buffer_rows=3)|mask_tokens(0.4)"
    )
    examples = support.texts_dataset(TEXTS).repeat()
    return iter(tfpp.apply(examples, pp, batch_size=2, seed=3, engine=engine))


def next_batches(iterator):
    """More batches than the checkpoint's buffers hold, so that most are computed anew."""
    return [support.plain(batch) for batch in itertools.islice(iterator, 100)]


def write(target, vocabularies):
    signature = {"text": tf.TensorSpec([None], tf.string)}
    for engine in ("native", "portable"):
        tfpp.export(export_pp(vocabularies), target / engine, signature, engine=engine)
    iterator = training_iterator(vocabularies, "native")
    next(iterator)
    tf.train.Checkpoint(iterator=iterator).write(str(target / "checkpoint"))
    masked = [batch["labels"] for batch in next_batches(iterator)]
    (target / "masked.json").write_text(json.dumps(masked))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as vocabularies:
        write(pathlib.Path(files), pathlib.Path(vocabularies))
        print(shutil.make_archive(str(ARCHIVES / tfpp.__version__), "zip", files))
