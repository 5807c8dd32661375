"""The shipped configs for images, on their own samples."""

import runpy

import numpy as np
import pytest
import transformers

import tfpp
from tests import support
from tests.config_cases import BY_NAME, SIGLIP
from tests.images.files import opened

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(support.ROOT)


def batches(name, arg):
    config = runpy.run_path(f"configs/{name}.py")["get_config"](arg)
    return list(tfpp.load_eval(config.input).as_numpy_iterator())


def test_siglip_gives_its_processors_inputs():
    (batch,), sample = batches("siglip", "batch_size=8"), BY_NAME["siglip"].records()
    expected = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        text=[record["text"] for record in sample],
        images=[opened(record["image"]) for record in sample],
        padding="max_length",
        return_tensors="np",
    )
    for key in ("pixel_values", "input_ids"):
        assert np.array_equal(batch[key], expected[key]), key
