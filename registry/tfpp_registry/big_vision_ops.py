"""The ops of big_vision that tfpp lacks, so that their names get a useful error."""

from __future__ import annotations

_BY_MODULE = {
    "ops_image": "convert_to_video",
    "ops_text": "clip_i1k_label_names i21k_label_names",
    "proj.clippo.pp_ops": "render_unifont",
    "proj.givt.pp_ops": "bin_nyu_depth",
    "proj.paligemma.robustness": "random_jpeg resize_r",
    "proj.paligemma.video": "video_choice video_decode video_ensure_shape video_replicate_img",
    "proj.uvim.pp_ops": (
        "coco_panoptic crop_box det_fliplr inception_box make_canonical nyu_depth nyu_eval_crop "
        "randu rgb_to_grayscale_to_rgb"
    ),
}

# Each op's module under big_vision.pp.
MODULES = {name: module for module, names in _BY_MODULE.items() for name in names.split()}


def how_to_borrow(name: str) -> str:
    """Returns the error message for a config string that names one of these ops."""
    return (
        f"Unknown op {name!r}: it is an op of big_vision that tfpp lacks. With big_vision on the "
        f"Python path, call tfpp.big_vision.borrow({name!r}) first, say in the config file."
    )
