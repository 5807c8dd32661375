"""The kernel's ops on rows give the same bytes as the graph ops that they replace."""

import functools
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.kernel import stored_row_ops
from tests.marks import exhaustive, slow
from tests.support import plain
from tests.zoo import made, texts
from tfpp.graph import kernel
from tfpp.ops.rows.first_fit import first_fit
from tfpp.plan.build import build_plan
from tfpp.run.on_batch import run_batch
from tfpp.tokenizers.engines import native

BARE = "mask_id=4, vocab_size=40, special_ids=[1, 2, 3]"


def random_rows(rng, count, longest, ids=range(-2, 44)):
    lengths = [
        rng.choice([0, 1, 2, longest, *rng.choices(range(longest), k=6)]) for _ in range(count)
    ]
    values = tf.constant(rng.choices(ids, k=sum(lengths)), tf.int32)
    return tf.RaggedTensor.from_row_lengths(values, tf.constant(lengths, tf.int64))


def kernel_ops_in(graph_def):
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return {node.op for body in bodies for node in body if node.op.startswith("Tfpp")}


def traced(plan, specs):
    function = tf.function(lambda batch, seeds: run_batch(plan, batch, seeds), autograph=False)
    return function.get_concrete_function(specs, tf.TensorSpec([None], tf.int64))


def assert_same(fused, reference, batches, uses):
    """Compares two plans on each batch: in values, in dtypes, and in what is known of shapes."""
    specs = tf.nest.map_structure(
        lambda feature: tf.type_spec_from_value(feature)._unbatch()._batch(None), batches[0]
    )
    ours, theirs = traced(fused, specs), traced(reference, specs)
    assert f"Tfpp{uses}" in kernel_ops_in(ours.graph.as_graph_def())
    assert kernel_ops_in(theirs.graph.as_graph_def()) <= {"TfppTokenize"}
    types = [
        tf.nest.map_structure(tf.type_spec_from_value, f.structured_outputs) for f in (ours, theirs)
    ]
    assert types[0] == types[1]
    for number, batch in enumerate(batches):
        count = next(iter(batch.values())).shape[0]
        seeds = np.random.default_rng(number).integers(-(2**63), 2**63, count)
        assert plain(ours(batch, seeds)) == plain(theirs(batch, seeds))


def assert_same_as_portable(pp, batches, uses):
    assert_same(build_plan(pp, engine="native"), build_plan(pp, engine="portable"), batches, uses)


def assert_same_on_text(pp, batches, uses):
    """The portable engine has no offsets, so here both plans keep the native tokenizer."""
    plan = build_plan(pp)
    reference = plan.with_steps([step.replace(is_fused=False) for step in plan.steps])
    assert_same(plan, reference, batches, uses)


@pytest.mark.parametrize(
    ("pp", "uses"),
    [
        ("truncate(9)|add_token(2)|add_token(3, False)|pad(12, -100, mask_key='m')", "Frame"),
        slow("truncate(5, 'left')|pad(4, 7, side='left', mask_key='m')", "Frame"),
        slow("truncate(0, outkey='none')|pad(0, inkey='labels', outkey='zero')", "Frame"),
        (f"mask_tokens(0.5, {BARE}, max_predictions=7)", "MaskTokens"),
        exhaustive(f"mask_tokens(1, {BARE}, mask_rate=0.1, random_rate=0.7)", "MaskTokens"),
        slow(f"pad(70, 9, side='left')|mask_tokens({BARE}, mask_bos=True, bos_id=2)", "MaskTokens"),
        slow("pad(150)|span_corrupt(sentinel_id=999)", "CorruptSpans"),
        exhaustive("span_corrupt(0.5, 1, sentinel_id=99)", "CorruptSpans"),
        exhaustive("span_corrupt(1, 2.5, sentinel_id=999)", "CorruptSpans"),
        slow("pack(200, pad_value=-1)|shift_right(8)", "FirstFit"),
        slow("pack(31, split=True)|shift_right(8)", "ShiftSegments"),
        ("pack(31, split=True)|next_token", "PackRows"),
        exhaustive("pack(200, pad_value=7)|next_token", "PackRows"),
        exhaustive("truncate(1)|pack(3)|next_token|next_token", "ShortenRows"),
        slow("pad(9, -100)|copy('labels', 'loss_mask')|next_token", "NextTokenMask"),
        slow("pad(1, 50)|next_token", "ShortenRows"),
        exhaustive("pack(200)|next_token('maxtext')", "ShortenRows"),
    ],
)
def test_ops_on_ids(pp, uses):
    rng = random.Random(pp)
    sizes = [(0, 5), (1, 1), (3, 200), (200, 6), (150, 40), (150, 200)]
    assert_same_as_portable(pp, [{"labels": random_rows(rng, *size)} for size in sizes], uses)


def test_next_token_writes_each_feature_straight_from_the_stream():
    specs = {"labels": tf.RaggedTensorSpec([None, None], tf.int32)}
    outputs = traced(build_plan("pack(200)|next_token", engine="native"), specs).outputs
    assert [output.op.inputs[0].op.type for output in outputs] == ["TfppPackRows"] * 5


@pytest.mark.slow
def test_lists_of_sequences():
    rng = random.Random(0)
    lists = tf.RaggedTensor.from_row_lengths(random_rows(rng, 12, 30), [5, 0, 1, 6])
    pp = f"add_token(9)|mask_tokens(0.3, {BARE}, max_predictions=4)|pad(20, outkey='padded')"
    assert_same_as_portable(pp, [{"labels": lists}], "MaskTokens")


@pytest.mark.slow
def test_packing_with_several_lengths_and_types():
    rng, batches = random.Random(0), []
    for count in (0, 1, 300):
        a, b = random_rows(rng, count, 20), random_rows(rng, count, 7)
        pairs, weights = a.with_values(tf.stack([a.values, -a.values], 1)), tf.cast(a, tf.float32)
        batches.append({"a": a, "b": b, "pairs": pairs, "weights": weights, "id": tf.range(count)})
    pp = "align('a', pairs=5, weights=0.5)"
    pp += "|pack({'a': 24, 'b': 9}, max_segments=4, per_segment=['id'])"
    assert_same_as_portable(pp, batches, "PackRows")


@pytest.mark.parametrize("capacities", [[1], [7], [300], [70000], [9, 300, 3]])
def test_first_fit_against_placing_one_by_one(capacities):
    rng = random.Random(0)
    sizes = [
        [rng.randint(1, max(1, c // rng.choice([1, 3]))) for c in capacities] for _ in range(300)
    ]
    free, places = [], {}
    for example in sorted(range(300), key=lambda example: [-size for size in sizes[example]]):
        fitting = (row for row, room in enumerate(free) if (room >= sizes[example]).all())
        places[example] = row = next(fitting, len(free))
        free += [np.array(capacities)] * (row == len(free))
        free[row] -= sizes[example]
    numbers = list(dict.fromkeys(places[example] for example in range(300)))
    with kernel.use_ops(native.ops()):
        rows = first_fit(tf.unstack(tf.constant(sizes), axis=1), capacities)
    assert plain(rows) == [numbers.index(places[example]) for example in range(300)]


FRAGMENTS = ["東京の天気", "สวัสดี", "Ouagadougou" * 4, "the cat", " sat", "😀", "  "]


@functools.cache
def random_texts(count, seed, longest=24):
    return tf.constant(list(texts.random_texts(count, seed, FRAGMENTS * 12, longest)), tf.string)


@pytest.mark.parametrize(
    "pp",
    [
        slow(
            lambda: (
                f"encode({support.bert()!r}, 40)|mask_tokens(whole_word=True, max_predictions=3)"
            )
        ),
        exhaustive(lambda: f"encode({support.roberta()!r}, 40)|mask_tokens(0.4, whole_word=True)"),
        slow(
            lambda: (
                f"bpe_tokenize({support.roberta()!r})|pack(9, split=True)"
                "|mask_tokens(whole_word=True)"
            )
        ),
        exhaustive(
            lambda: (
                f"sp_tokenize({made.small_unigram()!r})"
                "|mask_tokens(0.9, whole_word=True, mask_id=1)"
            )
        ),
    ],
)
def test_whole_words(pp):
    batches = [{"text": random_texts(count, count)} for count in (0, 1, 1500)]
    assert_same_on_text(pp(), batches, "MaskTokens")


@pytest.mark.slow
def test_whole_words_do_not_depend_on_the_row_before():
    """A row may start or end inside a character, where `pack` cut it."""
    pp = f"mask_tokens(0.3, whole_word=True, model={support.roberta()!r})"
    ids = tfpp.get_tokenizer(support.roberta()).to_int("東京の天気ab 語x" * 60)
    rows = np.reshape(ids[: len(ids) // 7 * 7], [-1, 7]).astype(np.int32)
    mask, seeds = tfpp.get_preprocess_fn(pp, batched=True, engine="portable"), np.arange(len(rows))
    forwards = mask({"labels": rows, "_seed": seeds})["mlm_mask"]
    assert plain(forwards) == plain(
        mask({"labels": rows[::-1], "_seed": seeds[::-1]})["mlm_mask"][::-1]
    )


EVERY_OUTPUT = ", ".join(
    f"return_{name}=True"
    for name in ("special_tokens_mask", "offsets_mapping", "word_ids", "sequence_ids")
)


@pytest.mark.parametrize(
    "options",
    [
        exhaustive("16"),
        "21, second='other', padding_side='left', truncation_side='left'",
        slow("30, second='other', padding='longest', pad_to_multiple_of=4"),
        slow("12, second='other', padding=False, add_special_tokens=False"),
    ],
)
def test_encode(options):
    batches = [{"text": random_texts(n, 1, 8), "other": random_texts(n, 2)} for n in (0, 1, 200)]
    assert_same_on_text(f"encode({support.bert()!r}, {options}, {EVERY_OUTPUT})", batches, "Frame")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        slow("second='other', max_first_length=3, padding_side='left'", ""),
        exhaustive("", ", no_answer=-7"),
    ],
)
def test_answer_spans(options, arguments):
    rng, batches = np.random.default_rng(0), []
    for count in (0, 1, 600):
        starts = rng.integers(-2, 40, count)
        ends = starts + rng.integers(-1, 12, count)
        given = {"text": random_texts(count, 1), "other": random_texts(count, 2)}
        batches.append({**given, "start": tf.constant(starts), "end": tf.constant(ends)})
    pp = (
        f"windows(14, 2, model={support.roberta()!r}, {EVERY_OUTPUT}, {options})"
        f"|answer_span('start', end='end'{arguments})"
    )
    assert_same_on_text(pp, batches, "FindAnswers")


@pytest.mark.slow
def test_a_stream_is_the_same_on_both_engines(tmp_path):
    """Examples cross the buffers of `pack`, and masks follow positions in the stream."""
    rng = random.Random(0)
    lines = [
        " ".join(rng.choices(["the", "cats", "a", "mats."], k=rng.randrange(9))) for _ in range(500)
    ]
    pp = (
        f"bert_tokenize({support.write_tiny_vocab(tmp_path)!r})|add_sep|pack(32, buffer_rows=3)"
        "|mask_tokens(whole_word=True)"
    )
    ours, theirs = (
        tfpp.apply(support.texts_dataset(lines), pp, batch_size=7, seed=5, engine=engine)
        for engine in ("native", "portable")
    )
    assert ours.element_spec == theirs.element_spec
    assert list(map(plain, ours)) == list(map(plain, theirs))
    graphs = [
        tf.compat.v1.GraphDef.FromString(x._as_serialized_graph().numpy()) for x in (ours, theirs)
    ]
    assert {"TfppFirstFit", "TfppMaskTokens"} <= kernel_ops_in(graphs[0])
    assert not kernel_ops_in(graphs[1])


def test_a_string_that_tokenizes_nothing_needs_no_kernel(tmp_path):
    pp = f"add_sep(model={support.write_tiny_vocab(tmp_path)!r})|pad(8)|mask_tokens"
    preprocess = tf.function(tfpp.get_preprocess_fn(pp, batched=True))
    traced = preprocess.get_concrete_function(
        {"labels": tf.RaggedTensorSpec([None, None], tf.int32)}
    )
    assert not kernel_ops_in(traced.graph.as_graph_def())


@pytest.mark.parametrize(("version", "op_count"), [(1, 9), (2, 11)])
def test_a_stored_export_gives_what_graph_ops_give(tmp_path, version, op_count):
    shutil.unpack_archive(stored_row_ops.archive(version), tmp_path / "export")
    run, given = (
        tf.saved_model.load(str(tmp_path / "export")).run,
        tf.constant(stored_row_ops.TEXTS),
    )
    assert len(kernel_ops_in(run.concrete_functions[0].graph.as_graph_def())) == op_count
    expected = stored_row_ops.results(
        given, support.write_tiny_vocab(tmp_path), version, fuses=False
    )
    assert plain(run(given)) == plain(expected)
