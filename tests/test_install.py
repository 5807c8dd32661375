"""Building the wheel, and importing tfpp where the environment is not the one it was built in."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from sentencepiece import sentencepiece_model_pb2

from tests import support
from tests.deployment.processes import run_python
from tfpp.tokenizers.description import sentencepiece_proto


def assert_same_fields(ours, theirs):
    for field in ours.fields:
        other = theirs.fields_by_name[field.name]
        assert (field.number, field.type) == (other.number, other.type), field.name
        assert field.default_value == other.default_value, field.name
        if field.message_type:
            assert_same_fields(field.message_type, other.message_type)
        if field.enum_type:
            numbers = [{v.name: v.number for v in f.enum_type.values} for f in (field, other)]
            assert numbers[0] == numbers[1]


def test_the_model_schema_is_part_of_sentencepieces():
    ours, theirs = sentencepiece_proto.ModelProto, sentencepiece_model_pb2.ModelProto
    assert_same_fields(ours.DESCRIPTOR, theirs.DESCRIPTOR)
    with open(support.hub("google-t5/t5-small", "spiece.model"), "rb") as file:
        data = file.read()
    assert theirs.FromString(ours.FromString(data).SerializeToString()) == theirs.FromString(data)


def test_no_module_needs_sentencepieces_generated_code():
    for path in (support.ROOT / "tfpp").rglob("*.py"):
        assert not re.search(r"import.*sentencepiece\w*_pb2|_model_pb2 import", path.read_text())


def test_the_tensorflow_cpu_command_lists_the_other_dependencies():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]
    page = (support.ROOT / "docs/install.md").read_text()
    command = re.search(r"pip install --no-deps \.\npip install (.*?)```", page, re.DOTALL)[1]
    others = [name for name in project["dependencies"] if not name.startswith("tensorflow")]
    assert sorted(shlex.split(command.replace("\\\n", ""))) == sorted(others)


@pytest.mark.slow
def test_a_kernel_that_cannot_be_loaded_gives_the_portable_engine(tmp_path, tiny_vocab):
    (tmp_path / "tfpp-0.dist-info").mkdir()
    (tmp_path / "tfpp-0.dist-info/METADATA").write_text("Name: tfpp\nVersion: 0\n")
    (tmp_path / "tfpp/kernel").mkdir(parents=True)
    (tmp_path / "tfpp/kernel/libtfpp.so").write_text("built for another machine\n" * 10)
    program = f"""
import tfpp
pp = "bert_tokenize({tiny_vocab!r})"
print(tfpp.get_preprocess_fn(pp)({{"text": "the cats"}})["labels"].numpy().tolist())
tfpp.get_preprocess_fn(pp, engine="native")
"""
    path = os.pathsep.join(map(str, [tmp_path, support.ROOT, support.ROOT / "registry"]))
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "[5, 6, 10]\n"
    assert re.search("Warning: .*cannot be loaded .*invalid ELF.*portable engine", done.stderr)
    assert re.search("ConfigError: .*cannot be loaded", done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "options", "error"),
    [
        ({}, [], "a mistake in the kernel"),
        ({}, ["-C", "wheel.cmake=false"], None),
        ({"CXX": "no-such-compiler"}, [], None),
        ({"CXX": "no-such-compiler", "TFPP_REQUIRE_KERNEL": "1"}, [], "TFPP_REQUIRE_KERNEL is set"),
    ],
    ids=["compile error", "skipped", "no compiler", "no compiler, but required"],
)
def test_only_a_missing_compiler_builds_without_the_kernel(tmp_path, environment, options, error):
    if not shutil.which("uv"):
        pytest.skip("needs uv")
    for name in ("pyproject.toml", "README.md", "LICENSE", "tfpp/kernel/CMakeLists.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(support.ROOT / name, tmp_path / name)
    shutil.copytree(support.ROOT / "registry", tmp_path / "registry")
    (tmp_path / "tfpp/__init__.py").touch()
    (tmp_path / "tfpp/kernel/broken.cc").write_text("#error a mistake in the kernel\n")
    done = subprocess.run(
        ["uv", "build", "--wheel", "--python", sys.executable, *options],
        cwd=tmp_path,
        env={**os.environ, "TFPP_REQUIRE_KERNEL": "", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if error:
        assert done.returncode and error in done.stdout
    else:
        assert done.returncode == 0, done.stdout
        names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
        assert "tfpp/__init__.py" in names and "tfpp/kernel/libtfpp.so" not in names


# Other packages have their own code for Windows, so they are imported before anything is removed.
_WITHOUT_UNIX = """
import importlib, mmap, os, pathlib, select, signal, socket, sys, time
import absl.flags, huggingface_hub, jax, jinja2, keras, pyarrow, rich.console, tensorflow

unix_only = {
    os: "fork forkpty register_at_fork getuid geteuid getgid killpg setsid nice uname sysconf sync "
    "fdatasync pread preadv pwrite readv posix_fadvise posix_fallocate sendfile mkfifo statvfs "
    "chown fchmod wait4 sched_getaffinity sched_setaffinity O_CLOEXEC O_DIRECTORY O_NONBLOCK "
    "O_NOFOLLOW",
    signal: "SIGHUP SIGPIPE SIGKILL SIGALRM SIGCHLD SIGQUIT SIGUSR1 SIGUSR2 SIGSTOP SIGWINCH "
    "SIGVTALRM SIGPROF alarm setitimer pthread_kill pthread_sigmask",
    select: "poll epoll",
    mmap: "PROT_READ PROT_WRITE MAP_SHARED MAP_PRIVATE MADV_RANDOM MADV_SEQUENTIAL",
    socket: "AF_UNIX",
    time: "clock_gettime pthread_getcpuclockid tzset",
}
for module, names in unix_only.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource termios tty".split()))

import tfpp

root = pathlib.Path(tfpp.__file__).parent
for path in root.rglob("*.py"):
    name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    if "beam" not in name and not name.endswith("__main__"):
        importlib.import_module(name)

pathlib.Path("a.txt").write_text("the cats")
pp = "bert_tokenize('vocab.txt')|keep('labels')"
sys.argv[1:] = ["run", "--engine=portable", "--pp", pp, "a.txt", "-o", "b.jsonl"]
assert tfpp.cli.main.main() == 0
config = {"data": "b.jsonl", "pp": "pad(4)", "batch_size": 1, "engine": "portable"}
print(next(iter(tfpp.load(config)))["labels"].numpy().tolist())
"""


@pytest.mark.slow
def test_tfpp_needs_no_name_that_windows_lacks(tmp_path, tiny_vocab):
    assert run_python("-c", _WITHOUT_UNIX, cwd=tmp_path) == "[[5, 6, 10, 0]]\n"
