"""The ops of NaFlex and PaliGemma. tests/integrations checks the digests against big_vision."""

import zlib

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.images.files import picture, saved

NAFLEX = (
    "decode|value_range(-1, 1)|resize_to_sequence(8, 30)|patchify(8)|flatten(['image'])"
    "|pad_to_shape(key='image/patches', shape=(30, None))"
    "|pad_to_shape(key='image/type', shape=(30,))|pad_to_shape(key='image/yidx', shape=(30,))"
    "|pad_to_shape(key='image/xidx', shape=(30,))"
    "|tuplify(['image/patches', 'image/type', 'image/yidx', 'image/xidx'], 'image')|keep('image')"
)
# Each string, and the digest of what big_vision makes of it.
CASES = {
    "naflex": (NAFLEX, 3734632128),
    "uneven patches": ("decode|resize_to_sequence(7, 20, False)|keep('image')", 3121534613),
    "crop": ("decode|central_crop_to_sequence(4, 16)|patchify([3, 5])|keep('image')", 481272156),
    "nested tuple": (
        "decode|patchify(9)|tuplify(['image/xidx', 'bbox'], 'x')|keep('x')",
        4168863284,
    ),
    "box and stack": (
        "decode|resize(20, outkey='plain')|resize(20)|draw_bbox|value_range(key='plain')"
        "|stack_images(['image', 'plain'])|keep('image')",
        1406083592,
    ),
    "mask": (
        "decode(outkey='objects/mask')|copy('bbox', 'objects/bbox')"
        "|copy('text', 'objects/refs/sentence')|refcoco_mask2str({encoder})"
        "|keep('prefix', 'suffix')",
        193261496,
    ),
}


def prepared(case):
    features = {
        "image": [saved(picture(*size)) for size in [(40, 60), (131, 37), (64, 64), (33, 290)]],
        "bbox": [[0.1, 0.2, 0.8, 0.7], [0, 0, 1, 1], [0.5, 0.5, 0.6, 1.0], [0.3, 0.01, 0.9, 0.2]],
        "text": ["the left one", "b", "", "é"],
    }
    pp = CASES[case][0].format(encoder=repr(support.mask_encoder()))
    return pp, tf.data.Dataset.from_tensor_slices(features)


def digest(examples):
    """Floats count by their rounded mean, since their last bits vary with the processor."""
    parts = [np.asarray(part) for part in tf.nest.flatten(examples)]
    facts = [
        (part.shape, part.dtype.name, f"{part.mean():.2f}" if part.dtype == "f4" else part.tolist())
        for part in parts
    ]
    return zlib.crc32(repr(facts).encode())


@pytest.mark.parametrize("case", CASES)
def test_results_are_big_visions(case):
    pp, examples = prepared(case)
    preprocess = tfpp.get_preprocess_fn(pp)
    results = [preprocess(example) for example in examples]
    assert digest(tf.nest.map_structure(lambda part: part.numpy(), results)) == CASES[case][1]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["crop", "box and stack", "mask"])
def test_results_in_a_graph_are_big_visions(case):
    pp, examples = prepared(case)
    assert digest(list(tfpp.apply(examples, pp).as_numpy_iterator())) == CASES[case][1]


@pytest.mark.slow
def test_the_naflex_string_gives_batches_of_tuples():
    pp, examples = prepared("naflex")
    (batch,) = tfpp.apply(examples, pp, batch_size=4).as_numpy_iterator()
    assert [part.shape for part in batch["image"]] == [(4, 30, 192), (4, 30), (4, 30), (4, 30)]
    assert digest([{"image": row} for row in zip(*batch["image"])]) == CASES["naflex"][1]


@pytest.mark.slow
def test_the_loader_gives_those_tuples_too():
    config = {"data": str(support.ROOT / "examples/data/image_captions.parquet"), "pp": NAFLEX}
    rows = [row["image"] for row in map(tfpp.get_preprocess_fn(NAFLEX), tfpp.read(config["data"]))]
    (batch,) = tfpp.load_eval({**config, "batch_size": 8}).as_numpy_iterator()
    assert type(batch["image"]) is tuple
    np.testing.assert_equal(batch["image"], tuple(map(np.stack, zip(*rows))))


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("resize_to_sequence(8, 30, eps=1e-9)", "eps must be"),
        ("stack_images", "features are named by strings"),
        ("patchify(4)|tuplify(['image/patch'], 'x')", "Did you mean 'image/patches'"),
        (f"refcoco_mask2str({__file__!r})", "is not the .npz file"),
    ],
)
def test_mistakes(pp, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.get_preprocess_fn(pp)({"image": picture(8, 8)})
