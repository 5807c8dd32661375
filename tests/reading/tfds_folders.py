"""Writes folders in TFDS's layout, with descriptions of features as TFDS words them."""

import io
import json

import numpy as np
from PIL import Image

from tests.reading.saving import save


def _feature(name, key, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", key: content}


def _shape(sizes):
    return {"dimensions": [str(size or -1) for size in sizes]} if sizes else {}


def features(inner):
    return _feature("features_dict.FeaturesDict", "featuresDict", features=inner)


def sequence(inner, length=-1):
    inner = inner if "pythonClassName" in inner else features(inner)
    return _feature("sequence_feature.Sequence", "sequence", feature=inner, length=str(length))


def tensor(dtype, *sizes, encoding="none", **more):
    content = {"shape": _shape(sizes), "dtype": dtype, "encoding": encoding, **more}
    return _feature("tensor_feature.Tensor", "tensor", **content)


def image(channels=3, dtype="uint8"):
    shape = _shape([None, None, channels])
    return _feature("image_feature.Image", "image", shape=shape, dtype=dtype)


TEXT = _feature("text_feature.Text", "text")
LABEL = _feature("class_label_feature.ClassLabel", "classLabel", numClasses="1000")
BOX = _feature("bounding_boxes.BBoxFeature", "boundingBox", shape=_shape([4]), dtype="float32")


def encoded(pixels, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels)).save(file, format)
    return file.getvalue()


def grey_jpeg(level):
    return encoded(np.full((40 + level % 9, 56, 3), level % 256), "JPEG")


def write(root, name, described, splits, stored="tfrecord", version="1.0.0"):
    """`splits` holds lists of shards, which are lists of flat examples."""
    folder, dataset = root / name / version, name.split("/")[0]
    folder.mkdir(parents=True)
    for split, shards in splits.items():
        for number, shard in enumerate(shards):
            save(folder / f"shard.{stored}", shard, group=1)
            final = f"{dataset}-{split}.{stored}-{number:05}-of-{len(shards):05}"
            (folder / f"shard.{stored}").rename(folder / final)
    lengths = {split: [str(len(shard)) for shard in shards] for split, shards in splits.items()}
    listed = [{"name": split, "shardLengths": sizes} for split, sizes in lengths.items()]
    info = {"name": dataset, "fileFormat": stored, "splits": listed, "version": version}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(features(described)))
    return str(folder)


def imagenet(root, name="imagenet2012", **counts):
    """Each image is as grey as its label."""
    described = {"image": image(), "label": LABEL, "file_name": TEXT}
    splits = {}
    for split, count in counts.items():
        examples = [{"image": grey_jpeg(n), "label": n, "file_name": f"{n}"} for n in range(count)]
        splits[split] = [examples[: count // 3], examples[count // 3 :]]
    return write(root, name, described, splits, version="5.1.0")


_OBJECTS = {"bbox": BOX, "label": LABEL, "is_crowd": tensor("bool")}
COCO_CAPTIONS = {
    "image": image(),
    "image/id": tensor("int64"),
    "image/filename": TEXT,
    "captions": sequence({"text": tensor("string"), "id": tensor("int64")}),
    "objects": sequence({**_OBJECTS, "id": tensor("int64"), "area": tensor("int64")}),
}


def coco_captions(root, **counts):
    def example(n):
        numbers = dict.fromkeys(["label", "is_crowd", "id", "area"], [1] * (n % 3))
        return {
            "image": grey_jpeg(n),
            "image/id": n,
            "image/filename": f"{n}.jpg",
            "captions/text": ["a cat", "the dog ran"],
            "captions/id": [0, 1],
            "objects/bbox": [0.5] * 4 * (n % 3),
            **{f"objects/{key}": value for key, value in numbers.items()},
        }

    splits = {split: [list(map(example, range(count)))] for split, count in counts.items()}
    return write(root, "coco_captions/2014", COCO_CAPTIONS, splits, version="1.1.0")
