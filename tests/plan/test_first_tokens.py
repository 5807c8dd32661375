"""A string may not add the token with which its tokenizing op already begins each row."""

import pytest

import tfpp
from tests import support

TEXT = "the cat sat"
ENCODE = "encode({bert}, padding=False)|keep('input_ids')"
CLS, THE, CAT, SAT, SEP = 101, 1996, 4937, 2938, 102


@pytest.mark.parametrize(
    ("first", "key", "expected"),
    [
        (ENCODE, "input_ids", [CLS, THE, CAT, SAT, SEP]),
        (ENCODE + "|truncate(3)", "input_ids", [CLS, THE, CAT]),
        ("bert_tokenize({bert}, 5)", "labels", [CLS, THE, CAT, SAT, 0]),
    ],
)
def test_a_second_first_token_is_refused(first, key, expected):
    first = first.format(bert=repr(str(support.bert())))
    with pytest.raises(tfpp.ConfigError, match=r"add_cls repeats the first token.*Leave it out"):
        tfpp.get_preprocess_fn(f"{first}|add_cls")
    assert support.run(first, text=TEXT)[key] == expected


def test_add_bos_is_refused_only_after_a_template_that_writes_it(tmp_path):
    body = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    (tmp_path / "with.jinja").write_text("{{ bos_token }}" + body)
    (tmp_path / "without.jinja").write_text(body)

    def chat(name):
        return f"chat({str(support.roberta())!r}, template={str(tmp_path / name)!r}, loss='all')"

    with pytest.raises(tfpp.ConfigError, match="add_bos repeats the first token of chat"):
        tfpp.get_preprocess_fn(f"{chat('with.jinja')}|add_bos")
    messages = {"role": ["user"], "content": ["Hello world"]}
    for pp in (chat("with.jinja"), f"{chat('without.jinja')}|add_bos"):
        assert support.run(pp, messages=messages)["labels"] == [0, 31414, 232, 2]


@pytest.mark.parametrize(
    ("pp", "key", "expected"),
    [
        ("bert_tokenize({bert})|add_cls|add_cls", "labels", [CLS, CLS, THE, CAT, SAT]),
        (ENCODE + "|truncate(2, 'left')|add_cls", "input_ids", [CLS, SAT, SEP]),
        (ENCODE + "|next_token|add_cls(key='targets')", "targets", [CLS, THE, CAT, SAT, SEP]),
    ],
)
def test_a_first_token_that_may_be_meant_is_added(pp, key, expected):
    assert support.run(pp.format(bert=repr(str(support.bert()))), text=TEXT)[key] == expected
