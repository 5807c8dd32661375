"""The shipped configs for images, on their own samples."""

import runpy

import numpy as np
import pytest
import tokenizers
import transformers

import tfpp
from tests import support
from tests.config_cases import BY_NAME, SIGLIP
from tests.images.chats import smolvlm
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


@pytest.mark.exhaustive
def test_image_chat_packs_its_sample():
    (batch,) = batches("image_chat", "batch_size=4")
    assert batch["pixel_values"].shape == (4, 30, 3, 512, 512) and batch["_mask"].all()
    slots = (batch["inputs"] == smolvlm().processor.image_token_id).sum(1)
    assert slots.tolist() == (64 * batch["pixel_values"].any((2, 3, 4)).sum(1)).tolist()
    assert batch["segment_ids"].max(1).sum() == 8


def test_paligemma_takes_gemma_3s_tokenizer_json():
    path = f"{support.model('gemma-3')}/tokenizer.json"
    (batch,) = batches("paligemma", f"model={path},res=8,batch_size=8")
    reference = tokenizers.Tokenizer.from_file(path)
    for row, record in zip(batch["text"], BY_NAME["paligemma"].records(), strict=True):
        ids = reference.encode(f"caption en\n{record['text']}").ids
        assert row[: len(ids)].tolist() == ids
