"""big_vision's ops that crop or flip an image."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import require_all
from tfpp.op import Random, check_int
from tfpp.ops.images.decode import decode_other, is_jpeg, read_jpeg_shape
from tfpp.ops.images.headers import (
    MAX_PIXELS,
    to_single_file,
)
from tfpp.ops.images.resize import make_resizer
from tfpp.ops.images.single_image import ImageFunction, Size, image_op, parse_size, to_pixels
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError


@image_op
def inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    method: str = "bilinear",
    antialias: bool = False,
) -> ImageFunction:
    """Crops a random box from an image, as in the usual training on ImageNet.

    `inception_crop(224)` picks a box with 5% to 100% of the image's area and an aspect ratio from
    3:4 to 4:3, and resizes it to 224×224.

    Args:
        size: The [height, width] to resize the box to, or one number for a square. None keeps the
            box's own size.
        area_min, area_max: The bounds of the box's area, in percent of the image's.
        method, antialias: As in `resize`.
    """
    sample_box = _make_box_sampler(area_min, area_max, 0.75, 1.33)
    finish = _make_optional_resizer(size, method, antialias)

    def crop_image(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        crop = tf.slice(image, *sample_box(tf.shape(image)))
        crop.set_shape([None, None, image.shape[-1]])
        return finish(crop)

    return crop_image


@image_op
def decode_jpeg_and_inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    ratio_min: float = 0.75,
    ratio_max: float = 1.33,
    method: str = "bilinear",
    antialias: bool = False,
    *,
    max_pixels: int = MAX_PIXELS,
) -> ImageFunction:
    """Decodes a random box from an image file, which is faster than `decode|inception_crop`.

    Only the box of a JPEG is decoded. A file of any other format is decoded whole first.

        decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2, 10)|value_range(-1, 1)

    Args:
        size, area_min, area_max: As in `inception_crop`.
        ratio_min, ratio_max: The bounds of the box's width divided by its height.
        method, antialias: As in `resize`.
        max_pixels: As in `decode`.
    """
    check_int("max_pixels", max_pixels, minimum=1)
    sample_box = _make_box_sampler(area_min, area_max, ratio_min, ratio_max)
    finish = _make_optional_resizer(size, method, antialias)

    def crop_jpeg(file: tf.Tensor) -> tf.Tensor:
        corner, sides = sample_box(read_jpeg_shape(file, max_pixels))
        return tf.io.decode_and_crop_jpeg(file, tf.concat([corner[:2], sides[:2]], 0), channels=3)

    def crop_other(file: tf.Tensor) -> tf.Tensor:
        image = decode_other(file, 3, max_pixels)
        return tf.slice(image, *sample_box(tf.shape(image)))

    def crop_image(file: Any) -> tf.Tensor:
        file = to_single_file(file)
        crop = tf.cond(is_jpeg(file), lambda: crop_jpeg(file), lambda: crop_other(file))
        crop.set_shape([None, None, 3])
        return finish(crop)

    return crop_image


@image_op
def random_crop(crop_size: Size) -> ImageFunction:
    """Crops a box of a fixed size from a random place in an image.

    `resize_small(256)|random_crop(224)` gives 224×224 pixels. An image that is smaller than the box
    is an error.

    Args:
        crop_size: The box's [height, width], or one number for a square.
    """
    sides, stream = parse_size("crop_size", crop_size), Random()

    def crop_image(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        slack = _measure_slack("random_crop", tf.shape(image)[:2], sides)
        corner = tf.random.stateless_uniform(
            [2], stream.stateless_seed(), 0, tf.int32.max, tf.int32
        )
        return _crop(image, corner % (slack + 1), sides)

    return crop_image


@image_op
def central_crop(crop_size: Size | None = None) -> ImageFunction:
    """Crops a box from the middle of an image.

    `resize_small(256)|central_crop(224)` is the usual preprocessing for evaluation. An image that
    is smaller than the box is an error.

    Args:
        crop_size: The box's [height, width], or one number for a square. None takes the largest
            square.
    """
    fixed_sides = parse_size("crop_size", crop_size) if crop_size else None

    def crop_image(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        if fixed_sides and (result := _fuse_with_resize(image, fixed_sides)) is not None:
            return result
        sides = fixed_sides or [tf.reduce_min(tf.shape(image)[:2])] * 2
        return _crop(image, _measure_slack("central_crop", tf.shape(image)[:2], sides) // 2, sides)

    return crop_image


@image_op
def flip_lr() -> ImageFunction:
    """Mirrors an image from left to right, with a probability of one half."""
    stream = Random()

    def flip_image(image: Any) -> tf.Tensor:
        image = to_pixels(image, ranks=(3, 4))
        return tf.image.stateless_random_flip_left_right(image, stream.stateless_seed())

    return flip_image


def _make_optional_resizer(size: Size | None, method: str, antialias: bool) -> ImageFunction:
    resize_image = make_resizer(method, antialias)
    sides = parse_size("size", size) if size else None
    return lambda image: image if sides is None else resize_image(image, sides)


def _make_box_sampler(
    area_min: float, area_max: float, ratio_min: float, ratio_max: float
) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """Returns a function from an image's shape to a random box's corner and sides."""
    if not 0 < area_min <= area_max <= 100:
        raise ConfigError(
            f"area_min and area_max are percentages above 0, in order, not {area_min}, {area_max}."
        )
    if not 0 < ratio_min <= ratio_max:
        raise ConfigError(
            f"ratio_min and ratio_max must be above 0 and in order, not {ratio_min}, {ratio_max}."
        )
    stream = Random()

    def sample(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        corner, sides, _ = tf.image.stateless_sample_distorted_bounding_box(
            shape,
            tf.zeros([0, 0, 4]),
            stream.stateless_seed(),
            min_object_covered=0,
            aspect_ratio_range=(ratio_min, ratio_max),
            area_range=(area_min / 100, area_max / 100),
            use_image_if_no_bounding_boxes=True,
        )
        return corner, sides

    return sample


def _fuse_with_resize(image: tf.Tensor, sides: list[int]) -> tf.Tensor | None:
    """If the kernel resizes `image`, returns its centre from a call that computes nothing else.

    This saves resizing the margins that the crop throws away. TensorFlow prunes the first call from
    the graph, unless another op reads its result.
    """
    if tf.executing_eagerly() or not tf.is_symbolic_tensor(image) or image.op.type != "TfppResize":
        return None
    original, size, kept = image.op.inputs
    if kept is not size:  # That call is fused with a crop already.
        return None
    crop = size - _measure_slack("central_crop", size, sides)
    centre = native.ops().tfpp_resize(original, size, crop, image.op.get_attr("by_area"))
    centre.set_shape([*sides, 3])
    return centre


def _measure_slack(op: str, actual: tf.Tensor, sides: list[Any]) -> tf.Tensor:
    """Returns how much higher and wider an image of the `actual` size is than the crop."""
    message = [f"{op}: an image of ", actual[0], "x", actual[1], " is smaller than the crop. "]
    slack = actual - sides
    return require_all(slack, slack >= 0, *message, "Put `resize_small` before it.")


def _crop(image: tf.Tensor, corner: tf.Tensor, sides: list[Any]) -> tf.Tensor:
    crop = tf.slice(image, tf.pad(corner, [[0, 1]]), [*sides, -1])
    crop.set_shape([*(side if isinstance(side, int) else None for side in sides), image.shape[-1]])
    return crop
