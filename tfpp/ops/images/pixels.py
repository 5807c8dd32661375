"""big_vision's ops that decode, resize, crop and flip one [height, width, channels] image."""

from __future__ import annotations

import functools
import platform
from collections.abc import Sequence
from typing import Any, Callable, Union

import tensorflow as tf

from tfpp.graph.checks import checked
from tfpp.graph.tensors import to_tensor
from tfpp.op import Random, check_choice, check_flags, check_int, facts_of, register
from tfpp.ops.images import decoding
from tfpp.ops.images.engine import kernel_ops, require_kernel
from tfpp.ops.images.headers import MAX_PIXELS, one_file, read_headers
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError, InKeyOutKey

_ImageFunction = Callable[[Any], tf.Tensor]
_Size = Union[int, Sequence[int]]

_METHODS = tuple("bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic".split())


def image_op(factory: Callable[..., _ImageFunction]) -> Callable[..., Any]:
    """Images differ in size, so these ops take one at a time."""
    keyed = InKeyOutKey()(factory)

    @functools.wraps(keyed)
    def plain(*args: Any, **kwargs: Any) -> Any:
        source = kwargs.get("key") or kwargs.get("inkey", "image")
        if facts_of(source).is_rearranged:
            raise ConfigError(
                f"{source!r} has its channels first, or is in patches, and this op takes "
                "[height, width, channels]. Pass channels_last=True to process_image."
            )
        return tf.autograph.experimental.do_not_convert(keyed(*args, **kwargs))

    return register(factory.__name__)(plain)


@image_op
def decode(
    channels: int = 3, precise: bool = False, *, upright: bool = False, max_pixels: int = MAX_PIXELS
) -> _ImageFunction:
    """Decodes JPEG, PNG, WebP, BMP or a GIF's first frame to uint8 [height, width, channels].

    `precise` decodes JPEG with the exact transform, as PIL and OpenCV do. `upright` turns a
    photograph as its EXIF orientation says, which big_vision does not. An image of more than
    `max_pixels` is an error, which is found from its header before any memory is spent on it.
    """
    check_choice("channels", channels, (None, 0, 1, 3, 4))
    check_flags(precise=precise, upright=upright)
    check_int("max_pixels", max_pixels, minimum=1)
    if upright:
        require_kernel("upright=True")

    def decoded(file: Any) -> tf.Tensor:
        file = one_file(file)
        image = tf.cond(
            decoding.is_jpeg(file),
            lambda: decoding.decode_jpeg(file, channels or 0, precise, max_pixels),
            lambda: decoding.decode_other(file, channels or 0, max_pixels),
        )
        if upright:
            image = decoding.turned_upright(image, read_headers(file).orientation)
        return tf.ensure_shape(image, [None, None, channels or None])

    return decoded


@image_op
def resize(size: _Size, method: str = "bilinear", antialias: bool = False) -> _ImageFunction:
    """Resizes to [height, width], or to a square. The dtype stays, and `method` is tf.image's."""
    sides, resized = sides_of("size", size), _resizer(method, antialias)
    return lambda image: resized(pixels_of(image, ranks=(3, 4)), sides)


@image_op
def resize_small(
    smaller_size: int, method: str = "area", antialias: bool = False
) -> _ImageFunction:
    """Scales an image so that its shorter side is `smaller_size`: 40×60 to 20×30 for 20."""
    check_int("smaller_size", smaller_size, minimum=1)
    return _scaler(smaller_size, tf.reduce_min, method, antialias)


@image_op
def resize_long(longer_size: int, method: str = "area", antialias: bool = True) -> _ImageFunction:
    """Scales an image so that its longer side is `longer_size`: 40×60 to 20×30 for 30."""
    check_int("longer_size", longer_size, minimum=1)
    return _scaler(longer_size, tf.reduce_max, method, antialias)


@image_op
def inception_crop(
    size: _Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    method: str = "bilinear",
    antialias: bool = False,
) -> _ImageFunction:
    """Crops a random box, `area_min` to `area_max` percent of the image; `size` resizes it."""
    box = _box_sampler(area_min, area_max, 0.75, 1.33)
    finish = _optional_resize(size, method, antialias)

    def cropped(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        crop = tf.slice(image, *box(tf.shape(image)))
        crop.set_shape([None, None, image.shape[-1]])
        return finish(crop)

    return cropped


@image_op
def decode_jpeg_and_inception_crop(
    size: _Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    ratio_min: float = 0.75,
    ratio_max: float = 1.33,
    method: str = "bilinear",
    antialias: bool = False,
    *,
    max_pixels: int = MAX_PIXELS,
) -> _ImageFunction:
    """Like `decode|inception_crop`, but decodes only the box of a JPEG.

    The ratios are width to height. A file of any other format is decoded whole.
    """
    check_int("max_pixels", max_pixels, minimum=1)
    box = _box_sampler(area_min, area_max, ratio_min, ratio_max)
    finish = _optional_resize(size, method, antialias)

    def crop_jpeg(file: tf.Tensor) -> tf.Tensor:
        corner, sides = box(decoding.jpeg_shape(file, max_pixels))
        return tf.io.decode_and_crop_jpeg(file, tf.concat([corner[:2], sides[:2]], 0), channels=3)

    def crop_other(file: tf.Tensor) -> tf.Tensor:
        image = decoding.decode_other(file, 3, max_pixels)
        return tf.slice(image, *box(tf.shape(image)))

    def cropped(file: Any) -> tf.Tensor:
        file = one_file(file)
        crop = tf.cond(decoding.is_jpeg(file), lambda: crop_jpeg(file), lambda: crop_other(file))
        crop.set_shape([None, None, 3])
        return finish(crop)

    return cropped


@image_op
def random_crop(crop_size: _Size) -> _ImageFunction:
    """Crops [height, width], or a square, at a random place."""
    sides, stream = sides_of("crop_size", crop_size), Random()

    def cropped(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        slack = _slack("random_crop", tf.shape(image)[:2], sides)
        corner = tf.random.stateless_uniform(
            [2], stream.stateless_seed(), 0, tf.int32.max, tf.int32
        )
        return _crop(image, corner % (slack + 1), sides)

    return cropped


@image_op
def central_crop(crop_size: _Size | None = None) -> _ImageFunction:
    """Crops [height, width], or a square, from the middle. With no size, the largest square."""
    fixed_sides = sides_of("crop_size", crop_size) if crop_size else None

    def cropped(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        if fixed_sides and (result := _resized_centre(image, fixed_sides)) is not None:
            return result
        sides = fixed_sides or [tf.reduce_min(tf.shape(image)[:2])] * 2
        return _crop(image, _slack("central_crop", tf.shape(image)[:2], sides) // 2, sides)

    return cropped


@image_op
def flip_lr() -> _ImageFunction:
    """Mirrors half of the images, left to right."""
    stream = Random()

    def flipped(image: Any) -> tf.Tensor:
        image = pixels_of(image, ranks=(3, 4))
        return tf.image.stateless_random_flip_left_right(image, stream.stateless_seed())

    return flipped


def pixels_of(image: Any, ranks: tuple[int, ...] = (3,)) -> tf.Tensor:
    image = to_tensor(image)
    if image.dtype == tf.string:
        raise ConfigError("the image is still a string of bytes; put `decode` before this op.")
    if isinstance(image, tf.RaggedTensor):
        # Images of varying size are ragged once they have been in a batch.
        image = image.to_tensor()
    if image.shape.rank not in (*ranks, None):
        raise ConfigError(f"the image must be [height, width, channels], not {image.shape}.")
    return image


def sides_of(name: str, size: _Size) -> list[Any]:
    sides = list(size) if isinstance(size, (list, tuple)) else [size, size]
    if len(sides) != 2:
        raise ConfigError(f"{name} must be a number or [height, width], not {size!r}.")
    for side in sides:
        check_int(name, side, minimum=1)
    return sides


def _resizer(method: str, antialias: bool) -> Callable[[tf.Tensor, Any], tf.Tensor]:
    check_choice("method", method, _METHODS)
    check_flags(antialias=antialias)
    # On other processors TensorFlow may fuse multiplications and additions, and round otherwise.
    is_x86 = platform.machine() == "x86_64"
    kernel = kernel_ops() if is_x86 and method in ("bilinear", "area") and not antialias else None

    def resized(image: tf.Tensor, sides: Any) -> tf.Tensor:
        if kernel and image.dtype == tf.uint8 and image.shape.rank == 3 and image.shape[2] == 3:
            size = tf.convert_to_tensor(sides)
            result = kernel.tfpp_resize(image, size, size, by_area=method == "area")
            result.set_shape([*(sides if isinstance(sides, list) else [None, None]), 3])
            return result
        result = tf.image.resize(image, sides, method, antialias=antialias)
        # Some methods overshoot, which an integer would wrap around.
        return tf.cast(tf.clip_by_value(result, image.dtype.min, image.dtype.max), image.dtype)

    return resized


def _optional_resize(size: _Size | None, method: str, antialias: bool) -> _ImageFunction:
    resized = _resizer(method, antialias)
    sides = sides_of("size", size) if size else None
    return lambda image: image if sides is None else resized(image, sides)


def _scaler(size: int, which_side: _ImageFunction, method: str, antialias: bool) -> _ImageFunction:
    resized = _resizer(method, antialias)

    def scaled(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        new_sides = tf.cast(tf.round(sides * (size / which_side(sides))), tf.int32)
        return resized(image, tf.maximum(new_sides, 1))

    return scaled


def _box_sampler(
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


def _resized_centre(image: tf.Tensor, sides: list[int]) -> tf.Tensor | None:
    """If the kernel resizes `image`, returns its centre from a call that computes nothing else.

    TensorFlow then prunes the first call from the graph, unless another op reads its result.
    """
    if tf.executing_eagerly() or not tf.is_symbolic_tensor(image) or image.op.type != "TfppResize":
        return None
    original, size, kept = image.op.inputs
    if kept is not size:
        return None
    crop = size - _slack("central_crop", size, sides)
    centre = native.ops().tfpp_resize(original, size, crop, image.op.get_attr("by_area"))
    centre.set_shape([*sides, 3])
    return centre


def _slack(op: str, actual: tf.Tensor, sides: list[Any]) -> tf.Tensor:
    """Returns how much higher and wider an image of the `actual` size is than the crop."""
    message = [f"{op}: an image of ", actual[0], "x", actual[1], " is smaller than the crop. "]
    slack = actual - sides
    return checked(slack, slack >= 0, *message, "Put `resize_small` before it.")


def _crop(image: tf.Tensor, corner: tf.Tensor, sides: list[Any]) -> tf.Tensor:
    crop = tf.slice(image, tf.pad(corner, [[0, 1]]), [*sides, -1])
    crop.set_shape([*(side if isinstance(side, int) else None for side in sides), image.shape[-1]])
    return crop
