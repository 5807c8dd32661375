"""randaug. tests/integrations/test_real_big_vision.py checks the checksums against big_vision."""

import collections
import zlib

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.support import plain, run
from tfpp.ops.images.distortions import RandomChoices, distortions

IMAGE = (np.arange(120 * 130 * 3).reshape(120, 130, 3) ** 2 % 199 + 20).astype(np.uint8)
# The CRC-32 of what big_vision's function makes of IMAGE, over the magnitudes and signs below.
# Sharpness has none: its convolution rounds differently from one processor to the next.
CHECKSUMS = {
    "autocontrast": 512760506,
    "equalize": 3378695402,
    "invert": 1906026222,
    "rotate": 3405532574,
    "posterize": 4261469484,
    "solarize": 3101470322,
    "color": 3850076692,
    "contrast": 2424527063,
    "brightness": 4262870891,
    "shear_x": 3023099710,
    "shear_y": 4106726564,
    "translate_x": 1672084542,
    "translate_y": 106832265,
    "cutout": 4163216237,
    "solarize_add": 2935159929,
}


def checksums(distort):
    sums = dict.fromkeys(CHECKSUMS, 0)
    for name in sums:
        for magnitude, sign in [(0.0, 1.0), (7.0, -1.0), (10.0, 1.0), (15.0, -1.0), (30.0, 1.0)]:
            pixels = distort(name, magnitude, IMAGE, sign, [100, 30])
            sums[name] = zlib.crc32(pixels.tobytes(), sums[name])
    return sums


def distorted(name, magnitude, image, sign, point):
    chance = RandomChoices(tf.constant(sign), tf.constant(point))
    return distortions(magnitude)[name](tf.constant(image), chance).numpy()


def test_distortions_give_big_visions_pixels():
    assert checksums(distorted) == CHECKSUMS


@pytest.mark.parametrize(("magnitude", "factor"), [(0.0, 0.1), (10.0, 1.9)])
def test_sharpness_blends_away_from_a_smoothed_image(magnitude, factor):
    squares = np.lib.stride_tricks.sliding_window_view(IMAGE.astype(int), (3, 3), (0, 1))
    smooth = IMAGE.astype(int)
    smooth[1:-1, 1:-1] = (squares.sum((-2, -1)) + 4 * squares[..., 1, 1]) // 13
    expected = np.clip(smooth + factor * (IMAGE - smooth), 0, 255).astype(int)
    errors = np.abs(distorted("sharpness", magnitude, IMAGE, 1.0, [0, 0]) - expected)
    assert errors.max() <= 1 and errors.mean() < 0.1


def images(pp, count, image=IMAGE, **options):
    examples = tf.data.Dataset.from_tensors({"image": image}).repeat(count)
    return [example["image"].numpy() for example in tfpp.apply(examples, pp, **options)]


@pytest.mark.slow
def test_each_distortion_and_sign_is_as_likely():
    expected = collections.Counter(
        distorted(name, 7, IMAGE, sign, [0, 0]).tobytes()
        for name in distortions(7).keys() - {"cutout"}
        for sign in (1.0, -1.0)
    )
    found = collections.Counter(image.tobytes() for image in images("randaug(1, 7)", 1600))
    for pixels, halves in expected.items():
        assert found.pop(pixels) == pytest.approx(50 * halves, rel=0.4)
    # The rest are cutouts, each in a place of its own.
    assert 70 < len(found) < 130 and max(found.values()) <= 2


@pytest.mark.slow
def test_layers_are_drawn_apart_and_follow_the_seed():
    first, again, other = (images("randaug(2, 7)", 60, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert len({image.tobytes() for image in first}) > 40


def test_an_iterator_resumes(tmp_path):
    examples = tf.data.Dataset.from_tensors({"image": IMAGE[:9, :9]}).repeat(40)
    batches = tfpp.apply(examples, "randaug", batch_size=4)
    assert batches.element_spec["image"].shape[1:] == (9, 9, 3)
    iterator = iter(batches)
    next(iterator)
    path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "iterator"))
    rest = list(map(plain, iterator))
    tf.train.Checkpoint(iterator=iterator).read(path)
    assert len(rest) == 9 and list(map(plain, iterator)) == rest


def test_a_single_pixel():
    assert np.shape(images("randaug(3, 30)", 40, IMAGE[:1, :1])) == (40, 1, 1, 3)


@pytest.mark.parametrize(
    ("pp", "image", "message"),
    [
        ("value_range|randaug", IMAGE, "before `value_range`"),
        ("randaug", IMAGE[..., :1], "3 channels"),
        ("randaug", b"jpeg", "put `decode` before"),
        ("randaug(2, -1)", IMAGE, "magnitude must be"),
        ("randaug(1.5)", IMAGE, "num_layers"),
    ],
)
def test_mistakes(pp, image, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        run(pp, image=image)
