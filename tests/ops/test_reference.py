"""The examples in the ops' docstrings, which are the op reference, give what they show.

An example is an indented block: a config string, an `in:` line for each example, and an `out:` line
for each resulting row, which shows only the features of interest.
"""

import ast
import inspect
import re

import pytest
import tensorflow as tf

import tfpp
from tests.support import plain
from tests.three_ways import dataset_of
from tfpp.graph.tensors import to_tensor
from tfpp_registry.registry import OP_PREFIX

BLOCK = re.compile(r"^ {4}(\S.*)\n((?: {4}in: .*\n)(?: {4}.*\n)+)", re.MULTILINE)
DOCSTRINGS = {
    key.removeprefix(OP_PREFIX): inspect.getdoc(factory) + "\n"
    for key, factory in tfpp.Registry.global_registry().items()
    if key.startswith(OP_PREFIX)
    and re.match(r"tfpp\.ops\.(?!chat|images)", getattr(factory, "__module__", ""))
}


def read_dicts(lines, label):
    found = re.findall(rf"^ {{4}}{label}: +(.*(?:\n {{5}}.*)*)", lines, re.MULTILINE)
    return [ast.literal_eval(text) for text in found]


def decoded(value):
    """Makes tensors and the values of a docstring comparable."""
    if isinstance(value, dict):
        return {key: decoded(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [decoded(item) for item in value]
    if tf.is_tensor(value):
        return decoded(plain(value))
    return value.decode() if isinstance(value, bytes) else value


def to_tensors(value):
    if isinstance(value, dict):
        return {key: to_tensors(item) for key, item in value.items()}
    return to_tensor(value, tf.string if value == [] else None)


def possible_results(pp, examples, docstring):
    """Yields the list of resulting rows, for a random op once for each of many seeds."""
    if "changes the number of examples" in docstring:
        columns = {key: [example[key] for example in examples] for key in examples[0]}
        yield list(tfpp.apply(dataset_of(**columns), pp))
        return
    preprocess = tfpp.get_preprocess_fn(pp)
    for seed in range(100 if "for one seed" in docstring else 1):
        yield [preprocess(to_tensors({**example, "_seed": seed})) for example in examples]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(DOCSTRINGS))
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    ((pp, lines),) = BLOCK.findall(DOCSTRINGS[name])
    assert name in pp
    expected = decoded(read_dicts(lines, "out"))
    for rows in possible_results(pp, read_dicts(lines, "in"), DOCSTRINGS[name]):
        shown = [{key: decoded(row[key]) for key in expected[0]} for row in rows]
        if shown == expected:
            break
    assert shown == expected
