import gc
import os
import socket

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import pytest


def pytest_collection_finish():
    # Tracing makes many objects, and each full collection would walk all of TensorFlow's too.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def pytest_runtest_setup(item):
    # TensorFlow's servers listen on every interface, and run the graphs of whoever reaches them.
    if item.get_closest_marker("listens") and len(socket.if_nameindex()) > 1:
        pytest.skip("needs a network with only loopback; .ci/run shows how to make one")


@pytest.fixture
def tiny_vocab(tmp_path):
    """The path of a vocab.txt that holds support.TINY_TOKENS."""
    # Imported here, so that the process which only deals out the tests does not load TensorFlow.
    from tests import support

    return support.write_tiny_vocab(tmp_path)
