"""Small sources whose rows can be traced back to their examples."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.reading.saving import save
from tfpp.data.loading import batch_iterator, order, shuffle_groups


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """So that a file of some kilobytes has many blocks, groups and chunks."""
    monkeypatch.setattr(order, "_LEAST_BLOCK_BYTES", 300)
    monkeypatch.setattr(order, "_BYTES_FOR_EACH_SEQUENTIAL_TRACK", 2**12)
    monkeypatch.setattr(shuffle_groups, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(shuffle_groups, "MOST_GROUP_BYTES", 6000)
    # A test that takes a few batches should not pay for thousands of rows ahead of them.
    monkeypatch.setattr(batch_iterator, "_MOST_HOST_ROWS_IN_A_DRAW", 256)


# Ops whose graphs depend on nothing but their text, their input and the vocabulary.
_PLAIN_OPS = {
    *"bert_tokenize pack pad mask_tokens filter_length next_token add_cls prepare".split(),
    *"keep copy explode reshape label_to_index choice_no_replacement".split(),
}


def reuse_traces(trace):
    """Wraps a class that traces a plan, so that all tests share the trace of equal arguments.

    Tracing takes most of the time of a small run. A trace holds no state of the run.
    """
    traces = {}

    def trace_once(plan, fields, *others):
        has_input_facts = plan.with_steps([]).facts
        names = {step.name for step in plan.steps if step.text}
        if has_input_facts or not names <= _PLAIN_OPS:
            return trace(plan, fields, *others)
        vocabularies = [tokenizer.description.tokens for tokenizer in plan.tokenizers]
        # The one function among the arguments says which strings are kept.
        settings = [[one(f.path[0]) for f in fields] if callable(one) else one for one in others]
        texts = [step.text for step in plan.steps]
        key = repr([texts, plan.builder.engine, vocabularies, fields, settings])
        if key not in traces:
            traces[key] = trace(plan, fields, *others)
        return traces[key]

    return trace_once


def documents(count, first=1, longest=12):
    """Each token is its document's number times 100, plus its place."""
    rng = random.Random(first)
    numbers = range(first, first + count)
    return [{"labels": [n * 100 + i for i in range(rng.randint(1, longest))]} for n in numbers]


def numbered(count, first=0):
    return [{"n": n} for n in range(first, first + count)]


def unequal_files(folder, kind, examples):
    """Five files, of which one holds most examples, and one is empty if the format can be."""
    bounds = [0, 3, 3, len(examples) // 10, len(examples) - 70, len(examples)]
    parts = [examples[start:end] for start, end in zip(bounds, bounds[1:])]
    parts = [part for part in parts if part or kind.startswith(("jsonl", "tfrecord"))]
    return [save(folder / f"{i}.{kind}", part, group=50) for i, part in enumerate(parts)]


def take(batches, steps=None):
    if isinstance(batches, tf.data.Dataset):
        batches = batches.as_numpy_iterator()
    return list(itertools.islice(batches, steps))


def joined(hosts):
    """Makes global batches of each host's list of batches."""
    assert len(set(map(len, hosts))) == 1
    return [tf.nest.map_structure(lambda *p: np.concatenate(p), *parts) for parts in zip(*hosts)]


def global_batches(config, steps=None, hosts=1, **options):
    parts = (tfpp.iterate(config, host_index=i, host_count=hosts, **options) for i in range(hosts))
    return joined([take(part, steps) for part in parts])


def assert_same(batches, expected):
    assert len(batches) == len(expected)
    for batch, other in zip(batches, expected):
        tf.nest.map_structure(np.testing.assert_array_equal, batch, other)


def column(batches, key):
    """One feature of all the rows that are not filler."""
    return np.concatenate([batch[key][batch.get("_mask", slice(None))] for batch in batches])


def tokens(batches, key="labels"):
    """The tokens of packed rows, without their padding."""
    return column(batches, key)[column(batches, "segment_ids") > 0].tolist()


def all_tokens(examples):
    return [token for example in examples for token in example["labels"]]
