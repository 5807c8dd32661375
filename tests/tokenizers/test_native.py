"""A kernel that is missing or unusable leaves tfpp on its portable engine."""

import subprocess
import types

import pytest
import tensorflow as tf

from tests import support, zoo
from tfpp.tokenizers.engines import choose, native


def assert_falls_back(monkeypatch, library, cause):
    ops, failure = native._load(library)
    monkeypatch.setattr(native, "_ops", ops)
    monkeypatch.setattr(native, "_failure", failure)
    choose._warn_once.cache_clear()
    pp = zoo.BY_NAME["bert-base-uncased"].pp(parse_special=True)
    with pytest.warns(UserWarning, match=f"{cause}.*portable engine.*compiler") as caught:
        for text, ids in [("the cat", [1996, 4937]), ("a dog", [1037, 3899])]:
            assert support.run(pp, text=text)["labels"] == ids
    assert sum("kernel" in str(warning.message) for warning in caught) == 1


@pytest.mark.slow
def test_no_library(monkeypatch):
    assert_falls_back(monkeypatch, "", r"without its C\+\+ kernel")


def test_a_file_that_is_no_library(monkeypatch, tiny_vocab):
    assert_falls_back(monkeypatch, tiny_vocab, "cannot be loaded")


def test_a_library_without_ops(monkeypatch, library_with):
    assert_falls_back(monkeypatch, library_with(), "registers no op")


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
def test_a_library_that_lacks_a_function(monkeypatch, library_with, present, missing):
    real_ops = native.ops()
    monkeypatch.setattr(tf, "load_op_library", lambda _: real_ops)
    assert_falls_back(monkeypatch, library_with(present), f"lacks {missing}")


def test_a_library_that_lacks_any_one_op(monkeypatch):
    ops = {name: op for name, op in vars(native.ops()).items() if name.startswith("tfpp_")}
    names = [name for name in ops if not name.endswith("_eager_fallback")]
    assert "tfpp_tokenize" in names
    for missing in names:
        others = types.SimpleNamespace(**{name: ops[name] for name in names if name != missing})
        monkeypatch.setattr(tf, "load_op_library", lambda _, others=others: others)
        loaded, failure = native._load(native._LIBRARY)
        assert loaded is None and f"lacks {missing}," in failure
