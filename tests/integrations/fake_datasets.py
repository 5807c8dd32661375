"""Makes small TFDS folders of made-up examples, with the features of big_vision's data sets."""

import ast
import pathlib
import re
import types

import numpy as np

from tests.integrations import real_big_vision
from tests.reading import tfds_folders as tfds

_LABELLED = {"image": tfds.image(), "label": tfds.LABEL}
_DESCRIBED = {
    **dict.fromkeys(
        "imagenet2012 imagenette cifar10 cifar100 food101 oxford_flowers102".split(), _LABELLED
    ),
    "downsampled_imagenet": {"image": tfds.image()},
    "coco_captions": tfds.COCO_CAPTIONS,
}


def _nested(value):
    if isinstance(value, dict):
        is_described = "pythonClassName" in value
        return value if is_described else tfds.features({k: _nested(v) for k, v in value.items()})
    return tfds.tensor(np.dtype(value).name)


# Enough of tfds.features to evaluate the descriptions in big_vision's own builders.
_FEATURES = types.SimpleNamespace(
    FeaturesDict=_nested,
    Sequence=lambda inner, length=None: tfds.sequence(_nested(inner), length or -1),
    Text=lambda: tfds.TEXT,
    Image=lambda shape=(None, None, 3), **_: tfds.image(shape[-1]),
    Scalar=lambda dtype: _nested(dtype),
    Tensor=lambda shape, dtype: tfds.tensor(np.dtype(dtype).name, *shape),
    ClassLabel=lambda **_: tfds.LABEL,
    BBoxFeature=lambda: tfds.BOX,
)


def _described(name):
    if name in _DESCRIBED:
        return _DESCRIBED[name]
    # TFDS names a data set after its builder's class.
    spelling = re.compile(rf"^class {name.replace('_', '')}\(", re.IGNORECASE | re.MULTILINE)
    for path in pathlib.Path(real_big_vision.CHECKOUT).glob("big_vision/datasets/*/*.py"):
        source = path.read_text()
        for node in ast.walk(ast.parse(source)) if spelling.search(source) else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("FeaturesDict"):
                names = {"tfds": types.SimpleNamespace(features=_FEATURES), "np": np}
                return eval(ast.unparse(node), names)["featuresDict"]["features"]
    return None


def _stored(described, key, depth=0):
    """Yields an example's keys and values. Every sequence has two items."""
    kind, content = list(described.items())[1]
    if kind == "featuresDict":
        for name, inner in content["features"].items():
            yield from _stored(inner, f"{key}/{name}".lstrip("/"), depth)
    elif kind == "sequence":
        yield from _stored(content["feature"], key, depth + 1)
    else:
        dtype, sizes = content.get("dtype", "int"), content.get("shape", {}).get("dimensions", ())
        if kind == "image":
            item = [tfds.encoded(np.full((24, 32, int(sizes[-1])), 255).squeeze(), "JPEG")]
        elif kind == "boundingBox":
            item = [0.1, 0.1, 0.9, 0.9]
        else:
            value = (
                "a cat" if kind == "text" or dtype == "string" else 0.5 * ("float" in dtype) or 1
            )
            item = [value] * int(np.prod([abs(int(size)) for size in sizes]))
        yield f"{key}/ragged_flat_values" if depth > 1 else key, item * 2**depth
        yield from ((f"{key}/ragged_row_lengths_{n}", [2] * 2 ** (n + 1)) for n in range(depth - 1))


def write(root, sources):
    """Takes pairs of a name and a split. Returns the names that it has no description for."""
    splits = {}
    for name, split in sources:
        sizes = splits.setdefault(name, {})
        for term in split.split("+"):
            bounds = map(int, re.findall(r"[\[:]-?([\d_]+)(?=[\]:])", term))
            part = term.partition("[")[0].strip()
            sizes[part] = max([sizes.get(part, 100), *(bound + 100 for bound in bounds)])
    unknown = set()
    for name, sizes in splits.items():
        folder, _, version = name.partition(":")
        if (described := _described(folder.split("/")[0])) is None:
            unknown.add(name)
            continue
        example = dict(_stored(tfds.features(described), ""))
        shards = {part: [[example] * size] for part, size in sizes.items()}
        tfds.write(root, folder, described, shards, version=version.replace("*", "0") or "1.0.0")
    return unknown
