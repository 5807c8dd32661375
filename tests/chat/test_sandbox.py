"""Templates that misbehave, and templates that only look as if they could be compiled."""

import pytest
import tensorflow as tf

import tfpp
from tests.chat.support import chat_of, encoder, expected_ids, small
from tfpp.ops.chat.jinja import limits
from tfpp.ops.chat.jinja.template import ChatTemplate


@pytest.fixture
def file(tmp_path):
    def write(source):
        (tmp_path / "t.jinja").write_text(source)
        return tmp_path / "t.jinja"

    return write


def each_message(expression):
    return (
        "{% for m in messages %}{% set c = m.content %}<|im_start|>{{ "
        + expression
        + " }}<|im_end|>{% endfor %}"
    )


@pytest.mark.parametrize(
    "source, cause",
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages[0].content._spans[0] }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ [1, 2] | random }}", "No filter"),
        ("{% if %}", "line 1"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% set r = range(99999) %}" + "{% for i in r %}" * 2 + "{% endfor %}" * 2, "seconds"),
        ("{{ 'a' * 10**12 }}", "size"),
        ("{{ 9 ** 9999999999 }}", "size"),
        ("{{ 'a' | center(999999999999) }}", "size"),
        ("{{ 'a'.zfill(999999999999) }}", "size"),
        ("{{ '%999999999999d' % 1 }}", "size"),
        ("{{ '{:>999999999999}'.format(1) }}", "size"),
        ("{% set a = 'a' * 999999 %}{{ a | replace('a', a) }}", "size"),
        ("{% set a = 'a' * 999999 %}{{ range(999) | join(a) }}", "size"),
        ("{% set a = 'a' * 999999 %}{% for i in range(99999) %}{{ a }}{% endfor %}", "size"),
    ],
)  # fmt: skip
def test_a_template_that_misbehaves_is_stopped(file, monkeypatch, source, cause):
    if cause == "seconds":
        monkeypatch.setattr(limits, "MAX_SECONDS", 0.1)
    with pytest.raises(tfpp.ConfigError, match=cause):
        encoder(small(), template=file(source))


@pytest.mark.parametrize("render", ["auto", "python"])
def test_a_template_that_loops_is_run_only_once(file, monkeypatch, render):
    """Otherwise each of the made-up chats would take the whole limit."""
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.1)
    runs, run = [], ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda *a, **k: runs.append(a) or run(*a, **k))
    source = "{% set r = range(99999) %}" + "{% for i in r %}" * 2 + "{% endfor %}" * 2
    with pytest.raises(tfpp.ConfigError, match=r"limit of 0\.1 seconds"):
        encoder(small(), template=file(source), render=render)
    assert len(runs) == 1


@pytest.mark.parametrize(
    "start, step",
    [
        ("'a'", "n.x + n.x"),
        ("'a'", "n.x ~ n.x"),
        ("3", "n.x * n.x"),
        ("'a'", "[n.x, n.x]"),
        ("'a'", "dict(a=n.x, b=n.x)"),
        ("'a'", "[1] | batch(3, n.x) | first"),
        ("'a'", "namespace(a=n.x, b=n.x)"),
        ("'a'", "n.x.encode().hex()"),
        ("'a'", "n.x | tojson"),
    ],
)
def test_a_value_that_keeps_doubling_is_stopped(file, monkeypatch, start, step):
    monkeypatch.setattr(limits, "MAX_SIZE", 2**16)
    monkeypatch.setattr(limits, "_MAX_ITEMS", 2**10)
    loop = "{% for i in range(20) %}{% set n.x = " + step + " %}{% endfor %}"
    source = "{% set n = namespace(x=" + start + ") %}" + loop + "{{ n.x | string | length }}"
    with pytest.raises(tfpp.ConfigError, match="size"):
        encoder(small(), template=file(source))


@pytest.mark.parametrize(
    "expression",
    [
        "c | upper",
        "c[:5000]",
        "c if c | length < 5000 else ''",
        "c if c | length + 1 < 5000 else ''",
        "c | truncate(5000)",
        "c if c in 'some text' else c + '!'",
        "c if c != messages[0].content or loop.first else ''",
        "{'hi': 'Hello'}.get(c, c)",
        "c if c.find('x') < 0 else ''",
        "c if c is not lower else c + '!'",
        "c.split() | join(' ')",
        "(c + '\\n').replace('.\\n', '')",
        "c + c",
        "loop.index ~ c",
        "c if loop.index != 77 else ''",
        "c if messages | length < 150 else ''",
    ],
)
def test_what_cannot_be_compiled_is_refused_and_the_fix_works(file, expression):
    path, chat = file(each_message(expression)), chat_of("hi", "A b.")
    with pytest.raises(tfpp.ConfigError, match='render="python"'):
        encoder(small(), template=path)
    ids, _ = encoder(small(), template=path, render="python")([chat])
    assert ids == [expected_ids(small(), chat, path)]


# For each template: expressions that it prints one after another, and a message that trips each.
TRAPS = {
    "searches": [
        ("c + '!' if 'se' + 'cret' in c else c", {"content": "a secret"}),
        ("'!' if c.startswith(('#', '$')) and c.endswith('%') else ''", {"content": "#a%"}),
        ("'!' if c == 'skip' else ''", {"content": "skip"}),
        ("'!' if c.split('--') | length > 1 else ''", {"content": "a--b"}),
        ("m.name", {"content": "a", "name": "Bo"}),
        ("m.get('thinking', '')", {"content": "a", "reasoning": "Hm"}),
        ("''", {"content": "a", "role": "tool"}),
    ],
    "replaces": [("c if c | replace('x', 'y') | trim('y') else '?'", {"content": "xy"})],
    "empty": [("c or 'nothing'", {"content": ""})],
    "blank": [("c if c | trim | length > 0 else '-'", {"content": "\u3000"})],
    "any field": [("c if m.keys() | length == 2 else c + '!'", {"content": "a", "other": 1})],
}


@pytest.mark.parametrize(
    "name",
    [n if n in ("searches", "empty") else pytest.param(n, marks=pytest.mark.slow) for n in TRAPS],
)
def test_a_chat_that_the_graph_would_get_wrong_is_an_error(file, name):
    path = file(each_message(" }}{{ ".join(expression for expression, _ in TRAPS[name])))
    graph, python = (encoder(small(), template=path, render=how) for how in ("graph", "python"))
    assert graph([chat_of("a", "b")])[0] == [expected_ids(small(), chat_of("a", "b"), path)]
    chats = [[{"role": "user", **message}] for _, message in TRAPS[name]]
    for chat in chats:
        with pytest.raises(tf.errors.InvalidArgumentError, match="render=`python`"):
            graph([chat_of("a", "b"), chat])
    assert python(chats)[0] == [expected_ids(small(), chat, path) for chat in chats]


def test_fields_that_the_template_ignores_do_no_harm():
    chat = [{"role": "user", "content": "a", "name": "Bo", "about": {"score": [1]}}]
    assert encoder(small())([chat])[0] == [expected_ids(small(), chat)]


def test_tools_need_python(file):
    graph = encoder(small(), template=file("{{ tools or '' }}" + each_message("c")))
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"list of tools\. Pass render=`python`"
    ):
        graph([chat_of("a")], [{"name": "f"}])
