import tensorflow as tf

from tests.ops.cases import Case
from tests.ops.cases.big_vision import captioned_images
from tests.support import ROOT


def boxed_images():
    return {**captioned_images(), "bbox": tf.constant([[0.1, 0.2, 0.8, 0.7]] * 4)}


def paths():
    return {"path": tf.ragged.constant([["LICENSE"], [], ["pyproject.toml", __file__]])}


CASES = [
    Case(f"read_file('path', {str(ROOT)!r})", paths),
    Case(
        "process_image('hf://microsoft/resnet-50', settings={'size': 4})|keep('pixel_values')",
        captioned_images,
    ),
    Case(
        "decode|resize_to_sequence(4, 9)|central_crop_to_sequence(2, 6)|patchify(2)|flatten",
        captioned_images,
    ),
    Case(
        "decode|resize(5)|draw_bbox|stack_images(['image', 'image'])|tuplify(['bbox'], 'boxes')"
        "|flatten",
        boxed_images,
    ),
    Case(
        "decode(outkey='objects/mask')|copy('bbox', 'objects/bbox')"
        "|copy('text', 'objects/refs/sentence')|refcoco_mask2str({mask_encoder})|keep('suffix')",
        boxed_images,
    ),
]
