import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import pytest

from tests import support

# Tracing makes many objects, and each full collection would walk all of TensorFlow's too.
gc.freeze()
gc.set_threshold(20_000, 20, 20)


@pytest.fixture
def tiny_vocab(tmp_path):
    """The path of a vocab.txt that holds support.TINY_TOKENS."""
    return support.write_tiny_vocab(tmp_path)
