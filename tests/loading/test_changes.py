"""Runs that end, start at a step, or go on with another config."""

import collections
import functools
import runpy
import shutil

import numpy as np
import pytest

import tfpp
from tests import support
from tests.loading.support import (
    all_tokens,
    assert_same,
    column,
    documents,
    global_batches,
    numbered,
    small_sizes,  # noqa: F401
    take,
    tokens,
)
from tests.reading.saving import save
from tfpp.data.loading import digests
from tfpp.data.loading.position import digest

SLOW = pytest.mark.slow


def source(path, examples, **settings):
    return dict(files=save(path, examples), **settings)


def shares(numbers, bounds):
    return np.bincount(np.digitize(numbers, bounds), minlength=len(bounds) + 1) / len(numbers)


def test_weights_follow_their_schedule_and_a_source_keeps_its_place(tmp_path):
    data = {
        "a": source(tmp_path / "a.jsonl", numbered(600), weight=[(0, 3), (20, 0), (40, 1)]),
        "b": source(tmp_path / "b.jsonl", numbered(200, 5000), weight=1),
    }
    found = column(global_batches({"data": data, "batch_size": 20}, 70), "n")
    for part, expected in zip(np.split(found, [400, 800]), [0.75, 0, 0.5]):
        assert shares(part, [5000])[0] == pytest.approx(expected, abs=0.01)
    assert sorted(found[found < 5000][:590]) == sorted(set(found[found < 5000][:590]))


@pytest.mark.parametrize(
    "pp",
    ["pack(16, split=True)", *(pytest.param(pp, marks=SLOW) for pp in ("pack(16)", "pad(12)"))],
)
def test_each_source_goes_on_from_where_it_was_after_changes(tmp_path, caplog, pp):
    a = source(tmp_path / "a.jsonl", documents(500), window_mb=0.01)
    b, c = (
        source(tmp_path / "b.parquet", documents(400, 3001)),
        source(tmp_path / "c.jsonl", documents(19, 5001)),
    )
    stages = [
        {"data": {"a": {**a, "weight": 1}, "b": {**b, "weight": 1}}, "batch_size": 8},
        {
            "data": {"0": {**c, "weight": 1}, "a": {**a, "weight": 9}, "b": {**b, "weight": 0}},
            "batch_size": 12,
        },
        {"data": {"a": {**a, "weight": 1}, "renamed": {**b, "weight": 5}}, "batch_size": 6},
    ]
    start, rows = None, []
    for stage, hosts in zip(stages, [1, 2, 1]):
        config = {**stage, "pp": pp}
        if start is not None:
            with pytest.raises(
                tfpp.ConfigError, match=r"weights .* batch size .* allow_changes=True"
            ):
                tfpp.iterate(config, start=start)
        batches = global_batches(config, 9, hosts, start=start, allow_changes=True)
        start, rows = batches[-1]["_position"], [*rows, *column(batches, "labels").tolist()]
    assert "the source '0' is new" in caplog.text
    assert "1 of its sources is gone" in caplog.text
    for name, alone, numbers in [("a", a, range(1, 1501)), ("b", b, range(3001, 3901))]:
        found = [row for row in rows if row[0] // 100 in numbers]
        expected = global_batches({"data": {name: alone}, "pp": pp, "batch_size": len(found)}, 1)
        assert found == expected[0]["labels"].tolist()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pack(16, split=True)", "pack(64, split=True)"),
        pytest.param("pack(16)", "pad(12)", marks=SLOW),
        ("pad(12)", "pack(16)"),
    ],
)
def test_other_ops_skip_nothing_and_repeat_at_most_one_group(tmp_path, before, after):
    saved = documents(500)
    config = {
        "data": source(tmp_path / "a.jsonl", saved, window_mb=0.05),
        "batch_size": 8,
        "epochs": 1,
    }
    first = global_batches({**config, "pp": before}, 23)
    rest = global_batches({**config, "pp": after}, start=first[-1]["_position"], allow_changes=True)
    counts = collections.Counter(
        np.concatenate([column(part, "labels").ravel() for part in (first, rest)])
    )
    assert sorted(counts.keys() - {0}) == all_tokens(saved)
    repeated = {token // 100 for token, count in counts.items() if token and count > 1}
    # A group has about 6,000 bytes, and an example about 65.
    assert len(repeated) <= (0 if "pad" in before else 110)


@pytest.mark.parametrize(
    ("pack", "respelt"),
    [
        ("pack(16, split=True)", "pack( split=True, length=16 )"),
        pytest.param("pack(16)", "pack(16, split=False)", marks=pytest.mark.exhaustive),
    ],
)
def test_changing_only_the_second_half_repeats_nothing(tmp_path, caplog, pack, respelt):
    config = {"data": source(tmp_path / "a.jsonl", documents(400)), "batch_size": 8}
    batches = global_batches({**config, "pp": pack}, 14)
    changed = {**config, "pp": f"{respelt}|copy('labels', 'again')"}
    rest = global_batches(changed, 10, start=batches[3]["_position"], allow_changes=True)
    assert column(rest, "again").tolist() == column(batches[4:], "labels").tolist()
    assert "has other ops." in caplog.text


FILTERS = """
LIMIT = 30

def make(divisor):
    return lambda example: example["n"] % divisor == 0

def is_small(example, scale=1):
    return example["n"] * scale < LIMIT
"""


def import_filters(path, code):
    path.write_text(code)
    return runpy.run_path(str(path))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["pre_filter_fn", pytest.param("post_filter_fn", marks=SLOW)])
def test_a_position_notices_a_filter_function_that_is_added_removed_or_changed(tmp_path, key):
    config = {"data": save(tmp_path / "a.jsonl", numbered(50)), "batch_size": 4}
    make = import_filters(tmp_path / "filters.py", FILTERS)["make"]
    first, second = global_batches({**config, key: make(2)}, 2)
    assert_same(global_batches({**config, key: make(2)}, 1, start=first["_position"]), [second])
    unfiltered = next(tfpp.iterate(config))
    for batch, function in [(first, make(3)), (first, None), (unfiltered, make(2))]:
        with pytest.raises(tfpp.ConfigError, match="has other ops"):
            tfpp.iterate({**config, key: function}, start=batch["_position"])
    # The old position counts rows that the new filter does not make, so the group starts again.
    changed = {**config, key: make(5)}
    rest = global_batches(changed, 3, start=second["_position"], allow_changes=True)
    assert sorted(column(rest, "n")[:10]) == list(range(0, 50, 5))


def test_a_filter_function_is_known_by_its_code_and_values_but_not_its_layout(tmp_path):
    def describe(name, old="", new=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        return digests.describe_function(import_filters(path, FILTERS.replace(old, new))[name])

    original = describe("is_small")
    assert describe("is_small", " < LIMIT", "<(  # A comment.\n LIMIT)") == original
    assert describe("is_small", "def make", "\n\nOTHER = 1\ndef make") == original
    for old, new in [("<", "<="), ("30", "31"), ('"n"', '"m"'), ("scale=1", "scale=2")]:
        assert describe("is_small", old, new) != original
    is_small = import_filters(tmp_path / "filters.py", FILTERS)["is_small"]
    one, other = (digests.describe_function(functools.partial(is_small, scale=n)) for n in (2, 3))
    assert one != other
    # Stored positions hold this digest, so it must be the same on every version of Python.
    assert digest(original) == -154046324


def test_a_position_from_another_run_is_refused(tmp_path, tiny_vocab):
    def config(folder, pp="pad(4)", weight=1, **others):
        data = {name: {"files": str(folder / "a.txt"), "weight": 1, **others} for name in "ab"}
        data["a"]["weight"] = weight
        pp = f"bert_tokenize({str(folder / 'vocab.txt')!r})|{pp}"
        return {"data": data, "pp": pp, "batch_size": 4}

    def refuses(cause, start, seed=0, allow_changes=False, **changes):
        with pytest.raises(tfpp.ConfigError, match=cause):
            tfpp.iterate(
                config(moved, **changes), seed=seed, start=start, allow_changes=allow_changes
            )

    (tmp_path / "a.txt").write_text("the cat\na dog\nran\n")
    first, second = global_batches(config(tmp_path), 2)
    start = first["_position"]
    moved = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + "moved"))
    same = config(moved, "pad( length=4, side='right' )", 1.0)
    assert_same(global_batches(same, 1, start=start.reshape(2, 2, -1).tolist()), [second])
    refuses("different steps", np.concatenate([start[:2], second["_position"][2:]]))
    refuses("version 3", start + np.eye(1, start.shape[1], dtype=int))
    refuses("damaged", start + np.eye(1, start.shape[1], 20, dtype=int))
    refuses("the '_position' of a batch", "3")
    refuses("pass the '_position'", 3, allow_changes=True)
    refuses("'a' has other ops", start, pp="pad(5)")
    refuses("the weights", start, weight=2)
    refuses("another seed", start, seed=1, allow_changes=True)
    refuses("which was 256 MB", start, window_mb=8, allow_changes=True)
    (moved / "vocab.txt").write_text("\n".join(support.TINY_TOKENS[::-1]))
    refuses("other vocabularies", start)
    (moved / "a.txt").write_text("the dog\na cat\nran\n")
    refuses("other files.* as a new source", start, allow_changes=True)


@pytest.mark.slow
def test_a_setting_that_no_tokenizer_reads_may_change(tmp_path):
    model = shutil.copytree(support.gpt2(), tmp_path / "gpt2")
    config = {
        "data": "examples/data/documents.jsonl",
        "pp": f"bpe_tokenize({str(model)!r})|pack(33, split=True)",
        "batch_size": 2,
    }
    config["data"] = str(support.ROOT / config["data"])
    first, second = global_batches(config, 2)
    settings = (model / "config.json").read_text()
    (model / "config.json").write_text(settings.replace("{", '{"transformers_version": "9",', 1))
    assert_same(global_batches(config, 1, start=first["_position"]), [second])


def test_sources_leave_as_they_run_out_and_the_last_batch_is_filled(tmp_path):
    data = {
        "a": source(tmp_path / "a.jsonl", numbered(101), weight=5),
        "b": source(tmp_path / "b.parquet", numbered(333, 1000), weight=1, epochs=2),
        "c": source(tmp_path / "c.jsonl", numbered(50, 2000), weight=1, window_mb=0.001),
    }
    config = {"data": data, "batch_size": 16, "epochs": 3}
    batches = global_batches(config, hosts=2)
    expected = [*range(101)] * 3 + [*range(1000, 1333)] * 2 + [*range(2000, 2050)] * 3
    assert sorted(column(batches, "n")) == sorted(expected)
    assert batches[-1]["_mask"].tolist() == [True] * 15 + [False]
    assert all(batch["_mask"].all() for batch in batches[:-1])
    assert tfpp.count(config) == (484, len(batches), {"a": 101, "b": 333, "c": 50})
    assert_same(take(tfpp.load(config)), batches)
    # The first source runs out during step 26.
    for step in (26, 27, len(batches) - 1):
        assert_same(global_batches(config, start=step), batches[step:])
    for step in (26, len(batches) - 1):
        assert_same(global_batches(config, start=batches[step]["_position"]), batches[step + 1 :])
    more = global_batches(
        {**config, "epochs": 4}, start=batches[-1]["_position"], allow_changes=True
    )
    assert sorted(column(more, "n")) == [*range(101), *range(2000, 2050)]


def test_without_weights_sources_that_end_mix_by_their_sizes(tmp_path):
    data = {
        "a": save(tmp_path / "a.jsonl", numbered(900)),
        "b": save(tmp_path / "b.jsonl.gz", [{"n": 1000, "text": "x" * 99}] * 100),
    }
    found = column(global_batches({"data": data, "batch_size": 100, "epochs": 2}), "n")
    for part in np.split(found, 4):
        assert shares(part, [1000])[1] == pytest.approx(0.1, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pp", ["pack(16, split=True)", pytest.param("filter_length(min=4)|pack(16)", marks=SLOW)]
)
def test_count_and_a_step_agree_with_packed_batches(tmp_path, pp):
    data = {
        "a": source(tmp_path / "a.jsonl", documents(200), weight=[(0, 1), (9, 4)], window_mb=0.008),
        "b": source(tmp_path / "b.jsonl", documents(80, 2001), weight=1),
    }
    config = {"data": data, "pp": pp, "batch_size": 8}
    one, two = (global_batches({**config, "epochs": epochs}, seed=3) for epochs in (1, 2))
    assert tfpp.count(config, seed=3)[:2] == (len(column(one, "labels")), len(one))
    assert tfpp.count({**config, "epochs": 2}, seed=3).steps == len(two)
    assert sorted(tokens(two)) == sorted(tokens(one) * 2)
    assert_same(global_batches({**config, "epochs": 2}, seed=3, start=22), two[22:])
    # An endless run has the same rows until a source of the finite one runs out.
    endless = global_batches(config, 2, seed=3, start=11)
    assert column(endless, "labels").tolist() == column(two[11:13], "labels").tolist()


def test_a_far_step_is_addressed_without_a_replay(tmp_path):
    data = {
        "a": source(tmp_path / "a.array_record", numbered(1000), weight=[(0, 1), (500_000, 3)]),
        "b": source(tmp_path / "b.jsonl", numbered(77, 5000), weight=1, epochs=60),
    }
    config = {"data": data, "batch_size": 1024, "pp": "keep('n', '_epoch')"}
    near = global_batches(config, 12)  # b runs out during step 9.
    assert_same(global_batches(config, 2, start=10), near[10:])
    (batch,) = global_batches(config, 1, start=10**6)
    # All but b's 4,620 rows came from a.
    assert batch["_epoch"].tolist() == [(1024 * 10**6 - 4620 + row) // 1000 for row in range(1024)]


@pytest.mark.parametrize(
    "kind",
    ["jsonl.gz", "parquet", "array_record", pytest.param("jsonl", marks=pytest.mark.exhaustive)],
)
def test_slices_divide_a_source(tmp_path, kind):
    parts = np.split(np.array(numbered(334)), [100, 332])
    files = [save(tmp_path / f"{i}.{kind}", list(part), group=30) for i, part in enumerate(parts)]
    for split, expected in [
        ("[:99%]", range(331)),
        ("[99%:]", range(331, 334)),
        ("[101:-200]", range(101, 134)),
    ]:
        config = {
            "data": {"files": files, "split": split, "window_mb": 0.001},
            "batch_size": 50,
            "epochs": 1,
        }
        assert sorted(column(global_batches(config), "n")) == list(expected)
    assert column(take(tfpp.load_eval(config)), "n").tolist() == list(expected)
    assert tfpp.count(config).examples == len(expected)


def test_the_loader_offers_an_id_the_epoch_and_the_source(tmp_path):
    saved = [{"n": n, "options": [0, 1, 2]} for n in range(40)]
    data = {"b": save(tmp_path / "b.jsonl", saved), "a": save(tmp_path / "a.parquet", saved)}
    config = {"data": data, "batch_size": 10, "epochs": 3, "pp": "choice_no_replacement('options')"}
    assert set(next(tfpp.iterate(config))) == {"n", "options", "_mask", "_position"}
    config["pp"] += "|keep('n', 'options', '_id', '_epoch', '_source')"
    ids = []
    for seed in (0, 1):
        batches = global_batches(config, seed=seed)
        rows = list(
            zip(*(column(batches, key) for key in ("_source", "n", "options", "_epoch", "_id")))
        )
        every = [(source, n, k) for source in (0, 1) for n in range(40) for k in range(3)]
        assert (
            sorted(row[:3] for row in rows) == sorted((*row[:2], row[3]) for row in rows) == every
        )
        ids.append({(*row[:2], row[4]) for row in rows})
    assert ids[0] == ids[1]
    assert len({row[2] for row in ids[0]}) == len(ids[0]) == 80


def test_a_packed_row_has_its_source_and_the_data_keeps_its_own_id(tmp_path):
    data = {
        name: save(tmp_path / f"{name}.jsonl", documents(50, first))
        for name, first in [("a", 1), ("b", 1001)]
    }
    for pack in ("pack(16)", "pack(16, split=True)"):
        (batch,) = global_batches(
            {"data": data, "pp": f"{pack}|keep('labels', '_source')", "batch_size": 8}, 1
        )
        assert batch["_source"].tolist() == (batch["labels"][:, 0] > 100_000).tolist()
    own = {"data": save(tmp_path / "c.jsonl", [{"_id": 7}]), "pp": "keep('_id')", "batch_size": 1}
    assert next(tfpp.iterate(own))["_id"].tolist() == [7]
