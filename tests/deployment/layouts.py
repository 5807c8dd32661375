"""One pipeline for each arrangement of stages that `apply` builds, for the stored checkpoints.

To write those of a release, run this file with it and the oldest supported TensorFlow:

    python tests/deployment/layouts.py

The pipelines are those of the stored files, so they must not change.
"""

import hashlib
import itertools
import json
import os
import pathlib
import shutil
import tempfile

import tensorflow as tf

import tfpp

ARCHIVES = pathlib.Path(__file__).resolve().parent.parent / "fixtures" / "releases"
TOKENS = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat sat on mat ##s . a dog ran".split()
TEXTS = ["the cat sat", "a dog ran on the mat", "cat .", "a cat sat on a dog", "the mat"]
_ANSWERS = "return_offsets_mapping=True, return_sequence_ids=True"

# The source, the string, and the arguments of `apply`.
LAYOUTS = {
    "plain": ("texts", "BERT|pad(4)", {"batch_size": 2, "drop_remainder": True}),
    "random": ("texts", "BERT|add_cls|pad(8)|mask_tokens(0.5)|keep('labels')", {"batch_size": 2}),
    "files": ("files", "BERT|pad(8)|mask_tokens(0.5)", {"batch_size": 2}),
    "examples": ("texts", "BERT|mask_tokens(0.5)", {}),
    "finite": ("finite", "BERT|pad(8)|mask_tokens(0.5)", {}),
    "seeded": ("seeded", "BERT|filter_length(3)|pad(8)|mask_tokens(0.5)", {"batch_size": 2}),
    "lists": ("words", "choice(key='words')|drop('tags')", {"batch_size": 2}),
    "own_op": ("texts", "BERT|reverse|pad(8)|mask_tokens(0.5)|keep('labels')", {"batch_size": 2}),
    "images": ("images", "BERT|pad(4)|flip_lr|keep('image', 'labels')", {"batch_size": 2}),
    "filter": ("texts", "BERT|filter_length(3)|mask_tokens(0.5)|keep('labels')", {"batch_size": 3}),
    "filter_fixed": ("texts", "BERT|pad(4)|filter_length(1)|mask_tokens(0.5)", {"batch_size": 3}),
    "windows": ("texts", "BERT|windows(3, 1)|pad(3)|keep('labels')", {"batch_size": 2}),
    "answers": (
        "answers",
        f"windows(5, 1, model=VOCAB, {_ANSWERS})|answer_span|keep('input_ids', 'start_positions')",
        {"batch_size": 2},
    ),
    "tags": (
        "words",
        "windows(5, model=VOCAB, first='words', is_split_into_words=True, return_word_ids=True)"
        "|word_labels(first_only=True)|keep('labels', 'word_ids')",
        {"batch_size": 2},
    ),
    "split": (
        "texts",
        "BERT|add_sep|pack(4096, split=True)|shift_right(2, outkey='inputs')|keep('inputs')",
        {"batch_size": 1},
    ),
    "pairs": (
        "texts",
        "BERT|span_corrupt(0.4, 1, sentinel_id=4)|pack({'inputs': 9, 'targets': 7}, buffer_rows=2)",
        {"batch_size": 2},
    ),
    "dropped_seed": (
        "seeded",
        "BERT|keep('labels')|filter_length(3)|mask_tokens(0.5)",
        {"batch_size": 2},
    ),
    "skipping": ("texts", "BERT|pad(8)|mask_tokens(0.5)", {"batch_size": 2}),
    "along": (
        "texts",
        "BERT|masked_concat(['labels'], 'labels', loss=[1])|pack(8, buffer_rows=2)|keep('labels')",
        {"batch_size": 2},
    ),
}


def _source(kind):
    slices = tf.data.Dataset.from_tensor_slices
    texts = slices({"text": TEXTS})
    if kind == "files":
        # The checkpoint holds this path.
        pathlib.Path("lines.txt").write_text("\n".join(TEXTS))
        lines = tf.data.TextLineDataset(["lines.txt"] * 2)
        return lines.map(lambda text: {"text": text}).repeat()
    if kind == "seeded":
        return texts.repeat().enumerate().map(lambda index, data: {**data, "_seed": index})
    if kind == "words":
        words = tf.strings.split(TEXTS)
        return slices({"words": words, "tags": tf.strings.length(words)}).map(lambda x: x).repeat()
    if kind == "images":
        return slices({"text": TEXTS, "image": tf.reshape(tf.range(10), [5, 1, 2, 1])}).repeat()
    if kind == "answers":
        last = [text.split()[-1] for text in TEXTS]
        starts = [text.rindex(word) for text, word in zip(TEXTS, last)]
        return slices({"text": TEXTS, "answer_text": last, "answer_start": starts}).repeat()
    return texts.repeat(2000 if kind == "finite" else None)


def iterator_of(name, **more):
    """Writes its files to the working directory."""
    kind, pp, arguments = LAYOUTS[name]
    pathlib.Path("vocab.txt").write_text("\n".join(TOKENS) + "\n")
    pp = pp.replace("BERT", "bert_tokenize(VOCAB)").replace("VOCAB", "'vocab.txt'")
    reverse = tfpp.InKeyOutKey("labels", "labels")(lambda: lambda ids: ids[::-1])
    with tfpp.temporary_ops(reverse=reverse):
        dataset = tfpp.apply(_source(kind), pp, seed=3, **arguments, **more)
    dataset = dataset.ignore_errors() if name == "skipping" else dataset
    return iter(dataset if "batch_size" in arguments else dataset.ragged_batch(100).prefetch(1))


def digest_of_next(iterator):
    """Takes more batches than a checkpoint's buffers hold, so that some are computed anew."""
    digest = hashlib.sha256()
    for batch in itertools.islice(iterator, 50):
        for part in tf.nest.flatten(batch, expand_composites=True):
            digest.update(repr(part.numpy().tolist()).encode())
    return digest.hexdigest()


def write(target):
    digests = {}
    for name in LAYOUTS:
        iterator = iterator_of(name)
        for _ in range(3):
            next(iterator)
        tf.train.Checkpoint(iterator=iterator).write(str(target / name))
        digests[name] = digest_of_next(iterator)
    (target / "digests.json").write_text(json.dumps(digests, indent=2))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write(pathlib.Path(files))
        print(shutil.make_archive(str(ARCHIVES / f"{tfpp.__version__}-layouts"), "zip", files))
