"""The kernel's resampling against Pillow's, and its other ops against TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpp
from tests.images.files import picture
from tfpp.ops.images.distortions import RandomChoices, compute_strength, distortions
from tfpp.tokenizers.engines import native


def sizes(count, seed):
    """Old and new sides: tiny, thin and ordinary, and sometimes unchanged along an axis."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        old, new = np.exp(rng.uniform(0, 6, (2, 2))).astype(int)
        yield old.tolist(), np.where(rng.random(2) < 0.15, old, new).tolist()


@pytest.mark.parametrize("count", [30, pytest.param(3000, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("filter", range(6))
def test_resampling_is_pillows(filter, count):
    rng = np.random.default_rng(0)
    for old, (height, width) in sizes(count, filter):
        image = picture(*old)
        whole = np.array(Image.fromarray(image).resize((width, height), filter))
        for crop in ([height, width], rng.integers(1, [height + 1, width + 1]).tolist()):
            top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
            ours = native.ops().tfpp_resample(image, [height, width], crop, filter, pillow=13)
            assert np.array_equal(ours, whole[top:, left:][: crop[0], : crop[1]]), (old, crop)


@pytest.mark.parametrize(("old", "is_tall"), [((300, 100), False), ((1001, 10), True)])
def test_pillow_12_resamples_across_first_unless_the_image_is_very_tall(old, is_tall):
    image = Image.fromarray(picture(*old))
    between = image.resize((old[1], 64) if is_tall else (64, old[0]))
    ours = native.ops().tfpp_resample(np.array(image), [64, 64], [64, 64], 3, pillow=12)
    assert np.array_equal(ours, between.resize((64, 64)))


@pytest.mark.parametrize("count", [40, pytest.param(5000, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("method", ["bilinear", "area"])
def test_resize_is_tensorflows(method, count):
    for old, new in [((375, 500), [256, 341]), *sizes(count, 7)]:
        image = picture(*old)
        expected = np.clip(tf.image.resize(image, new, method), 0, 255).astype(np.uint8)
        ours = tfpp.get_preprocess_fn(f"resize({new}, {method!r})")({"image": image})["image"]
        assert np.array_equal(ours, expected), (old, new)


@pytest.mark.parametrize(
    "magnitude",
    [
        7,
        pytest.param(10, marks=pytest.mark.slow),
        *(pytest.param(m, marks=pytest.mark.exhaustive) for m in (0, 15, 30, 100)),
    ],
)
def test_each_distortion_equals_the_graphs(magnitude):
    settings = compute_strength(magnitude)._asdict()
    for image in (picture(224, 224), picture(150, 31) // 50 + 90, picture(1, 2)):
        point = [len(image) // 3, 1]
        for number, (name, distort) in enumerate(distortions(magnitude).items()):
            for sign in (0, 1):
                ours = native.ops().tfpp_rand_augment(image, [[number, sign, *point]], **settings)
                chance = RandomChoices(tf.constant(2.0 * sign - 1), tf.constant(point))
                assert np.array_equal(ours, distort(tf.constant(image), chance)), name


@pytest.mark.parametrize(
    "pp",
    [
        pytest.param(
            "inception_crop(48)|flip_lr|randaug(3, 10)|value_range(-1, 1)", marks=pytest.mark.slow
        ),
        "resize_small(40)|central_crop(32)|central_crop([31, 9])|vgg_value_range",
    ],
)
def test_both_engines_give_the_same_batches(pp):
    examples = tf.data.Dataset.from_tensors({"image": picture(70, 90)}).repeat(60)
    ours, portable = (
        tfpp.apply(examples, pp, batch_size=60, engine=engine) for engine in ("auto", "portable")
    )
    assert b"TfppResize" in ours._as_serialized_graph().numpy()
    assert b"Tfpp" not in portable._as_serialized_graph().numpy()
    assert np.array_equal(next(iter(ours))["image"], next(iter(portable))["image"])


def test_value_range_takes_an_empty_batch():
    images = {"image": tf.zeros([0, 4, 4, 3], tf.uint8)}
    result = tfpp.get_preprocess_fn("value_range", batched=True)(images)
    assert result["image"].shape == (0, 4, 4, 3)


def test_a_crop_that_is_larger_than_the_resized_image_is_an_error():
    examples = tf.data.Dataset.from_tensors({"image": picture(70, 90)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="an image of 35x45 is smaller"):
        list(tfpp.apply(examples, "resize_small(35)|central_crop(36)"))
