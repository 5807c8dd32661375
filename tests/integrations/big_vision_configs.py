"""Counts the configs of big_vision whose every string builds in tfpp.

    BIG_VISION=path/to/checkout python -m tests.integrations.big_vision_configs

Small local files stand in for those on Google Cloud Storage.
"""

import importlib
import inspect
import os
import pathlib
import re
import warnings
from collections.abc import Mapping

import ml_collections

import tfpp
from tests import support
from tests.integrations import real_big_vision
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
    """Yields each config's name, and its strings or the error of its own `get_config`."""
    root = pathlib.Path(real_big_vision.CHECKOUT)
    for path in sorted(root.glob("big_vision/configs/**/*.py")):
        if "\ndef get_config(" not in path.read_text():
            continue
        name = ".".join(path.relative_to(root).with_suffix("").parts)
        try:
            get_config = importlib.import_module(name).get_config
            parameters = inspect.signature(get_config).parameters.values()
            required = ["" for parameter in parameters if parameter.default is parameter.empty]
            config = get_config(*_ARGUMENTS.get(name, required))
            found = sorted(set(strings_in(config)))
        except Exception as error:
            found = error
        yield name.removeprefix("big_vision.configs."), found


def build(pp):
    files = dict.fromkeys(["c4_en", "mc4", "t5", "gemma"], made.small_sentencepiece_bpe())
    files["oi"] = support.mask_encoder()
    for path in re.findall(r"gs://[\w./-]+\.txt", pp):
        files[path] = support.hub("google-bert/bert-base-uncased", "vocab.txt")
    os.environ["TFPP_FILES"] = ",".join(f"{name}={path}" for name, path in files.items())
    tfpp.get_preprocess_fn(pp)


def main():
    built = runnable = 0
    for name, strings in configs():
        if isinstance(strings, Exception) or not strings:
            print(f"{name}: not counted: {strings or 'no strings'!r:.100}")
            continue
        runnable += 1
        try:
            for pp in strings:
                build(pp)
            built += 1
        except tfpp.ConfigError as error:
            print(f"{name}: {error!s:.100}")
    print(f"{built} of {runnable} configs build.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with real_big_vision.importable():
        main()
