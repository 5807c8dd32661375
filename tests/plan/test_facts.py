"""What one op knows about the features that another wrote."""

import contextlib
import functools
import re

import pytest
import tensorflow as tf

import tfpp
from tests import support, three_ways
from tests.support import plain, run
from tests.three_ways import dataset_of, results
from tfpp import ConfigError, Registry, op
from tfpp.graph import ranges
from tfpp.graph.tensors import to_tensor
from tfpp.plan.build import build_plan
from tfpp.run.on_batch import run_batch

MASK = "mask_tokens(0.5, mask_id=1, vocab_size=99)"
PICK = "choice(inkey='labels', outkey='pick')"
BANGS = [64, 0, 275, 0, 269, 0]  # "a! b! c!" for GPT-2, whose "!" is 0

# Facts are the same for both engines, and the kernel's ops trace far faster.
batched = functools.partial(three_ways.batched, engine="native")


def run_on_batch(pp, **columns):
    """Runs any ops eagerly on one batch, as the loader does. That saves tracing them."""
    batch = {key: to_tensor(column) for key, column in columns.items()}
    seeds = tf.range(len(next(iter(columns.values()))), dtype=tf.int64)
    return plain(run_batch(build_plan(pp, engine="native"), batch, seeds))


@functools.cache
def gpt2_op():
    return Registry.lookup(f"preprocess_ops.bpe_tokenize({support.gpt2()!r})")()


def gpt2(more, texts=("a! b! c!",)):
    with tfpp.temporary_ops(gpt2=gpt2_op):
        return run_on_batch(f"gpt2|{more}", text=texts)


@pytest.mark.parametrize(
    "ops", ["copy('labels', 'inputs')|pack(6)", "pack(6)", "pack(6)|keep('inputs')"]
)
def test_every_packed_feature_is_shifted_within_its_segments(ops):
    rows = [[5, 6, 7], [8, 9]]
    result = run_on_batch(f"{ops}|shift_right(1, key='inputs')", labels=rows, inputs=rows)
    assert result["inputs"] == [[1, 5, 6, 1, 8, 0]]


@pytest.mark.parametrize("ops", ["pack(8)", "pack(8)|keep('labels')", "pad(8, 0)"])
def test_the_pad_id_is_also_a_token(ops):
    result = gpt2(
        f"{ops}|detokenize(outkey='again')|span_corrupt(0, sentinel_id=50000)"
        "|mask_tokens(1.0, mask_id=50256)"
    )
    assert result["mlm_mask"] == [[1] * 6 + [0] * 2]
    assert (result["inputs"], result["again"]) == ([BANGS], [b"a! b! c!"])


@pytest.mark.parametrize(
    ("padded", "fixed"),
    [
        ("bert_tokenize({!r})|pad(2)", "bert_tokenize({!r})|truncate(2)"),
        ("encode({!r}, 2, {})", "encode({!r}, 2, padding=False, {})"),
    ],
)
def test_padding_is_not_packed(tiny_vocab, padded, fixed):
    bare = "add_special_tokens=False"
    with pytest.raises(ConfigError, match=r"pack: .* is padded already.*truncate.*padding=False"):
        build_plan(f"{padded}|pack(5)".format(tiny_vocab, bare))
    rows = run_on_batch(f"{fixed}|pack(5)".format(tiny_vocab, bare), text=["a", "cat sat on"])
    assert rows["segment_ids"] == [[1, 2, 2, 0, 0]]


@pytest.mark.parametrize("padding", ["pad(8, 0)", "pad(8, 50256, side='left')"])
def test_padding_does_not_count_for_a_length(padding):
    result = gpt2(f"{padding}|filter_length(4, 5)", ["a!", "a! b!", "a! b! c!"])
    assert result["text"] == [b"a! b!"]


@pytest.mark.parametrize(("pad_id", "width"), [(0, 4), (-1, 3)])
def test_packed_rows_lose_their_padding_at_either_end(pad_id, width):
    padding = f"pack(3, pad_value={pad_id})|keep('labels')|pad({width}, {pad_id}, side='left')"
    result = run_on_batch(f"{padding}|prefix_split(0)", labels=[[0, 5, 0], [6, 0]])
    assert result["inputs"] == [[0, 5], [6]]


@pytest.mark.parametrize("padding", ["", "pad(9, 50256)", "pad(9, 50256)|own"])
def test_an_eos_that_also_pads_is_kept(padding):
    own = tfpp.InKeyOutKey("labels", "labels")(lambda: tf.identity)
    with tfpp.temporary_ops(own=own):
        result = gpt2(f"add_eos|{padding}|span_corrupt(0, sentinel_id=50000)")
    assert result["inputs"] == [[*BANGS, 50256]]


@pytest.mark.parametrize("ops", ["pack(6, key='labels')", "pad(6, key='labels')"])
def test_labels_are_filled_with_their_ignored_value(tiny_vocab, ops):
    encode = (
        f"encode({tiny_vocab!r}, is_split_into_words=True, return_word_ids=True, padding=False)"
    )
    pp = f"{encode}|word_labels|keep('labels')|{ops}"
    result = run_on_batch(pp, text=[["cats"]], tags=[[4]])
    assert result["labels"] == [[-100, 4, 4, -100, -100, -100]]


@pytest.mark.parametrize(
    "writer", ["label_to_index(['x', 'y'], inkey='tags', outkey='labels')", "own"]
)
def test_writing_a_key_resets_its_facts(writer):
    own = tfpp.InKeyOutKey("tags", "labels")(lambda: tf.strings.length)
    with tfpp.temporary_ops(own=own):
        result = run(f"bpe_tokenize({support.roberta()!r})|{writer}|pad(3)", text="a", tags=["y"])
    assert result["labels"] == [1, 0, 0]


CONCAT = "masked_concat(['p', 'c'], outkey='ids', loss=[0, 1])"


@pytest.mark.parametrize(
    ("ops", "drifts"),
    [
        ("add_bos(1)|pad(6)|pad(6, key='loss')", True),
        ("truncate(2, 'left')|truncate(2, key='loss')", True),
        ("windows(2)", True),
        ("pad(6)|pad(6, key='loss')", False),
        ("truncate(6)|pad(6)|pad(6, key='loss')", False),
        ("add_bos(1)|add_token(0, key='loss')", False),
        ("add_bos(1)|drop('loss')", False),
        ("filter_length(max=6)", False),
        ("add_bos(1)|filter_length(max=6)", True),
        ("rename('loss', 'loss_mask')|next_token", False),
    ],
)
def test_a_drifting_mask_is_refused(ops, drifts):
    refusal = pytest.raises(ConfigError, match=r"align\('ids', loss=0\)")
    with refusal if drifts else contextlib.nullcontext():
        build_plan(f"{CONCAT}|{ops}")


@pytest.mark.filterwarnings("error::tfpp.ConfigWarning")
def test_the_advice_to_align_works():
    result = results(f"{CONCAT}|align('ids', loss=0)|add_bos(1)|pad(6)", p=[[5]], c=[[6, 7]])
    assert (result["ids"], result["loss"]) == ([[1, 5, 6, 7, 0, 0]], [[0, 0, 1, 1, 0, 0]])


@pytest.mark.parametrize(
    ("ops", "advised_ops", "mask"),
    [
        ("pad(6)", "pad(6)", [1, 1, 1, 0, 0, 0]),
        ("add_sep|pad(6)", "add_sep|pad(6, mask_key='attention_mask')", [1, 1, 1, 1, 0, 0]),
    ],
)
def test_the_advice_mends_all_of_encodes_masks_at_once(tiny_vocab, ops, advised_ops, mask):
    encode = f"encode({tiny_vocab!r}, padding=False, return_word_ids=True)"
    with pytest.raises(ConfigError) as error:
        build_plan(f"{encode}|{ops}")
    advice = re.findall(r"Put (.*?\)) after encode", str(error.value))
    result = run("|".join([encode, *advice, advised_ops]), text="cat")
    assert (result["attention_mask"], result["word_ids"]) == (mask, [-1, 0, -1, -1, -1, -1])
    assert result["token_type_ids"] == [0] * 6


def test_aligned_items_may_be_pairs(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r}, offsets_key='at')|align('labels', at=-1)|add_cls|pad(3)"
    assert results(pp, text=["a cat sat", ""])["at"] == [[[-1, -1], [0, 1], [2, 5]], [[-1, -1]] * 3]


@pytest.mark.filterwarnings("error::tfpp.ConfigWarning")
@pytest.mark.parametrize(
    ("ops", "wanted"),
    [
        ("align('labels', w=9)|cast('int64', key='w')", [9, 1, 2, 9]),
        ("align('labels', w=9)|value_range(0, 2, 0, 1, key='w')", [9, 2, 4, 9]),
        ("copy('w', 'v')|align('v', w=9)|align('labels', v=0)", [9, 1, 2, 9]),
        ("copy('w', 'v')|align('labels', v=0)|align('v', w=9)", [9, 1, 2, 9]),
        (
            "align('labels', w=0)|concat(['labels'], outkey='labels')|align('labels', w=9)",
            [9, 1, 2, 9],
        ),
    ],
)
def test_an_aligned_feature_stays_aligned(ops, wanted):
    assert run(f"{ops}|add_bos(1)|pad(4)", labels=[5, 6], w=[1, 2])["w"] == wanted


@pytest.mark.parametrize("ops", ["pad(4)", "shift_right(1)", "add_eos(1)"])
def test_an_aligned_feature_that_was_cut_alone_is_an_error(ops):
    dataset = dataset_of(labels=[[5, 6], [7]], w=[[1, 2], [3]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="`w` is not as long as `labels`"):
        batched(f"align('labels', w=0)|truncate(1, key='w')|{ops}", dataset)


@pytest.mark.parametrize("ops", ["pad(4)", "pad(3)|shift_right(8)|pad(4)"])
def test_aligned_tokens_know_their_padding(ops):
    pp = f"align('labels', other=0)|{ops}|span_corrupt(0, sentinel_id=99, key='other')"
    wanted = [0, 5, 0] if "shift" in ops else [5, 0]
    assert run(pp, labels=[5, 6], other=[5, 0])["inputs"] == wanted


def test_a_converted_feature_needs_a_new_filler():
    pp = "align('labels', tags='O')|label_to_index(['O', 'a'], key='tags')"
    with pytest.raises(
        ConfigError, match=r"'O' cannot fill it\. Give it another filler with align"
    ):
        run(f"{pp}|pad(2)", labels=[5], tags=["a"])
    assert run(f"{pp}|align('labels', tags=-1)|pad(2)", labels=[5], tags=["a"])["tags"] == [1, -1]


def test_a_mask_that_drifts_into_next_token_is_refused():
    concat = CONCAT.replace("loss=", "loss_mask=")
    with pytest.raises(ConfigError, match=r"align\('ids', loss_mask=0\)"):
        build_plan(f"{concat}|add_bos(1)|pad(6)|pad(6, key='loss_mask')|next_token")


def test_align_and_rename_name_their_mistakes():
    with pytest.raises(ConfigError, match="'loss' is not as long as 'labels'"):
        run("align('labels', loss=0)", labels=[1, 2], loss=[1])
    with pytest.raises(ConfigError, match="cannot do the same to 'loss'"):
        build_plan("align('labels', loss=0)|concat(['labels', 'more'])")
    with pytest.raises(ConfigError, match="rename: there is no feature 'txt'"):
        run("rename('txt', 'a')", text="")
    assert run("rename(a='b', b='a')", a=1, b=2) == {"a": 2, "b": 1}


def test_an_op_that_calls_truncate_sees_every_token(tiny_vocab):
    def count_and_cut():
        cut = Registry.lookup("preprocess_ops.truncate(3)")()
        return lambda data: cut({**data, "count": tf.size(data["labels"])})

    with tfpp.temporary_ops(count_and_cut=count_and_cut):
        result = run(f"bert_tokenize({tiny_vocab!r})|count_and_cut|add_sep", text="cat " * 10)
    assert (result["count"], result["labels"]) == (10, [6, 6, 6, 3])


def test_a_factory_may_build_on_a_tokenizer_op(tiny_vocab):
    def framed():
        names = (f"bert_tokenize({tiny_vocab!r}, outkey='ids')", "add_cls")
        first, second = (Registry.lookup(f"preprocess_ops.{name}")() for name in names)
        return lambda data: second(first(data))

    with tfpp.temporary_ops(framed=framed):
        assert run("framed|add_sep", text="cat")["ids"] == [2, 6, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    "nested",
    [
        lambda: tfpp.get_preprocess_fn("draw"),
        lambda: tfpp.batchable(tfpp.get_preprocess_fn("draw")),
        lambda: lambda data: tfpp.get_preprocess_fn("draw")(data),
    ],
    ids=["per example", "batchable", "built while traced"],
)
def test_a_nested_pipeline_follows_the_seed(nested):
    def draw():
        random = op.Random()
        return op.Map(lambda _: {"x": random.uniform()}, [], ["x"], batchable=True)

    dataset = tf.data.Dataset.from_tensors({"x": 0.0}).repeat(3)
    with tfpp.temporary_ops(nested=nested, draw=draw):
        first, again, other = (
            batched("nested", dataset, batch_size, seed=seed)["x"]
            for batch_size, seed in [(3, 0), (2, 0), (3, 1)]
        )
    assert first == again and len({*first, *other}) == 6


@pytest.mark.parametrize(
    "ops",
    [
        "copy('id', '_seed')",
        "copy('id', '_seed')|keep('labels')",
        "copy('id', '_seed')|keep('labels')|filter_length(1)",
        "copy('id', '_seed')|keep('labels')|own",
    ],
)
def test_random_ops_follow_the_latest_seed_feature(ops):
    rows = tf.constant([list(range(1000))] * 2)
    with tfpp.temporary_ops(own=lambda: lambda data: data):
        result = batched(f"{ops}|{PICK}", dataset_of(labels=rows, id=[7, 8]), seed=5)
    assert result["pick"] == [run(PICK, labels=rows[0], _seed=seed)["pick"] for seed in (7, 8)]
    assert result["pick"][0] != result["pick"][1]
    assert not any(key.startswith("_tfpp") for key in result)


def test_padded_lists_of_texts_take_another_token(tiny_vocab):
    result = results(f"bert_tokenize({tiny_vocab!r})|pad(2)|add_cls", text=[["cat", "a dog"], []])
    assert result["labels"] == [[[2, 6, 0], [2, 12, 13]], []]


@pytest.mark.parametrize(
    "ops",
    [
        "pad(6, -100)",
        "add_token(70000)",
        "shift_right(-1)",
        "pack(6, pad_value=-1)",
        "to_tensor(-1)",
    ],
)
def test_a_value_that_does_not_fit_is_an_error(ops):
    with pytest.raises(ConfigError, match=r"does not fit uint16.*cast\('int64'\)"):
        run_on_batch(f"cast('uint16')|{ops}", labels=[[5], []])
    assert run_on_batch(f"cast('uint16')|cast('int64')|{ops}", labels=[[5], []])


@pytest.mark.parametrize(
    "ops",
    [
        MASK,
        "pack(9)",
        "windows(2)",
        "span_corrupt(sentinel_id=9)",
        pytest.param("encode(V)", marks=pytest.mark.slow),
    ],
)
def test_too_many_tokens_are_refused(tiny_vocab, ops, monkeypatch):
    monkeypatch.setattr(ranges, "_MAX_ITEMS", 5)
    plan = build_plan(ops.replace("(V)", f"({tiny_vocab!r})"), engine="portable")
    batch = {"labels": tf.ragged.constant([[5, 6, 7]] * 2), "text": ["a cat sat"] * 2}
    with pytest.raises(tf.errors.InvalidArgumentError, match="Lower the batch size"):
        run_batch(plan, batch, tf.zeros([2], tf.int64))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ops", "wanted"),
    [
        ("vocab_lookup(['b', 'a'], key='x')", 1),
        ("label_to_index(['a'], key='x')", 0),
        ("setdefault('s', [1, 1])|shift_right(9, segment_key='s', inkey='s', outkey='x')", [9, 1]),
        ("regex_tokenize([('a', 'b')], key='x')", [b"b"]),
    ],
)
def test_ops_run_in_a_tf1_graph(ops, wanted):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert plain(session.run(tfpp.get_preprocess_fn(ops)({"x": "a"})["x"])) == wanted


def test_windows_do_not_copy_a_text_that_nothing_needs(tiny_vocab):
    seen = []

    # This op declares that it reads nothing, so it sees what is left of an unneeded feature.
    def look(data):
        tf.numpy_function(seen.extend, [data["text"]], [])
        return {}

    with tfpp.temporary_ops(look=lambda: op.Map(look, reads=(), batchable=True)):
        batched(
            f"windows(4, model={tiny_vocab!r})|look|keep('input_ids')", dataset_of(text=["a " * 6])
        )
    assert seen == [b""] * 3


def test_what_a_plan_needs_of_its_input(tiny_vocab):
    plan = build_plan(f"rename('body', 'text')|bert_tokenize({tiny_vocab!r})|pack(8)")
    assert plan.reads == {"body"}
    assert plan.needs("weights") and not plan.needs("url", is_sequence=False)
    assert not build_plan("keep('a')").needs("b")


def test_a_tokenizer_stops_early_across_unrelated_ops(tiny_vocab):
    def limit(ops):
        return build_plan(f"bert_tokenize({tiny_vocab!r})|{ops}").steps[0].token_limit

    assert limit("lower(key='title')|add_cls|pad(8)") == 8
    assert limit("copy('labels', 'all')|pad(8)") is limit("truncate(8, 'left')") is None


def test_a_declared_op_may_set_only_what_it_declares():
    with (
        tfpp.temporary_ops(sly=lambda: op.Map(lambda data: {"b": 1}, writes=["a"])),
        pytest.raises(ConfigError, match="sly: it sets 'b'"),
    ):
        run("sly", a=0)


def test_a_function_of_one_feature_sees_one_example():
    def mirror():
        return op.on_feature(lambda image: image[:, ::-1], "image", "image")

    with tfpp.temporary_ops(mirror=mirror):
        images = tf.constant([[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
        assert results("mirror", image=images)["image"] == [[[2, 1], [4, 3]], [[6, 5], [8, 7]]]


def test_a_function_that_moves_tokens_sees_one_example():
    def backwards():
        def move(items, _=None):
            return items[::-1]

        return op.moving(op.token_keys(), move, lambda _, ids: {"labels": move(ids)}, [])

    with tfpp.temporary_ops(backwards=backwards):
        result = results("align('labels', w=0)|backwards", labels=[[5, 6], [7]], w=[[1, 2], [3]])
    assert result == {"labels": [[6, 5], [7]], "w": [[2, 1], [3]]}


@pytest.mark.slow
def test_pack_keeps_a_value_for_each_segment():
    columns = {"labels": [[5], [6, 6], [7], [8]], "id": ["a", "b", "c", "d"], "w": [1, 2, 3, 4]}
    pp = "pack(5, max_segments=3, per_segment=['id', 'w'], pad_value={'w': -1})"
    result = batched(pp, dataset_of(**columns))
    assert result["labels"] == [[5, 6, 6, 7, 0], [8, 0, 0, 0, 0]]
    assert result["id"] == [[b"a", b"b", b"c"], [b"d", b"", b""]]
    assert result["w"] == [[1, 2, 3], [4, -1, -1]]
    result = batched("pack(2, split=True, per_segment=['w'])", dataset_of(**columns))
    assert result["w"] == [[1, 2], [2, 3], [4]]


@pytest.mark.parametrize(
    ("ops", "wanted"),
    [
        # The windows are [5, 6, 7], [8, 9] and [4, 4]. Each segment then starts with a 1.
        ("pack(4)", [[1, 5, 6, 0], [1, 8, 1, 4]]),
        ("pack(4, split=True)", [[1, 5, 6, 1], [1, 1, 4, 0]]),
    ],
)
def test_ops_of_every_kind_run_as_one_function_of_a_batch(ops, wanted):
    rows, seeds = tf.ragged.constant([[5, 6, 7, 8, 9], [3], [4, 4]]), tf.range(3, dtype=tf.int64)
    plan = build_plan(f"filter_length(2)|windows(3)|{ops}|shift_right(1)", engine="native")
    specs = tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int64)
    function = tf.function(
        lambda ids, seeds: run_batch(plan, {"labels": ids}, seeds), specs, autograph=False
    )
    assert plain(function(rows, seeds)["labels"]) == wanted
    assert plain(function(rows[:0], seeds[:0])["labels"]) == []


@pytest.mark.parametrize("collection", [list, set])
def test_the_order_of_facts_does_not_depend_on_the_hash_seed(collection):
    keys = list("abcdefghijklmnop")
    with tfpp.temporary_ops(many=lambda: op.Map(dict, writes=collection(keys))):
        assert list(build_plan("many").facts) == keys


MASK_WITH_INDICES = "mask_tokens(0.3, max_predictions=2)"
ENCODE = (
    "encode({vocab!r}, padding=False, return_offsets_mapping=True, return_sequence_ids=True)"
    "|align('input_ids', offset_mapping=0, sequence_ids=-1)"
    "|drop('attention_mask', 'token_type_ids')"
)


@pytest.mark.parametrize(
    "move", ["add_bos(7)", "pad(200, side='left')", "truncate(3)", "add_sep|pad(4)"]
)
@pytest.mark.parametrize(
    ("start", "locate", "key"),
    [
        ("bert_tokenize({vocab!r})", MASK_WITH_INDICES, "masked_lm_positions"),
        (ENCODE, "answer_span", "start_positions"),
    ],
)
def test_indices_that_a_later_op_outdates_are_refused(tiny_vocab, start, locate, key, move):
    start = start.format(vocab=tiny_vocab)
    name = locate.partition("(")[0]
    with pytest.raises(ConfigError, match=f"'{key}' holds places.*Put {name} after"):
        build_plan(f"{start}|{locate}|{move}")
    build_plan(f"{start}|{move}|{locate}")
    build_plan(f"{start}|{locate}|{move}|keep('labels', 'input_ids')")


def test_indices_stay_right_when_tokens_are_only_appended(tiny_vocab):
    start = f"bert_tokenize({tiny_vocab!r})|truncate(6)|{MASK_WITH_INDICES}"
    start += "|drop('mlm_mask', 'mlm_targets')"
    build_plan(f"{start}|add_sep|pad(8)|pad(8, side='left')")
    with pytest.raises(ConfigError, match="holds places"):
        build_plan(f"{start}|pad(8, side='left')")


def test_a_missing_key_inside_a_dict_names_flatten():
    answers = {"labels": {"ids": tf.constant([1, 2])}}
    with pytest.raises(ConfigError, match="put `flatten` first"):
        run("truncate(1, key='a/labels/ids')", a=answers)
    assert run("flatten|truncate(1, key='a/labels/ids')", a=answers)["a/labels/ids"] == [1]
