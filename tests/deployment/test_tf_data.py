"""Each example arrives exactly once, whatever users do around `apply`'s dataset."""

import collections
import functools
import itertools

import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops import distribute

import tfpp
from tests.support import plain

SERVICE = tf.data.experimental.service
POLICIES = tf.data.experimental.AutoShardPolicy
NUMBERS = range(10, 22)
PICK = "choice(inkey='labels', outkey='pick')"
# Example n is n % 3 + 1 tokens, each n. Each string also has the lengths that it lets through.
STRINGS = {
    "plain": ("pad(3)", {1, 2, 3}),
    "random": (f"pad(3)|{PICK}", {1, 2, 3}),
    "filter": (f"filter_length(2)|{PICK}", {2, 3}),
    "windows": (f"windows(2)|pad(2)|{PICK}", {1, 2, 3}),
    "split": (f"pack(4, split=True)|{PICK}", {1, 2, 3}),
    "pack": (f"pack(4, buffer_rows=2)|{PICK}", {1, 2, 3}),
}


def on_strings(*names, slow=()):
    """Runs a test on these strings. It runs on the others only under `-m exhaustive`."""
    marks = dict.fromkeys(STRINGS, pytest.mark.exhaustive)
    marks.update(dict.fromkeys(names, ()), **dict.fromkeys(slow, pytest.mark.slow))
    cases = [pytest.param(name, marks=mark) for name, mark in marks.items()]
    return pytest.mark.parametrize("name", cases)


each_string = on_strings(*STRINGS)
each_kind = on_strings("random", "filter", "windows", "pack")


def example(line):
    number = tf.strings.to_number(line, tf.int32)
    return {"labels": tf.fill([number % 3 + 1], number)}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    for index in range(4):
        (folder / f"{index}.txt").write_text("\n".join(map(str, NUMBERS[index::4])))
    return sorted(map(str, folder.iterdir()))


def applied(name, lines, **options):
    # The dataset stages are the same for both engines, and the kernel's ops trace far faster.
    pp = STRINGS[name][0]
    return tfpp.apply(lines.map(example), pp, batch_size=2, engine="native", **options)


@pytest.fixture(scope="module")
def batches(files):
    """Returns a function from a string's name to its dataset, which is built only once."""
    return functools.cache(lambda name: applied(name, tf.data.TextLineDataset(files)))


def tokens(*datasets):
    rows = (plain(batch["labels"]) for batch in itertools.chain(*datasets))
    return collections.Counter(id_ for batch in rows for row in batch for id_ in row if id_)


def expected(name, numbers=NUMBERS):
    return {n: n % 3 + 1 for n in numbers if n % 3 + 1 in STRINGS[name][1]}


def auto_sharded(dataset, policy):
    """What `experimental_distribute_dataset` gives each of two workers."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = policy
    return [distribute._AutoShardDataset(dataset.with_options(options), 2, i) for i in range(2)]


@each_kind
@pytest.mark.parametrize(
    "policy", ["AUTO", *(pytest.param(name, marks=pytest.mark.slow) for name in ("FILE", "DATA"))]
)
def test_auto_sharding(batches, name, policy):
    policy = POLICIES[policy]
    # TensorFlow does not look for files behind the `scan` that `pack` uses.
    if (name, policy) == ("pack", POLICIES.FILE):
        with pytest.raises(tf.errors.NotFoundError, match="shardable source"):
            auto_sharded(batches(name), policy)
    else:
        assert tokens(*auto_sharded(batches(name), policy)) == expected(name)


def test_sharding_by_file_reads_only_those_files(batches):
    first, _ = auto_sharded(batches("random"), POLICIES.AUTO)
    assert tokens(first) == expected("random", [*NUMBERS[0::4], *NUMBERS[2::4]])


@pytest.fixture(scope="module")
def service():
    config = SERVICE.DispatcherConfig(worker_addresses=["localhost:%port%"] * 2)
    dispatcher = SERVICE.DispatchServer(config)
    address = dispatcher.target.split("://")[1]
    # Stopping a worker waits for its next heartbeat.
    settings = SERVICE.WorkerConfig(address, "localhost:%port%", heartbeat_interval_ms=500)
    workers = [SERVICE.WorkerServer(settings) for _ in "ab"]
    yield dispatcher.target
    for server in (*workers, dispatcher):
        server.stop()


@pytest.mark.slow
@pytest.mark.listens
@on_strings("random", "pack")
@pytest.mark.parametrize("policy", ["FILE", "DATA", "FILE_OR_DATA", "HINT", "DYNAMIC"])
def test_the_service(files, service, name, policy):
    lines = tf.data.Dataset.from_tensor_slices(files).flat_map(tf.data.TextLineDataset)
    if policy == "HINT":
        lines = lines.shard(tf.data.experimental.SHARD_HINT, tf.data.experimental.SHARD_HINT)
    served = applied(name, lines).apply(SERVICE.distribute(SERVICE.ShardingPolicy[policy], service))
    if (name, policy) == ("pack", "FILE"):
        with pytest.raises(tf.errors.OpError, match="shardable source"):
            tokens(served)
    else:
        assert tokens(served) == expected(name)


@on_strings("random", "windows")
def test_shard_cache_and_sampling(batches, name):
    halves = [batches(name).shard(2, index) for index in range(2)]
    cached = tf.data.Dataset.sample_from_datasets(halves, seed=0).cache()
    assert tokens(cached) == tokens(cached) == expected(name)


@on_strings("random", slow=["split"])
def test_inside_interleave(files, name):
    shards = tf.data.Dataset.from_tensor_slices(files).enumerate()
    mixed = shards.interleave(
        lambda index, path: applied(name, tf.data.TextLineDataset(path), seed=index)
    )
    assert tokens(mixed) == expected(name)


@pytest.mark.slow
@pytest.mark.parametrize("argument", ["seed", "host_index"])
def test_a_tensor_seeds_as_its_value_does(argument):
    def picks(value):
        same = tf.data.Dataset.from_tensors({"labels": tf.range(10_000)})
        return tfpp.apply(same, PICK, **{argument: value}).map(lambda data: data["pick"])

    traced = list(map(plain, tf.data.Dataset.range(2).flat_map(picks)))
    assert traced == [plain(next(iter(picks(value)))) for value in range(2)]
    assert traced[0] != traced[1]


@pytest.mark.slow
@on_strings("random", slow=["windows"])
def test_ignore_errors_loses_only_the_bad_examples(name):
    lines = tf.data.Dataset.from_tensor_slices(
        [*map(str, NUMBERS[:5]), "x", *map(str, NUMBERS[5:])]
    )
    examples = lines.map(example).map(
        lambda data: {**data, "kind": tf.as_string(data["labels"][0])}
    )
    known = [str(number) for number in NUMBERS if number not in (11, 14, 15, 16)]
    pp = f"label_to_index({known}, key='kind')|{STRINGS[name][0]}"
    dataset = tfpp.apply(examples, pp, batch_size=2, engine="native")
    result = list(dataset.prefetch(1).ignore_errors())
    assert tokens(result) == expected(name, map(int, known))
    assert {len(plain(batch["labels"])) for batch in result[:-1]} == {2}


def test_ignore_errors_keeps_999_of_1000():
    texts = tf.data.Dataset.from_tensor_slices({"labels": ["1"] * 500 + ["x"] + ["2"] * 499})
    assert len(list(tfpp.apply(texts, "str_to_int").ignore_errors())) == 999
    whole = tfpp.apply(texts, "str_to_int", batch_size=333, drop_remainder=True).ignore_errors()
    assert whole.element_spec["labels"].shape == [333] and len(list(whole)) == 3


@each_kind
@pytest.mark.parametrize("batch_size", [None, 2])
def test_tuples(name, batch_size):
    pairs = tf.data.Dataset.range(10, 14).map(lambda n: (example(tf.as_string(n)), n))
    if name not in ("plain", "random"):
        with pytest.raises(tfpp.ConfigError, match="Put them into the feature dict"):
            tfpp.apply(pairs, STRINGS[name][0], batch_size=batch_size)
        return
    result = tfpp.apply(pairs, STRINGS[name][0], batch_size=batch_size)
    result = result if batch_size else result.batch(2)
    assert [plain(y) for _, y in result] == [[10, 11], [12, 13]]
    assert tokens(x for x, _ in result) == expected(name, range(10, 14))


@on_strings("random", "filter")
def test_cardinality(name):
    examples = tf.data.Dataset.range(10, 15).map(lambda n: example(tf.as_string(n)))
    result = tfpp.apply(examples, STRINGS[name][0])
    if name in ("plain", "random"):
        assert (len(result), len(result.batch(2))) == (5, 3)
    else:
        assert result.cardinality() == tf.data.UNKNOWN_CARDINALITY


def restores_at_every_step(dataset, path, steps):
    """Checks that restoring changes no element, and returns the elements."""
    whole = list(map(plain, itertools.islice(dataset, steps)))
    iterator, other = iter(dataset), iter(dataset)
    for wanted in whole:
        tf.train.Checkpoint(iterator=iterator).write(str(path))
        # The other iterator is a step behind, so only restoring can bring it to this point.
        iterator, other = other, iterator
        tf.train.Checkpoint(iterator=iterator).read(str(path))
        assert plain(next(iterator)) == wanted
    return whole


@pytest.mark.slow
@each_string
def test_restore_at_every_step(batches, name, tmp_path):
    assert tokens(restores_at_every_step(batches(name), tmp_path / "c", 99)) == expected(name)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [None, 2])
def test_restore_after_batches_that_a_filter_empties(batch_size, tmp_path):
    lengths = tf.data.Dataset.from_tensor_slices([2, 2] + [1] * (4 if batch_size else 600))
    examples = lengths.map(lambda size: {"labels": tf.range(1, size + 1)}).repeat()
    result = tfpp.apply(examples, "filter_length(2)", batch_size=batch_size)
    assert len(restores_at_every_step(result, tmp_path / "c", 4)) == 4


@pytest.mark.parametrize("name", ["plain", "random"])
def test_symbolic_checkpoints(name, tmp_path):
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = True
    lines = tf.data.Dataset.from_tensor_slices(list(map(str, NUMBERS[:6])))
    result = restores_at_every_step(applied(name, lines).with_options(options), tmp_path / "c", 9)
    assert tokens(result) == expected(name, NUMBERS[:6])


@pytest.mark.slow
def test_records_as_the_source(tmp_path):
    from tfpp.cli.main import main

    (tmp_path / "in.jsonl").write_text("".join(f'{{"labels": [{n}]}}\n' for n in NUMBERS))
    arguments = ["run", "--pp=", f"{tmp_path}/in.jsonl", f"--output={tmp_path}/out.tfrecord"]
    assert main([*arguments, "--shards=4"]) == 0
    records = tfpp.read_records(f"{tmp_path}/out*")
    result = tfpp.apply(records, STRINGS["random"][0], batch_size=2)
    for policy in (POLICIES.AUTO, POLICIES.FILE, POLICIES.DATA):
        assert tokens(*auto_sharded(result, policy)) == dict.fromkeys(NUMBERS, 1)
