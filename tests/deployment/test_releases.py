"""The exports and checkpoints of every release still load. released.py says how they are made."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests import support
from tests.deployment import layouts, released

RELEASES = ["0.1.0", "0.2.0", "0.3.0"]


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(released.ARCHIVES / f"{request.param}.zip", folder)
    return folder


@pytest.mark.parametrize("engine", ["native", pytest.param("portable", marks=pytest.mark.slow)])
def test_the_export_loads(release, engine):
    serve = tf.saved_model.load(str(release / engine)).signatures["serving_default"]
    assert support.plain(serve(text=tf.constant(["the cats", ""]))) == {
        "wordpiece": [[2, 5, 6, 10, 0, 0], [2, 0, 0, 0, 0, 0]],
        "bpe": [[8, 11, 5, -1, -1, -1], [-1] * 6],
        "unigram": [[1, 2, 3, 0, -1, -1], [-1] * 6],
    }


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["native", "portable"])
def test_the_checkpoint_continues(release, engine, tmp_path):
    iterator = released.training_iterator(tmp_path, engine)
    tf.train.Checkpoint(iterator=iterator).read(str(release / "checkpoint")).assert_consumed()
    batches = released.next_batches(iterator)

    epoch = [5, 6, 7, 3, 12, 13, 14, 3, 9, 10, 11, 3]
    after_first_batch = np.resize(epoch, [len(batches) + 1, 2, 8])[1:]
    assert [batch["mlm_targets"] for batch in batches] == after_first_batch.tolist()
    # Masks have no oracle: they must be those with which the release itself went on.
    masked = json.loads((release / "masked.json").read_text())
    assert [batch["labels"] for batch in batches] == masked != after_first_batch.tolist()


@pytest.fixture(scope="module", params=RELEASES)
def stored_layouts(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    shutil.unpack_archive(layouts.ARCHIVES / f"{request.param}-layouts.zip", folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", layouts.LAYOUTS)
def test_each_layout_of_stages_continues(stored_layouts, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iterator = layouts.iterator_of(name)
    tf.train.Checkpoint(iterator=iterator).read(str(stored_layouts / name)).assert_consumed()
    digests = json.loads((stored_layouts / "digests.json").read_text())
    assert layouts.digest_of_next(iterator) == digests[name]


@pytest.mark.parametrize("stored_layouts", ["0.1.0"], indirect=True)
def test_layout_1_restores_inside_any_dataset(stored_layouts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iterator = layouts.iterator_of("filter", stage_layout=1)
    assert "_restore_from_tensors" not in vars(iterator)
    tf.train.Checkpoint(iterator=iterator).read(str(stored_layouts / "filter")).assert_consumed()
    digests = json.loads((stored_layouts / "digests.json").read_text())
    assert layouts.digest_of_next(iterator) == digests["filter"]
