"""The number of cores that a process may use, and the kernel's threads under it."""

import os
import subprocess
import sys

import pytest

from tfpp import cores


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("memberships", "files", "wanted"),
    [
        (None, {}, 96),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 96),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "20000000 100000\n"}, 96),
        ("0::/pod/a:b\n", {"pod/a:b/cpu.max": "max 100000\n", "pod/cpu.max": "4000 1000\n"}, 4),
        ("4:cpu,cpuacct:/docker/0f3\n3:cpuset:/\n0::/\n", v1("cpu", 300000), 3),
        ("4:cpu:/job\n", {**v1("cpu", -1), **v1("cpu/job", 800000)}, 8),
        ("4:cpu:/\n3:cpuset:/job\n", {**v1("cpu", -1), **v1("cpu/job", 800000)}, 96),
    ],
)
def test_a_quota_lowers_the_count(tmp_path, monkeypatch, memberships, files, wanted):
    for name, text in {**files, **({"self": memberships} if memberships else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    assert cores.usable_cores() == wanted


# A thread that is started and joined adds to the process's time, but to that of no living thread.
_SHARE_OF_TIME_IN_ENDED_THREADS = """
import os, sys, time
os.sched_getaffinity = lambda _: set(range(int(sys.argv[2])))
import tensorflow as tf
import tfpp

tokenizer = tfpp.get_tokenizer(sys.argv[1], lower_case=True)
texts = tf.constant(["the cat sat on the mat. " * 1000] * 1000)
tokenizer.to_int_tf_op(texts)

def time_in_ended_threads():
    tasks = os.listdir("/proc/self/task")
    living = sum(int(open(f"/proc/self/task/{task}/schedstat").read().split()[0]) for task in tasks)
    return time.process_time() - living / 1e9

before, start = time_in_ended_threads(), time.process_time()
for _ in range(5):
    tokenizer.to_int_tf_op(texts)
print((time_in_ended_threads() - before) / (time.process_time() - start))
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux")
@pytest.mark.parametrize("count", [1, 4])
def test_the_kernel_starts_threads_only_for_usable_cores(tiny_vocab, count):
    command = [sys.executable, "-c", _SHARE_OF_TIME_IN_ENDED_THREADS, tiny_vocab, str(count)]
    share = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (share > 0.2) == (count > 1)
