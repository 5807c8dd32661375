"""Loads exports in a new process, and prints what each gives: load_exports.py TEXTS FOLDER...

tfpp is imported only once a model turns out to need it.
"""

import json
import os
import sys

import tensorflow as tf


def result_of(folder, texts):
    model = tf.saved_model.load(folder)
    try:
        outputs = model.signatures["serving_default"](text=texts)
    except tf.errors.InvalidArgumentError as error:
        return error.message
    return {key: value.numpy().tolist() for key, value in outputs.items() if key != "text"}


def main(texts, *folders):
    results = {}
    for folder in folders:
        try:
            result = result_of(folder, tf.constant(json.loads(texts)))
        except (RuntimeError, tf.errors.NotFoundError) as error:
            assert "TfppTokenize" in str(error) and "tfpp" not in sys.modules
            import tfpp  # noqa: F401

            result = result_of(folder, tf.constant(json.loads(texts)))
        imported = [name for name in ("tfpp", "tensorflow_text") if name in sys.modules]
        results[os.path.basename(folder)] = {"result": result, "imported": imported}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
