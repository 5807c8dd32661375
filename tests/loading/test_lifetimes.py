"""TensorFlow frees a Python callback with the graph that it was traced in, even if it is in use."""

import gc
import itertools

import pytest
import tensorflow as tf

import tfpp
from tests.loading.support import documents
from tests.reading.saving import save


@tfpp.InKeyOutKey("labels", "labels")
def negate():
    return lambda ids: tf.reshape(tf.numpy_function(lambda x: -x, [ids], ids.dtype), [-1])


def apply(config):
    return tfpp.apply(tfpp.read(config["data"]), config["pp"], batch_size=config["batch_size"])


@pytest.mark.slow
@pytest.mark.parametrize("build", [tfpp.load, apply])
def test_an_iterator_alone_keeps_its_python_alive(tmp_path, build):
    data = save(tmp_path / "a.jsonl", documents(60))
    pp = "one_of(['negate', 'negate'])|pad(1)"
    config = {"data": data, "pp": pp, "batch_size": 4}
    with tfpp.temporary_ops(negate=negate):
        iterator = iter(build(config).prefetch(1))
    gc.collect()
    ids = [id_ for batch in itertools.islice(iterator, 15) for id_ in batch["labels"][:, 0].numpy()]
    assert sorted(ids) == list(range(-6000, 0, 100))
