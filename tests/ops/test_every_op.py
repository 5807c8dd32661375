"""`apply` gives what `map` then `batch` gives, for every registered op."""

import importlib
import pkgutil
import re

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.ops import cases
from tests.support import plain
from tfpp.plan.build import build_plan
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


def examples_of(case):
    dataset = tf.data.Dataset.from_tensor_slices(case.features())
    return dataset.enumerate().map(lambda index, data: {**data, "_seed": index})


def test_every_op_is_enrolled():
    enrolled = {call.name for case in CASES for call in parse(re.sub(r"\{\w+\}", "0", case.pp))}
    assert set(BUILT_IN_OPS) <= enrolled


def name_of(case):
    return case.pp[:70]


def one_at_a_time(pp, examples):
    """Returns the dataset of the expected examples, and their values."""
    if any(step.changes_count for step in build_plan(pp).steps):
        # No function of one example can do these, so `apply` is compared with itself.
        expected = tfpp.apply(examples, pp, batch_size=1).unbatch().map(lambda data: data)
        return expected, list(map(plain, expected))
    preprocess = tfpp.get_preprocess_fn(pp)
    return examples.map(preprocess), [plain(preprocess(data)) for data in examples]


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_apply_equals_map_then_batch(case):
    pp, examples = config_of(case), examples_of(case)
    expected, rows = one_at_a_time(pp, examples)
    batches = tfpp.apply(examples, pp, batch_size=3)
    assert list(map(plain, batches)) == [stacked(rows[n : n + 3]) for n in range(0, len(rows), 3)]
    assert shapes(batches) == shapes(expected.ragged_batch(3))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.exhaustive if index % 10 else (), id=name_of(case))
        for index, case in enumerate(CASES)
    ],
)
def test_apply_without_a_batch_size_equals_map(case):
    pp, examples = config_of(case), examples_of(case)
    expected, rows = one_at_a_time(pp, examples)
    one_by_one = tfpp.apply(examples, pp)
    assert list(map(plain, one_by_one)) == list(map(plain, expected)) == rows
    assert shapes(one_by_one) == shapes(expected)


def stacked(rows):
    if not isinstance(rows[0], dict):
        return rows
    return {key: stacked([row[key] for row in rows]) for key in rows[0]}


def shapes(dataset):
    return tf.nest.map_structure(lambda spec: (spec.dtype, list(spec.shape)), dataset.element_spec)
