"""One of two MultiWorkerMirroredStrategy workers: prints the number of each line that it gets."""

import json
import sys

import tensorflow as tf

import tfpp


def example(line):
    number, text = tf.unstack(tf.strings.split(line, " ", maxsplit=1), 2)
    return {"number": tf.strings.to_number(number, tf.int32), "text": tf.io.decode_base64(text)}


def main(pp, *files):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    examples = tf.data.TextLineDataset(list(files)).map(example)
    batches = strategy.experimental_distribute_dataset(tfpp.apply(examples, pp, batch_size=64))
    parts = [part for batch in batches for part in strategy.experimental_local_results(batch)]
    print(json.dumps([number for part in parts for number in part["number"].numpy().tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
