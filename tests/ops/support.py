"""Quick ways to run ops. Building a tf.data pipeline takes far longer than most ops do."""

import functools

import tensorflow as tf
import transformers

import tfpp
from tests.support import plain


def batch_of(**columns):
    """Stacks each column of values into a tensor, which is ragged if its values are lists."""

    def stack(column):
        if tf.is_tensor(column):
            return column
        has_lists = any(isinstance(item, list) for item in column)
        return tf.ragged.constant(column, ragged_rank=1) if has_lists else tf.constant(column)

    return {key: stack(column) for key, column in columns.items()}


def seeded(count, **columns):
    """Repeats the columns to `count` examples, and gives each example its own seed."""
    repeated = {key: (values * count)[:count] for key, values in columns.items()}
    return {**repeated, "_seed": tf.range(count, dtype=tf.int64)}


def run_batch(pp, **columns):
    """Runs a config string eagerly on one batch, and returns its columns as plain values."""
    return plain(tfpp.get_preprocess_fn(pp, batched=True)(batch_of(**columns)))


def run_both_ways(pp, **columns):
    """Like `run_batch`, but also checks that each example gives the same when it is run alone."""
    batch, preprocess = batch_of(**columns), tfpp.get_preprocess_fn(pp)
    result = run_batch(pp, **batch)
    assert stack_rows([plain(preprocess(example)) for example in split_batch(batch)]) == result
    return result


def split_batch(batch):
    """Returns the examples of a batch of tensors, which may be nested."""
    count = tf.nest.flatten(batch)[0].shape[0]
    return [tf.nest.map_structure(lambda x, i=i: x[i], batch) for i in range(count)]


def stack_rows(rows):
    """Turns a list of dicts, which may be nested, into a dict of lists."""
    if not isinstance(rows[0], dict):
        return rows
    return {key: stack_rows([row[key] for row in rows]) for key in rows[0]}


@functools.cache
def transformers_tokenizer(folder, **options):
    return transformers.AutoTokenizer.from_pretrained(folder, **options)
