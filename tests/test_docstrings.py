"""The public names and the ops document their arguments, and the examples in docstrings run."""

import doctest
import inspect
import re
import shutil
from unittest import mock

import pytest

import tfpp
from tests.support import ROOT
from tfpp_registry.registry import OP_PREFIX

# docs/ops.md explains these once, for all ops.
SHARED_OP_ARGUMENTS = {"key", "inkey", "outkey"}
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    for folder, package in [(ROOT, "tfpp"), (ROOT / "registry", "tfpp_registry")]
    for path in (folder / package).rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


def undocumented(function, docstring, shared=()):
    """Returns the arguments that have no `name:` entry. Several may share one, as `a, b:`."""
    entries = re.findall(r"^ +((?:\*{0,2}\w+, )*\*{0,2}\w+):", docstring, re.MULTILINE)
    named = {"self", "cls", *shared, *re.findall(r"\w+", " ".join(entries))}
    return [name for name in inspect.signature(function).parameters if name not in named]


def public_callables(module):
    """Yields each public function, class and method with the docstring that should explain it."""
    for name in module.__all__:
        item = getattr(module, name)
        if inspect.isfunction(item):
            yield name, item, item.__doc__
        elif inspect.isclass(item) and item.__module__.startswith("tfpp"):
            is_built = inspect.isfunction(item.__init__)
            inherited = "\n".join(base.__doc__ or "" for base in item.__mro__)
            yield name, item if is_built else lambda: None, item.__doc__ and inherited
            for method in vars(item):
                member = getattr(item, method)
                if not method.startswith("_") and inspect.isfunction(member):
                    yield f"{name}.{method}", member, inspect.getdoc(member)


@pytest.mark.parametrize("name", ["", "op", "formats", "big_vision", "jax", "keras"])
def test_public_names_document_their_arguments(name):
    found = list(public_callables(getattr(tfpp, name) if name else tfpp))
    assert found
    gaps = {name: undocumented(item, text) if text else "all" for name, item, text in found}
    assert {name: gap for name, gap in gaps.items() if gap} == {}


def test_ops_document_their_arguments():
    gaps = {
        key: undocumented(factory, inspect.getdoc(factory), SHARED_OP_ARGUMENTS)
        for key, factory in tfpp.Registry.global_registry().items()
        if key.startswith(OP_PREFIX) and factory.__module__.startswith("tfpp.")
    }
    assert gaps
    assert {key: gap for key, gap in gaps.items() if gap} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    if "beam" in name:
        pytest.importorskip("apache_beam")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    module = __import__(name, fromlist=["*"])
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    with mock.patch.dict(tfpp.Registry.global_registry()):
        results = doctest.testmod(module, globs={"tfpp": tfpp}, optionflags=flags)
    assert results.attempted and not results.failed
