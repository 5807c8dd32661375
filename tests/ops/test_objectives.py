"""next_token, fim, prefix_split and one_of. Each result must give back what it was made from."""

import collections
import itertools
import random

import pytest
import tensorflow as tf
import tokenizers

import tfpp
from tests import support
from tests.ops.support import run_batch, run_both_ways, seeded
from tests.three_ways import batched, dataset_of, results

FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
CODE = [
    "def f(x):\n    return x + 1\n",
    "naïve 東京 🙂 <|endoftext|> <|fim_middle|> </s>",
    "  a  b ",
    "x",
    "for word in words:\n\tprint(word.upper())",
]


def test_next_token_shifts_sequences_of_any_length():
    assert run_both_ways("next_token", labels=[[5, 6, 7], [0, 0], [9], []]) == {
        "inputs": [[5, 6], [0], [], []],
        "targets": [[6, 7], [0], [], []],
        "loss_mask": [[1, 1], [1], [], []],
    }


@pytest.mark.parametrize(
    "side, mask", [("right", [[1, 1, 0, 0], [0] * 4]), ("left", [[0, 0, 1, 1], [0] * 4])]
)
def test_next_token_knows_padding_by_position(side, mask):
    result = run_batch(f"pad(5, side={side!r}, mask_key='m')|next_token", labels=[[0, 6, 0], [7]])
    assert result["loss_mask"] == mask
    assert result["m"][0] == ([1, 1, 1, 0] if side == "right" else [0, 0, 1, 1])


@pytest.mark.parametrize("split, align", [(True, ""), (False, "align('labels', loss_mask=0)|")])
def test_next_token_after_pack_predicts_each_token_from_the_one_before_it(split, align):
    rng, numbers = random.Random(0), iter(range(10_000))
    documents = [[next(numbers) for _ in range(rng.randrange(1, 9))] for _ in range(60)]
    masks = [[int(token % 3 > 0) for token in document] for document in documents]
    dataset = dataset_of(labels=documents, loss_mask=masks)
    result = batched(f"{align}pack(9, split={split})|next_token", dataset)
    assert set(result) == {"inputs", "targets", "loss_mask", "segment_ids", "positions"}
    starts_row = {row[0] for row in result["inputs"]}
    starts_segment = starts_row | {document[0] for document in documents}
    for tokens, segment_ids, positions in zip(
        result["inputs"], result["segment_ids"], result["positions"]
    ):
        starts = [token in starts_segment for token, id_ in zip(tokens, segment_ids) if id_]
        assert segment_ids[: len(starts)] == list(itertools.accumulate(starts))
        assert [position == 0 for position in positions[: len(starts)]] == starts
    pairs = [
        (before, after)
        for row in zip(result["inputs"], result["targets"], result["loss_mask"])
        for before, after, counts in zip(*row)
        if counts
    ]
    expected = [t for d in documents for t in d[1:] if t % 3 and t not in starts_row]
    assert sorted(pairs) == [(token - 1, token) for token in expected]


def test_next_token_takes_rows_that_were_packed_elsewhere_and_keeps_weights():
    row = {"labels": [5, 6, 7, 8, 0], "segment_ids": [1, 1, 2, 2, 0]}
    result = support.run("next_token", loss_mask=[1.0, 0.5, 1.0, 2.0, 1.0], **row)
    assert result["loss_mask"] == [0.5, 0, 2, 0]
    assert result["segment_ids"] == [1, 1, 2, 2]
    padded = support.run("align('labels', segment_ids=2)|truncate(4)|pad(6)|next_token", **row)
    assert padded["loss_mask"] == [1, 0, 1, 0, 0]


@pytest.mark.slow
def test_what_next_token_writes_is_padded_and_packed_together():
    dataset = dataset_of(labels=[[5, 6, 7], [8, 9]])
    assert run_batch("next_token|pad(3)", labels=[[5, 6, 7], [8, 9]]) == {
        "inputs": [[5, 6, 0], [8, 0, 0]],
        "targets": [[6, 7, 0], [9, 0, 0]],
        "loss_mask": [[1, 1, 0], [1, 0, 0]],
    }
    packed = batched("next_token|pack(4)", dataset)
    assert (packed["inputs"], packed["loss_mask"]) == ([[5, 6, 8, 0]], [[1, 1, 1, 0]])


def test_next_token_refuses_a_mask_of_another_length_and_the_fix_works():
    example = {"labels": [5, 6, 7], "loss_mask": [0, 0, 1]}
    with pytest.raises(tfpp.ConfigError, match=r"align\('labels', loss_mask=0\)"):
        support.run("add_token(1)|next_token", **example)
    fixed = support.run("align('labels', loss_mask=0)|add_token(1)|next_token", **example)
    assert fixed["loss_mask"] == [0, 0, 1]


def test_maxtext_style():
    """The values are those of MaxText's SFTPromptMasking, packing and shift_and_refine."""
    dataset = dataset_of(labels=[[5, 6, 7], [8, 9]], loss_mask=[[0, 0, 1], [1, 1]])
    assert batched("pack(6)|next_token(style='maxtext')", dataset) == {
        "inputs": [[5, 6, 7, 8, 9, 0]],
        "inputs_segmentation": [[1, 1, 1, 2, 2, 0]],
        "inputs_position": [[0, 1, 2, 0, 1, 0]],
        "targets": [[0, 7, 8, 9, 0, 0]],
        "targets_segmentation": [[0, 1, 2, 2, 0, 0]],
        "targets_position": [[0, 1, 2, 0, 1, 0]],
    }
    padded = run_batch("pad(4)|next_token(style='maxtext')", labels=[[5, 6, 7]])
    assert padded["targets_segmentation"] == [[1, 1, 0, 0]]
    assert padded["inputs_position"] == padded["targets_position"] == [[0, 1, 2, 0]]


@pytest.fixture(scope="module")
def tokenize(tmp_path_factory):
    """The op for GPT-2 with FIM tokens."""
    folder = str(tmp_path_factory.mktemp("fim"))
    tfpp.get_tokenizer(support.gpt2(), special_tokens=FIM).save(folder)
    return f"bpe_tokenize({folder!r})"


def fim_parts(row, pre, suf, mid):
    """Returns the ids of the prefix (with the middle, in SPM order), the suffix and the middle."""
    assert row[0] == pre and [row.count(token) for token in (pre, suf, mid)] == [1, 1, 1]
    return (
        row[1 : row.index(suf)],
        row[row.index(suf) + 1 : row.index(mid)],
        row[row.index(mid) + 1 :],
    )


def test_fim_cuts_at_characters_and_tokenizes_each_part(tokenize):
    oracle = tokenizers.Tokenizer.from_file(f"{support.gpt2()}/tokenizer.json")
    oracle.encode_special_tokens = True
    pp = f"{tokenize}|add_eos|fim(1, 0)"
    result = run_batch(pp, **seeded(100, text=CODE))
    cuts = collections.defaultdict(set)
    for text, row in zip(result["text"], result["labels"]):
        assert row[-1] == 50256
        parts = fim_parts(row[:-1], 50257, 50258, 50259)
        prefix, suffix, middle = map(oracle.decode, parts)
        assert prefix + middle + suffix == text.decode()
        assert list(parts) == [oracle.encode(part).ids for part in (prefix, suffix, middle)]
        cuts[text].add((len(prefix), len(suffix)))
    assert cuts[b"x"] == {(0, 0), (0, 1), (1, 0)}
    assert len(cuts[CODE[0].encode()]) > 15


@pytest.mark.parametrize("name", ["phi-3-mini", "llama-2-slow"])
def test_fim_adds_no_spaces_with_sentencepiece(name):
    oracle = tokenizers.Tokenizer.from_file(f"{support.model('phi-3-mini')}/tokenizer.json")
    pp = f"sp_tokenize({support.model(name)!r})|add_bos|fim(1, tokens=[40000, 40001, 40002])"
    texts = [text.replace("</s>", "") for text in CODE]
    result = run_batch(pp, **seeded(100, text=texts))
    for text, row in zip(result["text"], result["labels"]):
        prefix, suffix, middle = fim_parts(row[1:], 40000, 40001, 40002)
        assert row[0] == 1 and oracle.decode(prefix + middle + suffix) == text.decode()


def test_fim_keeps_to_its_rates(tokenize):
    pp = f"{tokenize}|fim(0.6, 0.25)"
    rows = run_batch(pp, **seeded(2000, text=[CODE[4] * 20]))["labels"]
    plain = support.run(tokenize, text=CODE[4] * 20)["labels"]
    kinds = collections.Counter("none" if r == plain else r[:2] == [50257, 50258] for r in rows)
    assert [kinds[kind] / 2000 for kind in ("none", True, False)] == pytest.approx(
        [0.4, 0.15, 0.45], abs=0.03
    )


def test_fim_leaves_documents_with_no_text_or_a_special_token_inside():
    pp = f"bpe_tokenize({support.gpt2()!r}, parse_special=True)|fim(1, tokens=[1, 2, 3])"
    result = run_batch(pp, **seeded(3, text=["", "<|endoftext|>", "a<|endoftext|>b"]))
    assert result["labels"] == [[], [50256], [64, 50256, 65]]


@pytest.mark.parametrize(
    "tokens",
    [None, FIM, [FIM[0], FIM[2], FIM[1]], {"middle": 50259, "prefix": 50257, "suffix": 50258}],
)
def test_ways_to_name_the_fim_tokens(tokenize, tokens):
    pp = f"{tokenize}|fim(1, tokens={tokens})"
    assert [t for t in support.run(pp, text="ab")["labels"] if t > 50256] == [50257, 50258, 50259]


@pytest.mark.parametrize(
    "pp, message",
    [
        ("fim", "no tokenizer"),
        ("bpe_tokenize({gpt2})|fim", "special_tokens="),
        ("bpe_tokenize({gpt2})|fim(tokens=[1, 1, 2])", "three tokens"),
        ("bpe_tokenize({gpt2})|pack(8)|fim(tokens=[1, 2, 3])", "before pad and pack"),
        ("bert_tokenize({bert})|fim(tokens=[1, 2, 3])", "byte-level or a SentencePiece"),
        ("fim(2)", "rate must be"),
        ("next_token('t5x')", "style must be"),
        ("one_of('pad(3)')", "list of config strings"),
        ("one_of(['', ''], [1])", "weights"),
        ("one_of(['', ''], [0, 0])", "weights"),
        ("one_of(['', 'pack(4)'])", "number of examples"),
        ("one_of(['', 'padd(4)'])", "pad"),
    ],
)
def test_mistakes_fail_when_the_pipeline_is_built(pp, message):
    pp = pp.format(gpt2=repr(support.gpt2()), bert=repr(support.bert()))
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.apply(dataset_of(text=["a"], labels=[[1]]), pp)


@pytest.mark.parametrize("before", ["", "pad(9)|"])
@pytest.mark.parametrize("share, lengths", [(1, {1, 2, 3, 4, 5, 6}), (0.5, {1, 2, 3})])
def test_prefix_split(before, share, lengths):
    rows = [[0, 2, 3, 4, 5, 6, 0], [8, 9], [7], []]
    result = run_batch(f"{before}prefix_split({share})", **seeded(160, labels=rows))
    assert [a + b for a, b in zip(result["inputs"], result["targets"])] == rows * 40
    assert set(map(len, result["targets"][::4])) == lengths
    assert result["targets"][1:4] == [[9], [7], []]


def test_one_of_follows_the_weights_and_the_seeds():
    pp = "one_of(['add_token(1)', '', 'add_token(2)|truncate(2)', 'add_token(3)'], [1, 2, 1, 0])"
    result = run_batch(pp, **seeded(4000, labels=[[7, 8]], other=[1, 2]))
    shares = collections.Counter(map(tuple, result["labels"]))
    assert {row: count / 4000 for row, count in shares.items()} == pytest.approx(
        {(1, 7, 8): 0.25, (7, 8): 0.5, (2, 7): 0.25}, abs=0.025
    )
    assert result["other"] == [1, 2] * 2000
    assert run_both_ways(pp, **seeded(8, labels=[[7, 8]]))["labels"] == result["labels"][:8]


def test_ul2_examples_give_back_their_text():
    modes = {32100: "span_corrupt(0.15, 3)", 32101: "span_corrupt(0.5, 8)", 32102: "prefix_split"}
    strings = [f"{pp}|add_token({mode}, key='inputs')" for mode, pp in modes.items()]
    pp = f"sp_tokenize({support.t5()!r})|one_of({strings})|add_eos(key='targets')"
    result = run_batch(pp, **seeded(30, text=["The quick brown fox jumps over the lazy dog. " * 4]))
    assert len({tuple(row) for row in result["inputs"]}) > 20
    assert {row[0] for row in result["inputs"]} == set(modes)
    for labels, (mode, *inputs), targets in zip(
        result["labels"], result["inputs"], result["targets"]
    ):
        assert targets.pop() == 1
        spans, sentinel = collections.defaultdict(list), None
        for token in targets:
            if token >= 32000:
                sentinel = token
            else:
                spans[sentinel].append(token)
        assert bool(spans[None]) == (mode == 32102)
        assert [t for token in [*inputs, None] for t in spans.get(token, [token]) if t] == labels


def test_one_of_passes_on_padding_and_aligned_features():
    pp = "align('labels', loss_mask=0)|one_of(['pad(4)', 'pad(4, side=\"left\")'])|next_token"
    result = run_both_ways(pp, **seeded(12, labels=[[0, 5, 0]], loss_mask=[[1, 1, 1]]))
    assert set(map(tuple, result["loss_mask"])) == {(1, 1, 0), (0, 1, 1)}
    strings = ["next_token|keep('loss_mask', 'other')"] * 2
    result = run_batch(f"pad(4)|one_of({strings})", **seeded(2, labels=[[0, 5, 0]], other=[1, 2]))
    assert result == {"loss_mask": [[1, 1, 0]] * 2, "other": [1, 2]}


@pytest.mark.slow
def test_one_of_takes_plain_functions_and_checkpoints(tmp_path):
    def doubled():
        return lambda data: {**data, "labels": data["labels"] * 2}

    with tfpp.temporary_ops(doubled=doubled):
        pp = "one_of(['doubled', 'pad(2, truncate=False)'])"
        dataset = dataset_of(**seeded(12, labels=[[1, 2]]))
        expected = batched(pp, dataset)["labels"]
        first, second = (iter(dataset.map(tfpp.get_preprocess_fn(pp))) for _ in "ab")
    next(first)
    tf.train.Checkpoint(it=second).read(tf.train.Checkpoint(it=first).write(str(tmp_path / "it")))
    assert [support.plain(example["labels"]) for example in second] == expected[1:]
    assert set(map(tuple, expected)) == {(1, 2), (2, 4)}


def test_one_of_needs_the_same_features_from_each_string():
    with pytest.raises(tfpp.ConfigError, match="'inputs'"):
        batched("one_of(['', 'prefix_split'])", dataset_of(labels=[[1, 2]]))


@pytest.mark.parametrize("style", ["", "('maxtext')"])
def test_next_token_keeps_padding_of_minus_100_out_of_the_inputs(style):
    result = run_both_ways(f"pad(4, -100)|next_token{style}", labels=[[5, 6]])
    assert result["inputs"] == [[5, 6, 0, 0] if style else [5, 6, 0]]


def test_one_of_takes_strings_that_read_nothing():
    choices = ["setdefault('mode', 1)", "setdefault('mode', 2)"]
    assert set(results(f"one_of({choices})", _seed=list(range(20)), id=[0] * 20)["mode"]) == {1, 2}


@pytest.mark.slow
def test_padding_from_before_one_of_reaches_a_plain_function_and_beyond():
    pp = f"pad(4)|one_of({['own|prefix_split(0)'] * 2})"
    with tfpp.temporary_ops(own=lambda: lambda data: data):
        result = batched(pp, dataset_of(labels=[[5, 6, 0]]))
        assert run_both_ways(pp, labels=[[5, 6, 0]]) == result
    assert (result["inputs"], result["targets"]) == ([[5, 6]], [[0]])


@pytest.mark.filterwarnings("error::tfpp.ConfigWarning")
@pytest.mark.parametrize(
    "ops",
    [
        "rename('segment_ids', 'ids')|next_token|pad(4)",
        "align('labels', segment_ids=0, positions=0)|pad(5)|next_token|rename(ids='segment_ids')",
    ],
)
def test_segment_ids_and_positions_stay_with_the_inputs(ops):
    result = batched(f"pack(4)|{ops}", dataset_of(labels=[[5, 6], [7]]), engine="native")
    assert (result["inputs"], result["ids"]) == ([[5, 6, 7, 0]], [[1, 1, 2, 0]])
    assert (result["positions"], result["loss_mask"]) == ([[0, 1, 0, 0]], [[1, 0, 0, 0]])


def test_next_token_names_segment_ids_that_were_left_behind():
    with pytest.raises(tfpp.ConfigError, match=r"Put align\('labels', segment_ids=0, pos"):
        batched("pack(4)|pad(5)|next_token", dataset_of(labels=[[5, 6], [7]]))
