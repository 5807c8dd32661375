"""Decoding files of every kind, against Pillow."""

import io
import pathlib
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb

import tfpp
from tests import support
from tests.images.files import (
    bmp,
    every_kind,
    model_folder,
    opened,
    picture,
    saved,
    transparent_kinds,
)
from tfpp.ops.images.headers import FORMATS, read_headers
from tfpp.ops.images.pillow_decoding import decode_as_pillow, decode_checked

pytestmark = pytest.mark.filterwarnings("ignore:Palette images")


def traced(function):
    return tf.function(function, [tf.TensorSpec([], tf.string)], autograph=False)


def op(pp, engine="auto"):
    """Returns a function from a file to its pixels. It runs eagerly, which saves tracing."""
    preprocess = tfpp.get_preprocess_fn(pp, engine=engine)
    return lambda file: preprocess({"image": file, "_seed": np.int64(3)})["image"]


def differing(ours, theirs, files):
    return [name for name, file in files.items() if not np.array_equal(ours(file), theirs(file))]


def test_every_kind_of_file_gives_pillows_pixels():
    assert not differing(traced(decode_as_pillow), opened, every_kind())


def test_on_white_is_what_a_processor_makes_of_an_open_image():
    def theirs(file):
        return convert_to_rgb(ImageOps.exif_transpose(Image.open(io.BytesIO(file))), True)

    files = {**every_kind(), **transparent_kinds()}
    del files["PNG of 1x4 without 3"]  # Pillow scales its samples, but not its transparent colour.
    assert not differing(
        lambda file: decode_checked(tf.constant(file), on_white=True), theirs, files
    )


def test_headers_give_the_format_and_the_upright_size():
    files = list(every_kind().values())
    headers = read_headers(tf.constant(files))
    assert headers.upright_size.numpy().tolist() == [[*opened(file).size[::-1]] for file in files]
    expected = [Image.open(io.BytesIO(file)).format for file in files]
    assert [FORMATS[number].upper() for number in headers.format] == expected


@pytest.mark.exhaustive
def test_a_photograph_in_each_orientation():
    paths = pathlib.Path(support.published("exif")).glob("*.jpg")
    files = {path.name: path.read_bytes() for path in paths}
    assert len(files) == 9 and not differing(op("decode(3, True, upright=True)"), opened, files)


def test_decode_leaves_a_photograph_as_it_is_stored():
    assert op("decode")(every_kind()["JPEG turned 6"]).shape == (37, 53, 3)


def usual_files():
    """Those that TensorFlow's own decoders can be made to read as Pillow does."""
    unusual = ("turned", "I;16", "GIF P transparency", "screen", "BMP 1", "bits", "with alpha")
    return {name: file for name, file in every_kind().items() if not any(map(name.count, unusual))}


def test_decode_gives_three_channels_of_any_format_without_the_kernel():
    decode = traced(op("decode(precise=True)", "portable"))
    assert decode.get_concrete_function().output_shapes.as_list() == [None, None, 3]
    assert not differing(decode, opened, usual_files())


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (4, "RGBA")])
def test_decode_converts_to_other_channels(channels, mode):
    decode = op(f"decode({channels})")
    for name in ("WEBP RGB", "WEBP RGBA lossless", "GIF P", "BMP P", "PNG RGBA"):
        file = every_kind()[name]
        expected = np.atleast_3d(Image.open(io.BytesIO(file)).convert(mode)).astype(int)
        assert np.abs(decode(file).numpy() - expected).max() <= (channels == 1), name


def test_decoding_only_a_box_takes_any_format():
    crop = op("decode_jpeg_and_inception_crop(area_min=20, area_max=50)")
    for name in ("PNG RGBA", "WEBP RGB", "GIF P", "BMP P"):
        box, whole = crop(every_kind()[name]).numpy(), np.array(opened(every_kind()[name]))
        windows = np.lib.stride_tricks.sliding_window_view(whole, box.shape)
        assert (windows == box).all((2, 3, 4, 5)).any() and box.size <= whole.size / 2, name


def test_an_image_column_of_hugging_face():
    column = {"bytes": saved(picture(4, 5)), "path": "a.png"}
    assert support.run("decode", image=column)["image"] == picture(4, 5).tolist()


def huge_files():
    """Small files that claim to be 12,000 by 12,000. Only their headers are sound."""
    small, side = picture(8, 8), 12_000
    jpeg, png, gif = (bytearray(saved(small, kind)) for kind in ("JPEG", "PNG", "GIF"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into("<HH", gif, 6, side, side)
    lossy, lossless = (bytearray(saved(small, "WEBP", lossless=flag)) for flag in (False, True))
    struct.pack_into("<HH", lossy, 26, side, side)
    struct.pack_into("<I", lossless, 21, (side - 1) * (1 + 2**14))
    extended = bytearray(every_kind()["WEBP RGBA"])
    extended[24:30] = (side - 1).to_bytes(3, "little") * 2
    bitmaps = [bmp(side, side, 24, b""), bmp(-side, side, 24, b"")]
    return [*map(bytes, (jpeg, png, gif, lossy, lossless, extended)), *bitmaps]


@pytest.mark.parametrize("pp", ["decode", "decode_jpeg_and_inception_crop", "process_image"])
def test_files_that_are_too_large_or_no_image_are_refused(pp, tmp_path):
    if pp == "process_image":
        pp = f"process_image({model_folder(tmp_path, 'ViT')!r}, outkey='image')"
    decode = op(pp) if pp.startswith("decode_jpeg") else traced(op(pp))
    for file in huge_files():
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"144000000 pixels.*89,478,485"):
            decode(file)
    for file in (b"", b"cat.jpg", b"<html>Not found</html>"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="not a JPEG, PNG, WebP"):
            decode(file)
    for name in ("JPEG RGB", "PNG RGB", "WEBP RGB", "GIF P", "BMP RGB"):
        with pytest.raises(tf.errors.InvalidArgumentError):
            decode(every_kind()[name][:300])


def test_the_limit_can_be_moved():
    file = every_kind()["PNG RGB"]
    assert op(f"decode(max_pixels={37 * 53})")(file).shape == (37, 53, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="raise max_pixels"):
        op(f"decode(max_pixels={37 * 53 - 1})")(file)


@pytest.mark.parametrize("pp", ["decode(upright=True)", "process_image('anywhere')"])
def test_the_portable_engine_refuses_what_needs_the_kernel(pp):
    with pytest.raises(tfpp.ConfigError, match="portable engine does not support"):
        tfpp.get_preprocess_fn(pp, engine="portable")


def test_read_file_takes_relative_and_absolute_paths(tmp_path):
    (tmp_path / "é.png").write_bytes(b"\xff1")
    pp = f"read_file('image', {str(tmp_path)!r})"
    assert support.run(pp, image="é.png") == {"image": b"\xff1"}
    assert support.run(pp, image=["é.png", str(tmp_path / "é.png")]) == {"image": [b"\xff1"] * 2}
    with pytest.raises(tf.errors.NotFoundError, match=r"other\.png"):
        support.run(pp, image="other.png")
