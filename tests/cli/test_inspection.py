"""The commands that inspect a pipeline: `show`, `stats`, `check` and `ops`."""

import re
import struct
import sys

import pytest

import tfpp
from tests import support
from tests.marks import exhaustive
from tfpp_registry.registry import OP_PREFIX, names_under

BERT = "bert_tokenize('vocab.txt')"
# Texts of 1 to 100 tokens, each with one unknown word.
LADDER = "".join("zebra" + " cat" * count + "\n" for count in range(100))

pytestmark = pytest.mark.usefixtures("tiny_vocab")


def test_show_prints_each_op(command):
    pp = f"{BERT}|truncate(2)|add_cls|pad(8)|drop('text')"
    assert command("show", "--pp", pp, "--text", "the cats").out == (
        'input\n  text  string[]\n    "the cats"\n\n'
        f"{BERT}\n  labels  int32[3]\n    the cat ##s\n    5   6   10\n  unchanged: text\n\n"
        "truncate(2)\n  labels  int32[2]\n    the cat\n    5   6\n  unchanged: text\n\n"
        "add_cls\n  labels  int32[3]\n    [CLS] the cat\n    2     5   6\n  unchanged: text\n\n"
        "pad(8)\n  labels  int32[8]\n    [CLS] the cat [PAD]\n    2     5   6   0×5\n"
        "  unchanged: text\n\n"
        "drop('text')\n  unchanged: labels\n  removed: text\n"
    )


@pytest.mark.slow
def test_show_colours_tokens_and_never_obeys_the_text(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    pp = "encode('vocab.txt', 6)|mask_tokens(mask_rate=1, random_rate=0)"
    shown = command(
        "show", "--pp", pp, "--text", "cat zebra [red]:smile:[/] \x1b[2J\u202e", "--text", "cat"
    ).out
    assert '"cat zebra [red]:smile:[/] \\x1b[2J\\u202e"' in shown
    for code, token in [("1;36", "[CLS]"), ("1;35", "[MASK]"), ("1;31", "[UNK]"), ("2", "[PAD]")]:
        assert f"\x1b[{code}m{token}\x1b[0m" in shown


@pytest.mark.slow
def test_show_follows_ops_that_change_the_examples(command, write):
    write("a.txt", "the cat\na dog ran\nsat\nmat\n")
    pp = f"{BERT}|filter_length(min=2)|pack(5, split=True)|filter_length(max=1)"
    _, _, filtered, packed, last = command("show", "--pp", pp, "a.txt", "--examples=3").out.split(
        "\n\n"
    )
    assert "example 2 of 2" in filtered
    assert "the cat a  dog ran" in packed
    assert "1 1 2 2 2" in packed
    assert "no examples are left" in last


def test_show_shortens_long_features(command):
    shown = command("show", "--pp", BERT, "--text", "a dog " * 500 + ".", "--limit=8").out
    assert "3,001 bytes in all" in shown
    assert "12 13  12 13  12 13  … 993 more … 13  11" in shown


def stats(command, pp, *arguments):
    result = command("stats", "--pp", pp, *arguments)
    assert result.status == 0, result.err
    return dict(re.findall(r"^ +(\S.*?)  +(.*)$", result.out, re.MULTILINE))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pp",
    [
        f"{BERT}|truncate(90)|add_cls|add_sep|pad(92)|mask_tokens",
        f"{BERT}|per_example|add_cls|add_sep|pad(92, sticky_end=True)",
        "encode('vocab.txt', 92)",
    ],
)
def test_stats(command, write, pp):
    with tfpp.temporary_ops(per_example=lambda: lambda data: data):
        found = stats(command, pp, write("a.txt", LADDER), "--batch_size=32")
    assert found["Tokens"] == "5,050, or 50.5 an example"
    assert found["Lengths"] == "min=1  p50=50  p90=90  p95=95  p99=99  max=100"
    assert found["Unknown tokens"] == "1.98% (100 of 5,050)"
    assert found["Length to cover 99%"] == "101 (99 + 2 special)"
    assert found["Truncated"] == "10.00% (10 of 100), losing 55 tokens"
    assert [v for k, v in found.items() if k.startswith("Padding")] == ["43.53% (4,005 of 9,200)"]


TEN_TRUNCATED = {"Truncated": "10.00% (10 of 100), losing 55 tokens"}
HALF_PADDING = {"Padding in labels": "49.50% (4,950 of 10,000)"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pp", "expected"),
    [
        (
            f"{BERT}|pack(100, split=True)",
            {"Examples": "100 in, 51 rows out", "Padding in labels": "0.98% (50 of 5,100)"},
        ),
        (
            "windows(52, model='vocab.txt')",
            {
                "Examples": "100 in, 150 rows out",
                "Length to cover 99%": "101 (99 + 2 special)",
                "Truncated": "not measured",
            },
        ),
        (f"{BERT}|truncate(90)|pad(80)", {"Truncated": "20.00% (20 of 100), losing 210 tokens"}),
        (
            f"{BERT}|filter_length(max=10)|pad(5)",
            {"Truncated": "50.00% (5 of 10), losing 15 tokens"},
        ),
        (f"{BERT}|masked_concat(['labels'], 'x', m=[1])|pad(90)|pad(90, key='m')", TEN_TRUNCATED),
        exhaustive("bert_tokenize('vocab.txt', 91)", TEN_TRUNCATED),
        exhaustive(f"{BERT}|pad()", HALF_PADDING),
        exhaustive(f"{BERT}|pad(100, 'dog', side='left')", HALF_PADDING),
        exhaustive("regex_tokenize([])|pad(100)", HALF_PADDING),
        exhaustive(
            "encode('vocab.txt', second='text')", {"Length to cover 99%": "201 (198 + 3 special)"}
        ),
    ],
)
def test_stats_of_other_ops(command, write, pp, expected):
    found = stats(command, pp, write("a.txt", LADDER))
    assert {label: found[label] for label in expected} == expected


def test_stats_knows_ops_by_what_they_declare(command, write):
    def cut_in_half():
        def cut(data):
            return {"labels": data["labels"][:, :50]}

        effects = [tfpp.op.Cuts("labels", 50)]
        facts = {"labels": tfpp.op.facts_of("labels")}
        return tfpp.op.Map(cut, ["labels"], ["labels"], facts, effects, batchable=True)

    with tfpp.temporary_ops(add_length=lambda: lambda data: data, halve=cut_in_half):
        found = stats(command, f"{BERT}|add_length|halve", write("a.txt", LADDER))
    assert found["Length to cover 99%"] == "99"
    assert found["Truncated"] == "50.00% (50 of 100), losing 1,275 tokens"


@pytest.mark.slow
def test_stats_plot(command, write, tmp_path):
    arguments = ["stats", "--pp", BERT, write("a.txt", LADDER), "--plot=a.png"]
    assert command(*arguments).status == 0
    assert struct.unpack(">4s12xII", (tmp_path / "a.png").read_bytes()[:24]) == (
        b"\x89PNG",
        960,
        432,
    )
    assert "--overwrite" in command(*arguments).error
    assert "no tokenizer op" in command("stats", "--pp=", "a.txt").error


def test_check_prints_the_signature(command):
    pp = "encode('vocab.txt', 8, first='q', second='a')|keep('input_ids')"
    result = command("check", "--pp", pp, "--batch_size=4", "--strict")
    assert result.out == (
        "Assumed input\n  q  string[]\n  a  string[]\n"
        "Output, in batches of 4\n  input_ids  int32[4, 8]\n"
    )
    assert (result.status, result.err) == (0, "No warnings.\n")


def test_check_takes_the_input_from_fields_or_a_file(command, write):
    pp = "--pp=pad(4, key='ids')"
    assert "--input or --fields" in command("check", pp).error
    assert "ids  int32[256, 4]" in command("check", pp, "--fields=ids:int32[]").out
    assert "ids  int64[256, 4]" in command("check", pp, write("a.jsonl", [{"ids": [1]}])).out


@pytest.mark.parametrize(
    ("ops", "warning"),
    [
        ("add_cls|add_sep|pad(8)", "pad(8) cuts off the separator that add_sep added"),
        ("truncate(7)|add_cls|add_sep|pad(8)", "Put truncate(6) before"),
        ("add_eos(3)|truncate(8)|pad(8)", "truncate(8) cuts off the EOS token"),
        ("add_cls|truncate(8, 'left')|pad(8)", "cuts off the classification token"),
        ("pad(8)|add_sep", "add_sep puts its token beyond the padding of pad(8)"),
        ("truncate(8)", "'labels' has a dynamic shape"),
        ("pad()", "'labels' has a dynamic shape"),
        ("pad(8)|copy('text', 'labels')", "a TPU takes no strings, and the output has 'labels'"),
        ("add_sep|cast('int64')|pad(8)", "pad(8) cuts off the separator"),
        ("pad(8)|keep('labels', 'txet')", "Did you mean 'text'?"),
        ("add_cls|add_cls|pad(8)", "add_cls repeats the classification token"),
        ("truncate(6)|add_cls|add_sep|pad(8)", None),
        ("add_sep|pad(8, sticky_end=True)", None),
        ("add_sep|pad(8, truncate=False)", None),
        ("add_sep|filter_length(max=8)|pad(8)", None),
        ("pad(8)|add_cls", None),
        ("add_sep|pack(8, split=True)", None),
    ],
)
def test_check_warns_of_traps(command, ops, warning):
    result = command("check", "--pp", f"{BERT}|{ops}|keep('labels')", "--fields=text", "--strict")
    assert result.err.count("warning: ") == result.status == (warning is not None)
    assert (warning or "No warnings") in result.err


def test_check_knows_the_last_token_of_encode(command):
    result = command(
        "check", "--pp=encode('vocab.txt', 16, padding=False)|keep('input_ids')|pad(8)"
    )
    assert "pad(8) cuts off the last token of encode" in result.err


def test_ops(command):
    def mine(length: int, side: str = "right", *, key=None):
        """Does one thing.

        Then another.
        """

    with tfpp.temporary_ops(mine=mine):
        assert command("ops", "mine").out == (
            "mine(length, side='right', *, key=None)\n    Does one thing.\n\n    Then another.\n\n"
        )
    assert "Did you mean 'pad'?" in command("ops", "pda").error


def test_ops_lists_one_line_for_each_op_by_family(command):
    with tfpp.temporary_ops(mine=lambda: None):
        *blocks, _ = command("ops").out.split("\n\n")
        names = names_under(OP_PREFIX)
    families = {block.split("\n")[0]: block.split("\n")[1:] for block in blocks}
    assert sorted(line.split()[0] for lines in families.values() for line in lines) == names
    assert [line.split() for line in families.pop("your own")] == [["mine", "No", "description."]]
    assert families.pop("pipelines")[0].split()[0] == "one_of"
    assert all((support.ROOT / "tfpp/ops" / family).is_dir() for family in families)
    assert any(
        re.fullmatch(r"  flip_lr +Mirrors an image .* half\.", x) for x in families["images"]
    )
    assert all(line.endswith(".") for lines in families.values() for line in lines)


def test_the_op_reference_renders_examples_arguments_and_links(command):
    def mine(low, high=2, *, key=None):
        """Keeps <s> and `<pad>` | more.

        See docs/chat.md#tools, or `docs/data.md`. For example:

            mine(1)  # <s>

            mine(2)

        Args:
            low, high: The bounds. This entry goes on
                below: see docs/ops.md.
            key: A <b>.

        The last word.
        """

    with tfpp.temporary_ops(mine=mine):
        page = command("ops", "--markdown", "mine", "chat").out
    assert "\n## Family: chat\n\n" + sys.modules["tfpp.ops.chat"].__doc__.splitlines()[0] in page
    assert page.partition("## Family: your own\n\n")[2].split("\n\n") == [
        "Ops that were registered outside tfpp.",
        "| Op | What it does |\n| --- | --- |\n"
        "| [`mine`](#mine) | Keeps \\<s> and `<pad>` \\| more. |",
        "### mine",
        "```text\nmine(low, high=2, *, key=None)\n```",
        "Keeps \\<s> and `<pad>` | more.",
        "See [chat.md](chat.md#tools), or [data.md](data.md). For example:",
        "```text\nmine(1)  # <s>",
        "mine(2)\n```",
        "Arguments:",
        "- `low`, `high`: The bounds. This entry goes on below: see [ops.md](ops.md).\n"
        "- `key`: A \\<b>.",
        "The last word.\n",
    ]


def test_the_op_reference_is_current(command):
    page = (support.ROOT / "docs" / "ops.md").read_text("utf-8")
    assert page == command("ops", "--markdown").out, "run: tfpp ops --markdown > docs/ops.md"
