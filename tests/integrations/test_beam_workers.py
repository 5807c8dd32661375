"""Users' own ops reach a process that has none of their modules."""

import importlib
import pickle
import shutil
import sys

import pytest

import tfpp
from tests.deployment.processes import run_python
from tfpp.integrations.beam_workers import PicklableOps
from tfpp.tokenizers.sources.bundles import recording

OPS = """
import tensorflow as tf
from tfpp import op
from my_project import helpers
from my_project.helpers import SUFFIX

@op.register("shout")
def shout():
    def run(text):
        if tf.strings.length(text) > 2:  # only AutoGraph can trace this
            text = helpers.upper(text)
        return text + SUFFIX

    return op.on_feature(run, "text", "text")
"""
HELPERS = """
import tensorflow as tf
SUFFIX = "!"
def upper(text):
    return tf.strings.upper(text)
"""
WORKER = """
import pickle
import tensorflow as tf
from tfpp.run.function import make_function
plan = pickle.load(open("shipped", "rb")).build()
texts = tf.data.Dataset.from_tensor_slices({"text": ["a", "cat"]}).map(make_function(plan))
print([example["text"] for example in texts.as_numpy_iterator()])
"""


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Returns a function that imports the op from a package, packs it, and deletes the package."""

    def run(helpers):
        package = tmp_path / "launcher/my_project"
        package.mkdir(parents=True)
        for name, text in {"__init__": "", "ops": OPS, "helpers": helpers}.items():
            (package / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(package.parent)
        importlib.import_module("my_project.ops")
        with recording() as recorder:
            shipped = PicklableOps("shout", recorder.bundle(), "auto")
        shutil.rmtree(package)
        return shipped

    yield run
    del tfpp.Registry.global_registry()["preprocess_ops.shout"]
    for name in ("my_project", "my_project.ops", "my_project.helpers"):
        del sys.modules[name]


@pytest.mark.slow
def test_an_op_of_an_imported_module_is_sent_along(ship, tmp_path):
    (tmp_path / "shipped").write_bytes(pickle.dumps(ship(HELPERS)))
    assert run_python("-c", WORKER, cwd=tmp_path) == "[b'a!', b'CAT!']\n"


def test_an_op_that_cannot_be_sent_is_refused_at_launch(ship):
    with pytest.raises(tfpp.ConfigError, match=r"shout cannot be sent.*lock.*inside the factory"):
        ship(f"{HELPERS}import threading\nLOCK = threading.Lock()")
