"""Runs the kernel's core, without TensorFlow, under sanitizers.

python -m tests.kernel                 seeded inputs, with address + undefined and with thread
python -m tests.kernel fuzz SECONDS    libFuzzer (needs clang++); put what it finds in inputs/
python -m tests.kernel rows [SECONDS]  only the ops on rows: seeded, or under libFuzzer
python -m tests.kernel images [SECONDS]  the same for the ops on images
"""

import concurrent.futures
import os
import pathlib
import random
import shutil
import subprocess
import sys
import tempfile

import tfpp
from tests import support, zoo
from tests.images.files import every_kind
from tests.kernel import specs
from tests.zoo import compare, texts
from tfpp.tokenizers.description import common_steps
from tfpp.tokenizers.engines import stored_format

HERE = pathlib.Path(__file__).parent
KERNEL = support.ROOT / "tfpp" / "kernel"
SOURCES = [path for path in sorted(KERNEL.rglob("*.cc")) if path.parent.name != "tensorflow"]
# Kept inputs pick a tokenizer by its place here, so add new ones in place of a repeat.
MODELS = [model for model in zoo.MODELS if model.name.startswith("small-")]
MODELS += [zoo.BY_NAME["flan-t5-small"], zoo.BY_NAME["siglip"]]


def write_tokenizers(folder):
    vocab = support.write_tiny_vocab(folder)
    arguments = [model.arguments for model in MODELS]
    arguments += [(vocab, {"never_split": ["cat"]}), (vocab, {"normalize": "tf_text"})]
    arguments += [(path, {}) for path in specs.with_every_kind_of_step()]
    (folder / "tokenizers").mkdir()
    for index, (path, options) in enumerate(arguments):
        description = tfpp.get_tokenizer(path, **options).description
        (folder / "tokenizers" / f"{index:02}").write_bytes(stored_format.serialize(description))
    for index, name in enumerate(common_steps.PATTERNS, len(arguments)):
        (folder / "tokenizers" / f"{index:02}").write_bytes(specs.with_scanner(name))
    return folder / "tokenizers"


def write_inputs(folder, count):
    """Random texts, the same with random bytes, and damage to the tokenizer; see one_input.h."""
    rng = random.Random(0)
    added = [token for model in MODELS[:-2] for token in compare.added_tokens(model)]
    inputs = shutil.copytree(HERE / "inputs", folder / "inputs")
    for number, text in enumerate(texts.random_texts(count, 0, sorted(set(added)), longest=80)):
        data = bytearray(text.encode())
        for _ in range(rng.choice([0, 0, 3, 30]) if data else 0):
            data[rng.randrange(len(data))] = rng.randrange(256)
        damages = rng.randint(1, 2) if number % 5 == 0 else 0
        header = rng.randbytes(2) + bytes([247 + damages]) + rng.randbytes(5 * damages)
        (inputs / f"seeded-{number}").write_bytes(header + data * (40 if number % 100 == 1 else 1))
    return inputs


def build(folder, main, compiler, sanitizers, sources=SOURCES):
    """Compiles everything as one file, as the real build does."""
    program = folder / sanitizers.replace(",", "-")
    flags = ["-std=c++17", "-O1", "-g1", "-Wall", "-Wextra", "-Werror", "-ffp-contract=off"]
    flags += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
    subprocess.run(
        [compiler, *flags, f"-I{KERNEL}", "-pthread", "-o", program, "-xc++", "-"],
        input="".join(f'#include "{path}"\n' for path in [*sources, HERE / main]).encode(),
        check=True,
    )
    return program


def run_seeded(folder):
    compiler = os.environ.get("CXX", "c++")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(build, folder, "seeded.cc", compiler, sanitizers)
            for sanitizers in ("address,undefined", "thread")
        ]
        arguments = [write_tokenizers(folder), write_inputs(folder, 3000), "4"]
        for program in (future.result() for future in builds):
            print(f"{program.name}: ", end="", flush=True)
            subprocess.run([program, *arguments], check=True)


def fuzz(folder, seconds):
    program = build(folder, "fuzzer.cc", "clang++", "fuzzer,address,undefined")
    options = [f"-max_total_time={seconds}", "-max_len=2048", "-timeout=20", "-rss_limit_mb=4096"]
    environment = {**os.environ, "TFPP_TOKENIZERS": str(write_tokenizers(folder))}
    subprocess.run([program, *options, write_inputs(folder, 1000)], env=environment, check=True)


def run_rows(folder, seconds=None):
    """These ops are headers that share nothing between calls, so threads would add nothing."""
    checks = "address,undefined,float-cast-overflow"
    if seconds is None:
        command = [build(folder, "rows_seeded.cc", os.environ.get("CXX", "c++"), checks, [])]
    else:
        program = build(folder, "rows_fuzzer.cc", "clang++", f"fuzzer,{checks}", [])
        command = [program, f"-max_total_time={seconds}", "-len_control=0", "-timeout=20"]
    subprocess.run(command, check=True)


def run_images(folder, seconds=None):
    """Each first input is the number of an op in image_calls.h, and then a sound file."""
    inputs = folder / "images"
    inputs.mkdir()
    for number, (name, file) in enumerate(every_kind().items()):
        for op in range(2 if name.startswith(("GIF", "BMP")) else 1):
            (inputs / f"{number}-{op}").write_bytes(bytes([op]) + file)
    checks = "address,undefined,float-cast-overflow"
    if seconds is None:
        command = [build(folder, "images_seeded.cc", os.environ.get("CXX", "c++"), checks, [])]
    else:
        program = build(folder, "images_fuzzer.cc", "clang++", f"fuzzer,{checks}", [])
        command = [program, f"-max_total_time={seconds}", "-max_len=4096", "-timeout=20"]
    subprocess.run([*command, inputs], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:2] == ["fuzz"]:
            fuzz(pathlib.Path(scratch), int(sys.argv[2]))
        elif sys.argv[1:2] == ["rows"]:
            run_rows(pathlib.Path(scratch), *sys.argv[2:])
        elif sys.argv[1:2] == ["images"]:
            run_images(pathlib.Path(scratch), *sys.argv[2:])
        else:
            run_rows(pathlib.Path(scratch))
            run_images(pathlib.Path(scratch))
            run_seeded(pathlib.Path(scratch))
