"""Restores iterator checkpoints in a new process, and prints the batches that follow."""

import json
import sys

import tensorflow as tf

import tfpp
from tests.config_cases import BY_NAME
from tests.support import plain

BATCHES = 12


def iterator_of(name, pp, engine):
    examples = BY_NAME[name].dataset().shuffle(5, seed=1).repeat()
    return iter(tfpp.apply(examples, pp, batch_size=3, seed=5, engine=engine).prefetch(2))


def next_batches(iterator):
    return repr([plain(dict(sorted(next(iterator).items()))) for _ in range(BATCHES)])


def main(jobs):
    results = {}
    for checkpoint, arguments in json.loads(jobs).items():
        iterator = iterator_of(*arguments)
        tf.train.Checkpoint(iterator=iterator).read(checkpoint).assert_consumed()
        results[checkpoint] = next_batches(iterator)
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
