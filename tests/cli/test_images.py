"""What the commands say and draw about images."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpp
from tests import config_cases, support
from tests.images.files import every_kind, model_folder, picture, saved
from tests.marks import exhaustive, slow
from tfpp.cli import image_grid
from tfpp.data.schema.columns import to_columns
from tfpp.op.building import KnownFacts

READ = "read_file('image')"


@pytest.fixture
def photos(write):
    files = {"a.jpg": every_kind()["JPEG turned 6"], "b.png": saved(picture(40, 30))}
    return write(
        "in.jsonl", [{"image": write(*file), "text": "Two $cats$"} for file in files.items()]
    )


@pytest.mark.slow
def test_show_describes_and_draws_each_example_after_each_op(command, photos, tmp_path):
    arguments = ["show", "--pp", f"{READ}|decode", photos, "--examples", 2, "-o", "grid.svg"]
    out, size = command(*arguments).out, len(every_kind()["JPEG turned 6"])
    assert f"<JPEG of 37 × 53, EXIF orientation 6, {size:,} bytes>" in out
    assert "image  uint8[37, 53, 3]\n    from 0 to 255, with a mean of 1" in out
    assert len(out.splitlines()) < 40

    drawn = (tmp_path / "grid.svg").read_text()
    assert drawn.count("<image ") == drawn.count("Two $cats$") == 4
    assert drawn.count("image: 40 × 30") == 2 and "<!-- decode -->" in drawn
    assert "pass --overwrite" in command(*arguments).error
    assert "nothing to draw" in command("show", "--pp=", photos, "-o", "no.png").error


@pytest.mark.exhaustive
def test_show_draws_floats_as_a_png(command, photos, tmp_path):
    pp = f"{READ}|decode|resize(24)|value_range(0, 1)"
    out = command("show", "--pp", pp, photos, "-o", "grid.png").out
    assert "image  float32[24, 24, 3]\n    from 0" in out
    assert Image.open(tmp_path / "grid.png").width > 600


@pytest.mark.parametrize(
    ("class_name", "settings"),
    [
        exhaustive("ViT", {"size": [56, 84]}),
        slow("Siglip2", {"patch_size": 14, "max_num_patches": 24}),
        slow("Qwen2VL", {"image_mean": 0.5, "image_std": 0.5}),
        (None, {}),
    ],
)
def test_patches_are_drawn_as_the_image_that_they_came_from(class_name, settings, tmp_path):
    pp = f"process_image({model_folder(tmp_path, class_name, **settings)!r})|drop('image')"
    pp = pp if class_name else "decode|patchify(14)"
    image = picture(56, 84)
    batch = tfpp.get_preprocess_fn(pp, batched=True)({"image": tf.constant([saved(image)])})
    (panel,) = image_grid.make_panels(to_columns(batch), KnownFacts(), {})
    ((drawn,),) = panel.images.values()
    assert np.abs(drawn * 255 - image).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("op", ["decode|resize(20)|value_range(0, 1)", "process_image('.')"])
def test_stats_counts_formats_sizes_and_failures(op, command, write, tmp_path):
    model_folder(tmp_path, "ViT", image_mean=0, image_std=1)
    files = [saved(picture(20 + 10 * n, 30), "JPEG" if n % 3 else "PNG") for n in range(6)]
    files += [every_kind()["JPEG turned 6"], b"Not found", files[0][:200], b"<html>"]
    rows = [{"image": write(f"{n}.jpg", file), "label": n} for n, file in enumerate(files)]
    result = command("stats", "--pp", f"{READ}|{op}", write("in.jsonl", rows))
    assert result.status == 0, result.err
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert {
        "Formats 5 JPEG, 3 PNG, 2 unknown",
        "Heights min=20 p1=20 p50=50 p99=70 max=70",
        "Widths min=30 p1=30 p50=30 p99=37 max=37",
        "Turned by EXIF 1 of 10",
        "Failed to decode 3 of 10, whose examples the other figures leave out",
        "2 a file is not a JPEG, PNG, WebP, GIF or BMP image, or its header is damaged",
        "Examples 10 in, 7 rows out",
    } <= set(lines)
    assert "from 0 to 1, with a mean of 0.5" in result.out


@pytest.mark.parametrize(
    ("pp", "warns"),
    [
        ("decode|resize(8)|value_range|vgg_value_range", True),
        slow("decode|value_range(0, 1)|resize(8)|flip_lr|value_range(-1, 1)", True),
        slow("process_image('.', outkey='image', channels_last=True)|clip_value_range", True),
        ("decode|resize(8)|value_range(0, 1)|value_range(-1, 1, 0, 1)", False),
        slow("decode|resize(8)|value_range(0, 1)|vgg_value_range(0.5, 0.25)", False),
        slow("decode|resize(8)|value_range(0, 255)|vgg_value_range", False),
    ],
)
def test_check_notices_a_second_normalization(pp, warns, command, tmp_path):
    model_folder(tmp_path, "ViT")
    result = command("check", "--strict", "--pp", pp, "--fields=image")
    assert ("is normalized already" in result.err, result.status) == (warns, int(warns))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lit", pytest.param("paligemma", marks=pytest.mark.exhaustive)])
def test_the_configs_run_on_their_sample(name, command, monkeypatch):
    monkeypatch.chdir(support.ROOT)
    case = config_cases.BY_NAME[name]
    rows = command("run", "--config", case.flag.replace("res=0", "res=16")).examples
    assert np.shape([row["image"] for row in rows]) == (8, 16, 16, 3)
