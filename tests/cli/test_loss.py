"""What `show`, `stats` and `check` say about the tokens that count for the loss."""

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.chat.support import chat_of

CHATS = [{"messages": chat_of(*turns, system="S")} for turns in [("a", "b"), ("a " * 30, "b"), "a"]]


@pytest.fixture
def learn_dogs(tiny_vocab):
    """The start of a config string in which only the word "dog" counts for the loss."""

    def mark_dogs():
        tokens = tfpp.op.facts_of("labels").replace(aligned=("is_dog",), loss="is_dog")
        facts = {"labels": tokens, "is_dog": tfpp.op.Facts(filler=0)}

        def mark(data):
            return {"is_dog": tf.cast(tf.equal(data["labels"], 13), tf.int32)}

        return tfpp.op.Map(mark, ["labels"], ["is_dog"], facts, batchable=True)

    with tfpp.temporary_ops(mark_dogs=mark_dogs):
        yield f"bert_tokenize({tiny_vocab!r})|mark_dogs"


def test_show_marks_the_tokens_in_the_loss(command, learn_dogs):
    shown = command("show", "--pp", learn_dogs, "--text", "a dog ran").out
    assert "    a  dog ran\n    12 13  14\n       ^^^\n" in shown
    assert shown.endswith("^ marks the tokens that count for the loss.\n")


def test_stats_gives_their_share_and_the_examples_left_with_none(command, write, learn_dogs):
    write("a.txt", "a dog\nthe cat sat on a dog\nthe cat\ndog dog cat dog\n")
    out = command("stats", "--pp", f"{learn_dogs}|truncate(3)", "a.txt").out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "left with no loss in labels 25.00% (1 of 4)" in lines
    assert "Loss tokens in labels 30.00% (3 of 10)" in lines


@pytest.mark.exhaustive
def test_show_on_a_chat(command, write):
    pp = f"chat({support.smollm()!r})|truncate(5, 'left')|next_token"
    shown = command("show", "--pp", pp, write("chats.jsonl", CHATS)).out
    assert "    Ċ   b  <|im_end|> Ċ\n    198 82 2          198\n        ^^ ^^^^^^^^^^\n" in shown


@pytest.mark.exhaustive
def test_stats_on_a_chat(command, write):
    pp = f"chat({support.smollm()!r})|truncate(30)|pad(25)"
    out = command("stats", "--pp", pp, write("chats.jsonl", CHATS)).out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "left with no loss in labels 33.33% (1 of 3)" in lines
    assert "Loss tokens in labels 3.57% (2 of 56)" in lines


@pytest.mark.slow
def test_check_refuses_a_second_bos(command, write):
    pp = f"chat({support.smollm()!r})|add_bos|pad(64)|keep('labels')"
    assert "add_bos repeats" in command("check", "--pp", pp, write("chats.jsonl", CHATS)).err
