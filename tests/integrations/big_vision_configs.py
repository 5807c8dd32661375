"""Counts the configs of big_vision whose every string builds, and whose `input` gives batches.

    BIG_VISION=path/to/checkout python -m tests.integrations.big_vision_configs

Small local files replace those on Google Cloud Storage, and made-up examples replace the data sets.
"""

import importlib
import inspect
import os
import pathlib
import re
import tempfile
import warnings
from collections.abc import Mapping

import ml_collections

import tfpp
from tests import support
from tests.integrations import fake_datasets, real_big_vision
from tests.zoo import made

_PP_KEY = re.compile(r"pp(_(?!modules)\w+)?")
_ARGUMENTS = {"big_vision.configs.transfer": ["model=vit-i21k-augreg-b/32"]}


def strings_in(value, key=""):
    if isinstance(value, (Mapping, ml_collections.ConfigDict)):
        for name, item in value.items():
            yield from strings_in(item, key if _PP_KEY.fullmatch(key) else str(name))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from strings_in(item, key)
    elif isinstance(value, str) and _PP_KEY.fullmatch(key):
        yield value


def configs():
    """Yields each config's name, and itself or the error of its own `get_config`."""
    root = pathlib.Path(real_big_vision.CHECKOUT)
    for path in sorted(root.glob("big_vision/configs/**/*.py")):
        if "\ndef get_config(" not in path.read_text():
            continue
        name = ".".join(path.relative_to(root).with_suffix("").parts)
        try:
            get_config = importlib.import_module(name).get_config
            parameters = inspect.signature(get_config).parameters.values()
            required = ["" for parameter in parameters if parameter.default is parameter.empty]
            found = get_config(*_ARGUMENTS.get(name, required))
        except Exception as error:
            found = error
        yield name.removeprefix("big_vision.configs."), found


def use_local_files(pp):
    files = dict.fromkeys(["c4_en", "mc4", "t5", "gemma"], made.small_sentencepiece_bpe())
    files["oi"] = support.mask_encoder()
    for path in re.findall(r"gs://[\w./-]+\.txt", pp):
        files[path] = support.hub("google-bert/bert-base-uncased", "vocab.txt")
    os.environ["TFPP_FILES"] = ",".join(f"{name}={path}" for name, path in files.items())


def load(section):
    """Takes a batch from the section as it stands, but for its size."""
    section = {**section.to_dict(), "batch_size": 4}
    is_mixture = "name" not in section["data"]
    sources = [section[key]["data"] for key in section["data"]] if is_mixture else [section["data"]]
    with tempfile.TemporaryDirectory() as root:
        os.environ["TFDS_DATA_DIR"] = root
        named = [(source["name"], source.get("split", "")) for source in sources]
        if unknown := fake_datasets.write(pathlib.Path(root), named):
            raise LookupError(f"no made-up data for {sorted(unknown)}")
        with tfpp.iterate(section) as batches:
            next(batches)


def main():
    built = runnable = loaded = 0
    for name, config in configs():
        strings = config if isinstance(config, Exception) else sorted(set(strings_in(config)))
        if isinstance(strings, Exception) or not strings:
            print(f"{name}: not counted: {strings or 'no strings'!r:.100}")
            continue
        runnable += 1
        try:
            use_local_files("|".join(strings))
            for pp in strings:
                tfpp.get_preprocess_fn(pp)
            built += 1
            if "input" not in config:
                raise LookupError("no input section")
            load(config.input)
            loaded += 1
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {error!s:.300}", flush=True)
    print(f"{built} of {runnable} configs build, and {loaded} of those give batches.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with real_big_vision.importable():
        main()
