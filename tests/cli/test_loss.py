"""What `show` and `stats` say about the tokens that count for the loss."""

from tests import support
from tests.chat.support import chat_of

CHATS = [{"messages": chat_of(*turns, system="S")} for turns in [("a", "b"), ("a " * 30, "b"), "a"]]


def test_show_marks_them(command, write):
    pp = f"chat({support.smollm()!r})|truncate(5, 'left')|next_token"
    shown = command("show", "--pp", pp, write("chats.jsonl", CHATS)).out
    assert "    Ċ   b  <|im_end|> Ċ\n    198 82 2          198\n        ^^ ^^^^^^^^^^\n" in shown
    assert shown.endswith("^ marks the tokens that count for the loss.\n")


def test_stats_gives_their_share_and_the_examples_left_with_none(command, write):
    pp = f"chat({support.smollm()!r})|truncate(30)|pad(25)"
    lines = command("stats", "--pp", pp, write("chats.jsonl", CHATS)).out.splitlines()
    words = [" ".join(line.split()) for line in lines]
    assert "left with no loss in labels 33.33% (1 of 3)" in words
    assert "Loss tokens in labels 3.57% (2 of 56)" in words


def test_check_warns_of_a_second_bos(command, write):
    pp = f"chat({support.smollm()!r})|add_bos|pad(64)|keep('labels')"
    assert "add_bos repeats" in command("check", "--pp", pp, write("chats.jsonl", CHATS)).err
