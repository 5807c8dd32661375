"""big_vision's basic ops on images, against written-out values."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpp
from tests.three_ways import batched

# Each pixel holds its own row and column, so a crop tells where it was taken.
GRID = np.stack([*np.mgrid[:40, :60], np.zeros([40, 60])], axis=-1).astype(np.uint8)


def image_from(pp, image=GRID):
    return tfpp.get_preprocess_fn(pp)({"image": image})["image"].numpy()


def many(pp, image=GRID, count=200, **options):
    dataset = tf.data.Dataset.from_tensors({"image": image}).repeat(count)
    return [example["image"].numpy() for example in tfpp.apply(dataset, pp, **options)]


def encoded(kind):
    file = io.BytesIO()
    Image.fromarray(GRID).save(file, kind)
    return file.getvalue()


def test_decode():
    assert np.array_equal(image_from("decode", encoded("PNG")), GRID)
    assert image_from("decode(1)", encoded("PNG")).shape == (40, 60, 1)
    jpeg = encoded("JPEG")
    assert np.array_equal(image_from("decode(precise=True)", jpeg), Image.open(io.BytesIO(jpeg)))


@pytest.mark.parametrize(
    ("pp", "shape"),
    [
        ("resize(8)", (8, 8, 3)),
        ("resize([8, 5], 'nearest')", (8, 5, 3)),
        ("resize_small(10)", (10, 15, 3)),
        ("resize_long(30)", (20, 30, 3)),
        ("central_crop", (40, 40, 3)),
        ("inception_crop(7)", (7, 7, 3)),
    ],
)
def test_shapes(pp, shape):
    image = image_from(pp)
    assert (image.shape, image.dtype) == (shape, np.uint8)


def test_resize_averages_and_does_not_wrap_around():
    edge = np.array([[[0], [0], [255], [255]]], np.uint8)
    assert image_from("resize([1, 2], 'area')", edge).ravel().tolist() == [0, 255]
    overshooting = image_from("resize([1, 16], 'bicubic')", edge).ravel()
    assert overshooting[:5].max() == 0 and overshooting[-5:].min() >= 254


def test_a_thin_image_keeps_one_row():
    assert image_from("resize_long(4)", GRID[:1]).shape == (1, 4, 3)


def test_central_crop():
    assert np.array_equal(image_from("central_crop([5, 8])"), GRID[17:22, 26:34])


def test_random_crop_reaches_every_place():
    crops = many("random_crop([38, 57])")
    assert {tuple(crop[0, 0, :2]) for crop in crops} == set(np.ndindex(3, 4))
    for crop in crops:
        top, left = crop[0, 0, :2]
        assert np.array_equal(crop, GRID[top : top + 38, left : left + 57])


def test_flip_lr_mirrors_about_half():
    images = many("flip_lr")
    mirrored = sum(np.array_equal(image, GRID[:, ::-1]) for image in images)
    assert 70 < mirrored < 130
    assert mirrored + sum(np.array_equal(image, GRID) for image in images) == len(images)


@pytest.mark.parametrize(
    "op", ["inception_crop", pytest.param("decode_jpeg_and_inception_crop", marks=pytest.mark.slow)]
)
def test_inception_crops_keep_to_their_ranges(op):
    image = encoded("JPEG") if op.startswith("decode") else GRID
    sides = np.array([crop.shape[:2] for crop in many(f"{op}(None, 20, 50)", image)])
    areas, ratios = sides.prod(axis=1) / (40 * 60), sides[:, 1] / sides[:, 0]
    assert 0.2 <= areas.min() < 0.25 and 0.45 < areas.max() <= 0.5
    assert 0.7 < ratios.min() < 0.85 and 1.2 < ratios.max() < 1.4


@pytest.mark.slow
def test_random_ops_follow_the_seed_and_not_the_batch_size():
    dataset = tf.data.Dataset.from_tensors({"image": GRID}).repeat(9)
    pp = "inception_crop(6)|random_crop(3)|flip_lr"
    whole = batched(pp, dataset, batch_size=9, seed=1)
    assert batched(pp, dataset, batch_size=2, seed=1) == whole
    assert batched(pp, dataset, batch_size=9, seed=2) != whole


def test_named_value_ranges():
    white = np.full([1, 1, 3], 255, np.uint8)
    assert image_from("vgg_value_range", white).ravel() == pytest.approx(
        [2.2489, 2.4286, 2.64], 1e-4
    )
    assert image_from("clip_value_range", white).ravel() == pytest.approx(
        [1.9303, 2.0749, 2.1459], 1e-4
    )


@pytest.mark.slow
def test_images_of_varying_size_stay_dense_without_batches():
    dataset = tf.data.Dataset.from_tensors({"image": encoded("PNG"), "text": "A"})
    (example,) = tfpp.apply(dataset, "decode|value_range(0, 255)|lower")
    assert isinstance(example["image"], tf.Tensor)
    assert np.allclose(example["image"], GRID)


@pytest.mark.parametrize(
    ("pp", "image", "message"),
    [
        ("resize(0)", GRID, "size must be"),
        ("resize([1, 2, 3])", GRID, "height, width"),
        ("resize(8, 'bilinar')", GRID, "Did you mean 'bilinear'"),
        ("inception_crop(area_min=50, area_max=10)", GRID, "percentages"),
        ("resize(8)", b"bytes", "put `decode` before"),
        ("decode", GRID, "decoded already"),
        ("central_crop", GRID[0], "height, width, channels"),
    ],
)
def test_mistakes(pp, image, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        image_from(pp, image)


@pytest.mark.parametrize("op", ["random_crop", "central_crop"])
def test_a_crop_larger_than_the_image_names_both(op):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{op}: an image of 40x60 is smaller"):
        image_from(f"{op}(41)")
