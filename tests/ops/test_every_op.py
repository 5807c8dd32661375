"""Every registered op gives the same result for an example however it is run.

The ways are alone and in a batch, eagerly and under `map` or `apply`. The other files in this
folder tie one of them to an oracle or to written-out values.
"""

import functools
import importlib
import pkgutil
import re

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.ops import cases
from tests.ops.support import split_batch, stack_rows
from tests.support import plain
from tfpp_registry.language import parse
from tfpp_registry.registry import OP_PREFIX, names_under

BUILT_IN_OPS = names_under(OP_PREFIX)
CASES = [
    case
    for module in pkgutil.iter_modules(cases.__path__)
    for case in importlib.import_module(f"tests.ops.cases.{module.name}").CASES
]


def config_of(case):
    models = r"\{(bert|gpt2|roberta|t5|smollm|mask_encoder)\}"
    return re.sub(models, lambda match: repr(getattr(support, match[1])()), case.pp)


@functools.cache
def batch_of(case):
    features = case.features()
    count = tf.nest.flatten(features)[0].shape[0]
    return {**features, "_seed": tf.range(count, dtype=tf.int64)}


def dataset_of(case):
    # `map` turns the rows of a ragged tensor into dense vectors, as a real dataset has them.
    return tf.data.Dataset.from_tensor_slices(batch_of(case)).map(lambda example: example)


@functools.cache
def results_of_single_examples(case):
    preprocess = tfpp.get_preprocess_fn(config_of(case))
    return [plain(preprocess(example)) for example in split_batch(batch_of(case))]


def uses(case, *ops):
    return any(name in ops for name in op_names(case))


@functools.cache
def op_names(case):
    return [call.name for call in parse(re.sub(r"\{\w+\}", "0", case.pp))]


def changes_count(case):
    return uses(case, "explode", "filter_length", "filter_loss", "pack", "windows")


def as_params(chosen, marks_of=lambda case: ()):
    return [pytest.param(case, id=case.pp[:70], marks=marks_of(case)) for case in chosen]


def adds_coverage(case):
    """Whether a case has an op that no earlier case has, or ops that only `apply` can run."""
    earlier = {name for other in CASES[: CASES.index(case)] for name in op_names(other)}
    return changes_count(case) or not earlier.issuperset(op_names(case))


def slow_marks(case):
    if case.is_traced_by_default:
        return ()
    return pytest.mark.slow if adds_coverage(case) else pytest.mark.exhaustive


def exhaustive_marks(case):
    return () if case.is_traced_by_default else pytest.mark.exhaustive


def test_every_op_is_enrolled():
    assert set(BUILT_IN_OPS) <= {name for case in CASES for name in op_names(case)}


# Chats and images take long, and tests/chat and tests/images run their ops in each way too.
COSTLY_OPS = ("chat", "preference", "decode", "process_image")
QUICK = [case for case in CASES if not changes_count(case) and not uses(case, *COSTLY_OPS)]


@pytest.mark.parametrize("case", as_params(QUICK))
def test_a_batch_gives_what_its_examples_give_alone(case):
    preprocess = tfpp.get_preprocess_fn(config_of(case), batched=True)
    assert plain(preprocess(batch_of(case))) == stack_rows(results_of_single_examples(case))


@functools.cache
def one_at_a_time(case):
    """Returns a dataset that runs the ops on one example at a time, and its expected rows."""
    pp, examples = config_of(case), dataset_of(case)
    if changes_count(case):
        # No function of one example can do these, so they are compared across batch sizes.
        expected = tfpp.apply(examples, pp, batch_size=1).unbatch().map(lambda data: data)
        return expected, list(map(plain, expected))
    return examples.map(tfpp.get_preprocess_fn(pp)), results_of_single_examples(case)


@pytest.mark.parametrize("case", as_params(CASES, slow_marks))
def test_apply_equals_map_then_batch(case):
    expected, rows = one_at_a_time(case)
    batches = tfpp.apply(dataset_of(case), config_of(case), batch_size=3)
    assert list(map(plain, batches)) == [
        stack_rows(rows[n : n + 3]) for n in range(0, len(rows), 3)
    ]
    assert shapes(batches) == shapes(expected.ragged_batch(3))


@pytest.mark.parametrize("case", as_params(CASES, exhaustive_marks))
def test_apply_without_a_batch_size_equals_map(case):
    expected, rows = one_at_a_time(case)
    one_by_one = tfpp.apply(dataset_of(case), config_of(case))
    assert list(map(plain, one_by_one)) == list(map(plain, expected)) == rows
    assert shapes(one_by_one) == shapes(expected)


def shapes(dataset):
    return tf.nest.map_structure(lambda spec: (spec.dtype, list(spec.shape)), dataset.element_spec)
