"""Writes the stored form of the Keras layer: python -m tests.integrations.keras_fixture

Run it with the oldest supported TensorFlow, and only for a new version of that form.
"""

import pathlib
import tempfile

import keras

import tfpp.keras
from tests import support
from tests.deployment import released

FIXTURES = support.ROOT / "tests" / "fixtures" / "keras"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        text = keras.Input((), dtype="string")
        layer = tfpp.keras.Preprocess(released.export_pp(pathlib.Path(folder)))
        path = FIXTURES / f"version{layer.get_config()['version']}.keras"
        keras.Model(text, layer(text)).save(path)
