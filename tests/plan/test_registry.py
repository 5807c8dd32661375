"""The registry, and the language of config strings."""

import subprocess
import sys

import pytest

import tfpp
from tests.support import run
from tfpp import ConfigError, InKeyOutKey, Registry, temporary_ops
from tfpp_registry import language


def calls(config):
    return [(call.name, call.args, call.kwargs) for call in language.parse(config)]


def test_imports_no_tensorflow():
    code = "import sys, tfpp_registry; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", []),
        (" | \n||", []),
        ("a|b.c()", [("a", (), {}), ("b.c", (), {})]),
        (
            "\r\n  a (1,\r\n x=[-2.5, None])\n\t| b\n",
            [("a", (1,), {"x": [-2.5, None]}), ("b", (), {})],
        ),
        ("""a('|', "'|(", '''"|'x''')|b""", [("a", ("|", "'|(", "\"|'x"), {}), ("b", (), {})]),
        (r"a('\'|', r'\w|\\')", [("a", ("'|", r"\w|\\"), {})]),
        ("a({'é': (1, b'x')})", [("a", ({"é": (1, b"x")},), {})]),
    ],
)
def test_parse(config, expected):
    assert calls(config) == expected


@pytest.mark.parametrize(
    ("config", "culprit", "cause"),
    [
        ("lower|pad(8|keep", "(8", "never closed"),
        ("lower|pad(8))", ")", "no open bracket"),
        ("lower|pad([8)]", ")]", "no open bracket"),
        ("lower|keep('text)", "'text", "quote is never closed"),
        ("lower|copy('é', labels)", "labels", "literals"),
        ("lower|\n pad(\n  2 * 4)", "2 * 4", "literals"),
        ("a(__import__('os').getpid())", "__import__", "literals"),
        ("lower|pad(8,,)", ",)", "invalid syntax"),
        ("lower|pad(8, truncate=true)", "true", "write True, not true"),
        ("pad_to_shape([null, 3])", "null", "write None, not null"),
        ("lower|truncate=8", "=8", r"write truncate\(8\)"),
        ("pad(8)|truncate=false", "=false", r"write some_op\(truncate=False\)"),
        ("keep('é', 'b') , pad(8), lower", ", pad", r"joined by '\|', not by ','"),
        ("lower,\npad(8)", ",", r"joined by '\|'"),
        ("lower|'pad'", "'pad'", "expected an op"),
        ("pad(8)(9)", "pad(8)", "expected an op"),
        ("pad(x=1, x=2)", "x=2", "once"),
        ("pad(**{})", "**", "once"),
        ("a(" + "[" * 40, "[" * 9, "limit of 32"),
    ],
)
def test_syntax_error_points_at_its_place(config, culprit, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        language.parse(config)
    *_, shown, pointer = str(raised.value).split("\n")
    assert shown[pointer.index("^") :].startswith(culprit)


@pytest.mark.parametrize(
    "config",
    [
        "a(" + "-" * 100_000 + "1)",
        "a(" + "1+" * 100_000 + "1)",
        "a" + ".a" * 100_000 + "!",
        "a\0",
        "\ud800",
        "a(" + "9" * 100_000 + ")",
        "a({[]: 1})",
        "a#",
        "a(1)#)",
        "#",
        "\\",
        "a" * 1_000_001,
        ["pad"],
    ],
    ids=lambda config: ascii(config[:12]),
)
def test_odd_strings_give_a_config_error(config):
    with pytest.raises(ConfigError):
        tfpp.get_preprocess_fn(config)


def test_register_lookup_and_knows(monkeypatch):
    monkeypatch.setattr(Registry, "_items", {})
    Registry.register("things.pair")(lambda a, b=0: (a, b))
    assert Registry.knows("things.pair(1)") and not Registry.knows("things.other")
    assert Registry.lookup("things.pair(1)")() == (1, 0)
    assert Registry.lookup("things.pair(b=2)", {"b": 3})(1) == (1, 3)
    with pytest.raises(KeyError, match=r"Did you mean 'things\.pair'"):
        Registry.lookup("things.piar")
    with pytest.raises(KeyError, match="replace=True"):
        Registry.register("things.pair")(list)
    Registry.register("things.pair", replace=True)(list)
    assert Registry.lookup("things.pair")() == []


def test_temporary_ops_are_removed_even_after_an_error():
    with pytest.raises(ZeroDivisionError), temporary_ops(noop=lambda: dict):
        assert run("noop", x=1) == {"x": 1}
        raise ZeroDivisionError
    with pytest.raises(KeyError, match="already"), temporary_ops(noop=dict, pad=dict):
        pass
    assert not Registry.knows("preprocess_ops.noop")
    assert Registry.knows("preprocess_ops.pad")


def test_in_key_out_key():
    @InKeyOutKey(indefault="x", outdefault="y", with_data=True)
    def plus(other):
        return lambda value, data: value + data[other]

    data = {"x": 1, "z": 10}
    assert plus("z")(data) == {"x": 1, "y": 11, "z": 10}
    assert plus("x", key="z")(data) == {"x": 1, "z": 11}
    assert plus("z", inkey="z", outkey="w")(data) == {"x": 1, "z": 10, "w": 20}
    assert data == {"x": 1, "z": 10}
    with temporary_ops(plus=plus), pytest.raises(ConfigError, match="Did you mean 'outkey'"):
        tfpp.get_preprocess_fn("plus('z', out_key='w')")
    with pytest.raises(ConfigError, match="pass key= or inkey="):
        InKeyOutKey(indefault=None)(lambda: abs)()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("truncat(3)", "Unknown op 'truncat'. Did you mean 'truncate'"),
        ("pad(lenght=3)", "pad has no argument 'lenght'. Did you mean 'length'"),
        ("truncate", "truncate: missing a required argument: 'length'"),
        ("truncate(1, 'left', 2)", "truncate: too many positional"),
        ("truncate(-1)", "truncate: length must be a whole number"),
        ("pad(8, side='rigth')", "pad: side must be .* Did you mean 'right'"),
        ("pad(8, truncate='False')", "pad: truncate must be one of True, False"),
        ("keep(['a', 'b'])", "keep: give each key as its own string"),
        ("add_cls", "add_cls: no tokenizer op before it writes 'labels'; pass model= or the id"),
    ],
)
def test_mistakes_fail_when_built(config, message):
    with pytest.raises(ConfigError, match=message):
        tfpp.get_preprocess_fn(config)


def test_a_users_op_keeps_its_name_when_tfpp_adds_one_like_it():
    def mine():
        return lambda data: {"mine": 1}

    built_in = Registry.global_registry()["preprocess_ops.strong_hash"]
    with temporary_ops(strong_hash=mine):
        assert run("strong_hash") == {"mine": 1}
        with pytest.raises(KeyError, match="already registered"):
            Registry.register("preprocess_ops.strong_hash")(mine)
    assert Registry.global_registry()["preprocess_ops.strong_hash"] is built_in
    with pytest.raises(KeyError, match="already registered"):
        Registry.register("preprocess_ops.pad")(mine)
