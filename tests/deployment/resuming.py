"""Restores iterator checkpoints in a new process, and prints a digest of the next batches."""

import hashlib
import json
import sys
from unittest import mock

import tensorflow as tf

import tfpp
from tests.config_cases import BY_NAME

BATCHES = 30


def iterator_of(name, pp, engine):
    examples = BY_NAME[name].dataset().shuffle(5, seed=1).repeat()
    # One chunk of the real size would hold all the batches that are compared.
    with mock.patch("tfpp.ops.rows.pack._SPLIT_CHUNK_TOKENS", 100):
        batches = tfpp.apply(examples, pp, batch_size=3, seed=5, engine=engine)
    return iter(batches.prefetch(2))


def digest_of_next(iterator):
    digest = hashlib.sha256()
    for _ in range(BATCHES):
        for part in tf.nest.flatten(next(iterator), expand_composites=True):
            digest.update(tf.io.serialize_tensor(part).numpy())
    return digest.hexdigest()


def main(jobs):
    results = {}
    for checkpoint, arguments in json.loads(jobs).items():
        iterator = iterator_of(*arguments)
        tf.train.Checkpoint(iterator=iterator).read(checkpoint).assert_consumed()
        results[checkpoint] = digest_of_next(iterator)
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
