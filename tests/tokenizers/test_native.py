"""A kernel that is missing or unusable leaves tfpp on its portable engine."""

import subprocess
import types

import pytest
import tensorflow as tf

from tests import support
from tfpp.tokenizers.engines import choose, native


def assert_falls_back(monkeypatch, library, cause, vocabulary):
    ops, failure = native._load(library)
    monkeypatch.setattr(native, "_ops", ops)
    monkeypatch.setattr(native, "_failure", failure)
    choose._warn_once.cache_clear()
    with pytest.warns(UserWarning, match=f"{cause}.*portable engine.*compiler") as caught:
        for text, ids in [("the cats", [5, 6, 10]), ("a dog", [12, 13])]:
            assert support.run(f"bert_tokenize({vocabulary!r})", text=text)["labels"] == ids
    assert sum("kernel" in str(warning.message) for warning in caught) == 1


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """One file for all the tests, so that they share one portable engine."""
    return support.write_tiny_vocab(tmp_path_factory.mktemp("vocabulary"))


def test_no_library(monkeypatch, vocabulary):
    assert_falls_back(monkeypatch, "", r"without its C\+\+ kernel", vocabulary)


def test_a_file_that_is_no_library(monkeypatch, vocabulary):
    assert_falls_back(monkeypatch, vocabulary, "cannot be loaded", vocabulary)


def test_a_library_without_ops(monkeypatch, vocabulary, library_with):
    assert_falls_back(monkeypatch, library_with(), "registers no op", vocabulary)


@pytest.fixture
def library_with(tmp_path):
    """Compiles a shared library that has only these C functions."""

    def build(*functions):
        source = "".join(f'extern "C" void {name}() {{}}' for name in functions)
        path = str(tmp_path / "library.so")
        subprocess.run(
            ["c++", "-shared", "-xc++", "-", "-o", path], input=source.encode(), check=True
        )
        return path

    return build


@pytest.mark.parametrize(
    ("present", "missing"), [("tfpp_forget", "tfpp_set_cores"), ("tfpp_set_cores", "tfpp_forget")]
)
def test_a_library_that_lacks_a_function(monkeypatch, vocabulary, library_with, present, missing):
    real_ops = native.ops()
    monkeypatch.setattr(tf, "load_op_library", lambda _: real_ops)
    assert_falls_back(monkeypatch, library_with(present), f"lacks {missing}", vocabulary)


def test_a_library_that_lacks_any_one_op(monkeypatch, vocabulary):
    ops = {name: op for name, op in vars(native.ops()).items() if name.startswith("tfpp_")}
    names = [name for name in ops if not name.endswith("_eager_fallback")]
    assert "tfpp_tokenize" in names
    for missing in names:
        others = types.SimpleNamespace(**{name: ops[name] for name in names if name != missing})
        monkeypatch.setattr(tf, "load_op_library", lambda _, others=others: others)
        assert_falls_back(monkeypatch, native._LIBRARY, f"lacks {missing},", vocabulary)
