"""`apply` gives what `map` then `batch` gives, for every registered op."""

import importlib
import pkgutil
import re

import pytest
import tensorflow as tf

import tfpp
from tests import op_cases, support
from tests.support import plain
from tfpp.plan.build import build_plan
from tfpp_registry.language import parse
from tfpp_registry.registry import OP_PREFIX, names_under

BUILT_IN_OPS = names_under(OP_PREFIX)
CASES = [
    case
    for module in pkgutil.iter_modules(op_cases.__path__)
    for case in importlib.import_module(f"tests.op_cases.{module.name}").CASES
]


def config_of(case):
    models = r"\{(bert|gpt2|roberta|t5|smollm)\}"
    return re.sub(models, lambda match: repr(getattr(support, match[1])()), case.pp)


def examples_of(case):
    dataset = tf.data.Dataset.from_tensor_slices(case.features())
    return dataset.enumerate().map(lambda index, data: {**data, "_seed": index})


def test_every_op_is_enrolled():
    enrolled = {call.name for case in CASES for call in parse(re.sub(r"\{\w+\}", "0", case.pp))}
    assert set(BUILT_IN_OPS) <= enrolled


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.pp[:70])
def test_apply_equals_map_then_batch(case):
    pp, examples = config_of(case), examples_of(case)
    if any(step.changes_count for step in build_plan(pp).steps):
        # No function of one example can do these, so `apply` is compared with itself.
        expected = tfpp.apply(examples, pp, batch_size=1).unbatch().map(lambda data: data)
        rows = list(map(plain, expected))
    else:
        preprocess = tfpp.get_preprocess_fn(pp)
        expected = examples.map(preprocess)
        rows = list(map(plain, expected))
        assert [plain(preprocess(data)) for data in examples] == rows

    batches = tfpp.apply(examples, pp, batch_size=3)
    assert list(map(plain, batches)) == [stacked(rows[n : n + 3]) for n in range(0, len(rows), 3)]
    assert shapes(batches) == shapes(expected.ragged_batch(3))

    one_by_one = tfpp.apply(examples, pp)
    assert list(map(plain, one_by_one)) == rows
    assert shapes(one_by_one) == shapes(expected)


def stacked(rows):
    if not isinstance(rows[0], dict):
        return rows
    return {key: stacked([row[key] for row in rows]) for key in rows[0]}


def shapes(dataset):
    return tf.nest.map_structure(lambda spec: (spec.dtype, list(spec.shape)), dataset.element_spec)
