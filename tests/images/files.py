"""Image files of every format and colour mode, and model folders, for the tests on images."""

import functools
import io
import json
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps


def picture(height, width, seed=0):
    """Smooth shades under sharp blocks and noise, so that every filter rounds and overshoots."""
    rng = np.random.default_rng([seed, height, width])
    y, x = np.mgrid[:height, :width]
    shades = np.stack([np.sin(y / 9 + x / 17), np.cos(x / 5), np.sin(y / 23)], -1) * 110 + 128
    blocks = rng.choice([-255, 0, 0, 255], (height // 7 + 1, width // 5 + 1, 1))[y // 7, x // 5]
    return np.clip(shades + blocks + rng.normal(0, 20, shades.shape), 0, 255).astype(np.uint8)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def opened(file):
    """Opens a file as transformers' `load_image` does."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F], tags[0x0112] = "A camera", orientation
    return tags


def bmp(height, width, bits, data, compression=0, after_header=b"", header_size=40):
    """A BMP that Pillow reads but cannot write. `after_header` holds the palette or the masks."""
    info = struct.pack("<IiiHHI20x", header_size, width, height, 1, bits, compression)
    start = 14 + len(info) + len(after_header)
    return b"BM" + struct.pack("<I4xI", start + len(data), start) + info + after_header + data


def _unusual_bmps():
    noise = np.random.default_rng(0).bytes
    runs8 = bytes([3, 7, 0, 3, 1, 2, 3, 0, 0, 0, 2, 9, 0, 2, 2, 1, 2, 5, 0, 0, 6, 1, 0, 1])
    runs4 = bytes([5, 0x1F, 1, 0x20, 0, 0, 0, 4, 0x12, 0x34, 2, 0x56, 0, 1])
    rgb565 = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    rgba = struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    return {
        "BMP of 4 bits": bmp(3, 7, 4, noise(12), after_header=noise(64)),
        "BMP in runs of 8 bits": bmp(4, 6, 8, runs8, 1, noise(1024)),
        "BMP in runs of 4 bits": bmp(2, 6, 4, runs4, 2, noise(64)),
        "BMP of 5-5-5 bits": bmp(9, 11, 16, noise(216)),
        "BMP of 5-6-5 bits": bmp(9, 11, 16, noise(216), 3, rgb565),
        "BMP from the top down": bmp(-5, 3, 24, noise(60)),
        "BMP with alpha": bmp(5, 3, 32, noise(60), 3, rgba, header_size=56),
    }


@functools.cache
def every_kind():
    """Returns files by a description: each format in each mode, with animations and EXIF."""
    rgb = Image.fromarray(picture(37, 53))
    rgba = Image.fromarray(np.dstack([picture(37, 53), picture(37, 53, 1)[..., 0]]))
    images = {mode: rgba.convert(mode) for mode in ("RGB", "RGBA", "L", "LA", "1", "CMYK")}
    images["P"], images["P of 9"], images["PA"] = rgb.quantize(), rgb.quantize(9), rgba.quantize(50)
    images["I;16"] = Image.fromarray(np.array(images["L"], np.uint16) * 2)
    frames = {"save_all": True, "append_images": [rgb.rotate(9)]}
    ways = [
        ("JPEG", {}, "RGB L CMYK"),
        ("JPEG", {"progressive": True, "subsampling": 1}, "RGB"),
        ("PNG", {}, "RGB RGBA L LA 1 P PA I;16"),
        ("PNG", {"transparency": 3}, "L P"),
        ("PNG", frames, "RGB"),
        ("WEBP", {}, "RGB RGBA"),
        ("WEBP", {"lossless": True}, "RGB RGBA"),
        ("WEBP", frames, "RGB RGBA"),
        ("GIF", {}, "P L 1"),
        ("GIF", {"transparency": 3, "interlace": False}, "P"),
        ("GIF", frames, "RGB"),
        ("BMP", {}, "RGB RGBA L 1 P"),
    ]
    files = {
        " ".join([kind, mode, *options]): saved(images[mode], kind, **options)
        for kind, options, modes in ways
        for mode in modes.split()
    }
    files.update({f"{kind} of 9 colours": saved(images["P of 9"], kind) for kind in ("PNG", "BMP")})
    files["GIF with many codes"] = saved(picture(150, 130), "GIF")
    inset = bytearray(files["GIF P"])
    inset[6:10] = struct.pack("<HH", 60, 41)
    files["GIF smaller than its screen"] = bytes(inset)
    for orientation in range(10):
        tags = exif(orientation, "<>"[orientation % 2])
        files[f"JPEG turned {orientation}"] = saved(rgb, "JPEG", exif=tags)
    files.update({f"{kind} turned 6": saved(rgb, kind, exif=exif(6)) for kind in ("PNG", "WEBP")})
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    files.update({f"{kind} turned by XMP": saved(rgb, kind, xmp=xmp) for kind in ("JPEG", "WEBP")})
    files["JPEG whose EXIF overrules XMP"] = saved(rgb, "JPEG", xmp=xmp, exif=exif(1))
    return {**files, **_unusual_bmps()}


def _png_of_samples(samples, bits, transparent):
    """A grey or RGB PNG of any depth with a transparent colour, which Pillow cannot write."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    height, width, channels = samples.shape
    digits = samples.reshape(height, -1, 1) >> np.arange(bits)[::-1] & 1
    rows = np.pad(np.packbits(digits.reshape(height, -1), 1), [(0, 0), (1, 0)])
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, bits, channels - 1),
        b"tEXt": b"Comment\0This is no tRNS chunk.",
        b"tRNS": struct.pack(f">{channels}H", *[transparent] * channels),
        b"IDAT": zlib.compress(rows.tobytes()),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*item) for item in chunks.items())


@functools.cache
def transparent_kinds():
    """Returns files by a description: each way in which a format has transparency."""
    places = np.arange(48 * 48).reshape(48, 48, 1) // 6
    indexed = Image.fromarray((places[..., 0] % 4).astype(np.uint8))
    # Entry 3 repeats the colour of entry 1, and the unused entry 4 that of entry 2.
    indexed.putpalette([9, 9, 9, 200, 0, 0, 0, 0, 200, 200, 0, 0, 0, 0, 200])
    extensions = {"comment": b",;!" * 200, "loop": 0, "optimize": False}
    files = {
        f"{kind} without entry {index}": saved(indexed, kind, transparency=index, **extensions)
        for kind in ("PNG", "GIF")
        for index in (0, 1, 4)
    }
    local = {"include_color_table": True, "optimize": False}
    files["GIF with a frame's own palette"] = saved(indexed, "GIF", transparency=2, **local)
    files["PNG without two entries"] = saved(indexed, transparency=b"\0\xff\0")
    files["PNG with a half-clear entry"] = saved(indexed, transparency=b"\xff\x80")
    for bits, channels, value in [(1, 1, 0), (1, 1, 1), (2, 1, 0), (4, 1, 3), (8, 1, 7), (8, 3, 7)]:
        samples = np.tile(places % 2**bits, channels)
        files[f"PNG of {channels}x{bits} without {value}"] = _png_of_samples(samples, bits, value)
    files["PNG of 1x16"] = _png_of_samples(places, 16, 7)
    files["PNG of 3x16"] = _png_of_samples(np.tile(places % 256 * 257, 3), 16, 7 * 257)
    others = ("PNG RGBA", "PNG LA", "PNG PA", "WEBP RGBA", "BMP with alpha", "GIF P", "PNG RGB")
    return {**files, **{name: every_kind()[name] for name in others}}


def model_folder(folder, processor, **settings):
    """Writes a model whose image processor is the class `processor`, such as "Siglip"."""
    folder.mkdir(exist_ok=True)
    content = {"image_processor_type": f"{processor}ImageProcessor", **settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(content))
    return str(folder)
