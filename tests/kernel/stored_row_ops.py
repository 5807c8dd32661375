"""Exports with each op on rows that an export can hold, which every later version must run.

Each was written with the oldest supported TensorFlow, by `python -m tests.kernel.stored_row_ops`.
"""

import pathlib
import shutil
import tempfile

import tensorflow as tf

from tests import support
from tfpp.plan.build import build_plan
from tfpp.run.on_batch import run_batch

VERSION = 2
TEXTS = ["the cats sat on mats . a dog ran", "", "a cat", "mats mats mats . the dog sat"]


def archive(version):
    return support.ROOT / "tests" / "fixtures" / "row_ops" / f"version{version}.zip"


def results(texts, vocabulary, version, fuses):
    strings = {
        "masked": "encode({0!r}, 12, padding_side='left')|mask_tokens(0.4, whole_word=True,"
        " max_predictions=3)",
        "corrupted": "bert_tokenize({0!r})|pad(12)|span_corrupt(0.4, 2, sentinel_id=99)"
        "|pad(9, key='inputs')|pad(9, key='targets')",
        "packed": "bert_tokenize({0!r})|add_sep|pack(16)|shift_right(2)",
        "answers": "windows(7, 1, model={0!r}, return_offsets_mapping=True,"
        " return_sequence_ids=True)|answer_span('start', end='end')",
    }
    if version >= 2:
        strings["shifted"] = "bert_tokenize({0!r})|pack(16)|next_token"
        strings["padded"] = "bert_tokenize({0!r})|pad(7)|next_token"
    numbers = tf.range(tf.size(texts, tf.int64))
    batch = {"text": texts, "start": numbers + 4, "end": numbers + 8}
    features = {}
    for name, pp in strings.items():
        plan = build_plan(pp.format(vocabulary))
        plan = plan.with_steps([step.replace(is_fused=fuses) for step in plan.steps])
        rows = run_batch(plan, batch, numbers)
        features.update({f"{name}_{key}": rows[key] for key in rows if key not in batch})
    return features


def write(target, vocabulary):
    module = tf.Module()
    signature = [tf.TensorSpec([None], tf.string)]
    module.run = tf.function(
        lambda x: results(x, vocabulary, VERSION, True), signature, autograph=False
    )
    tf.saved_model.save(module, target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as vocabularies:
        write(files, support.write_tiny_vocab(pathlib.Path(vocabularies)))
        print(shutil.make_archive(str(archive(VERSION).with_suffix("")), "zip", files))
