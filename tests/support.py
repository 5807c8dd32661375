"""Data and helpers that many tests share."""

import atexit
import contextlib
import functools
import gzip
import json
import pathlib
import random
import shutil
import tarfile
import tempfile

import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf

import tfpp

ROOT = pathlib.Path(__file__).parent.parent
# Real corpora and vocabularies, where they lie beside the checkout. Tests on them skip otherwise.
SHARED = ROOT.parent / "shared"
CORPORA = ("captions", "documents", "multilingual")

TINY_TOKENS = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat sat on mat ##s . a dog ran".split()


def write_tiny_vocab(folder):
    path = folder / "vocab.txt"
    path.write_text("\n".join(TINY_TOKENS) + "\n")
    return str(path)


def shared(relative_path):
    if not (SHARED / relative_path).exists():
        pytest.skip(f"needs ../shared/{relative_path}")
    return str(SHARED / relative_path)


def archived(relative_path, name="models"):
    """A path in models.tar.xz, such as "models/gemma-3"; it is unpacked once for all test runs."""
    archive = pathlib.Path(shared(f"data/{name}.tar.xz"))
    folder = pathlib.Path(tempfile.gettempdir(), f"tfpp-test-{name}-{archive.stat().st_size}")
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive) as members:
            members.extractall(f"{scratch}/all", filter="data")
            with contextlib.suppress(OSError):  # Another process may have been quicker.
                pathlib.Path(scratch, "all").rename(folder)
    return str(folder / relative_path)


def published(relative_path):
    """A path in published.tar.xz, such as "exif"."""
    return archived(f"published/{relative_path}", "published")


def model(name):
    return archived(f"models/{name}")


@functools.cache
def hub(repo, file=None):
    """The local path of a hub model's file, or of its folder; faster than hf:// each time."""
    if file:
        return huggingface_hub.hf_hub_download(repo, file)
    names = ["tokenizer*.json", "config.json", "special_tokens_map.json", "added_tokens.json"]
    return huggingface_hub.snapshot_download(repo, allow_patterns=names)


def bert():
    return hub("google-bert/bert-base-uncased")


def gpt2():
    return hub("openai-community/gpt2")


def roberta():
    return hub("FacebookAI/roberta-base")


def smollm():
    return hub("HuggingFaceTB/SmolLM2-135M-Instruct")


def t5():
    return hub("google-t5/t5-small")


@functools.cache
def mask_encoder():
    """Random weights under the names of PaliGemma's, whose file is on Cloud Storage."""
    rng = np.random.default_rng(0)
    layers = {f"encoder.{n}": (8, 8 if n else 1, 4, 4) for n in (0, 2, 4, 6)}
    layers.update({f"encoder.{n}.net.{m}": (8, 8, 3, 3) for n in (8, 9) for m in (0, 2, 4)})
    layers["encoder.10"] = (6, 8, 1, 1)
    weights = {"_vq_vae._embedding": rng.normal(size=(128, 6))}
    for name, shape in layers.items():
        weights[f"{name}.weight"] = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    folder = pathlib.Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    np.savez(folder / "vae.npz", **{name: np.float32(value) for name, value in weights.items()})
    return str(folder / "vae.npz")


@functools.cache
def corpus(name):
    """The texts of a shared corpus, in a fixed shuffled order."""
    with gzip.open(shared(f"data/corpus/{name}.jsonl.gz")) as lines:
        texts = [json.loads(line)["text"] for line in lines]
    random.Random(0).shuffle(texts)
    return texts


def plain(value):
    """Tensors, and dicts of them, as Python lists and numbers."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    return np.asarray(value.numpy() if tf.is_tensor(value) else value, object).tolist()


def run(pp, **features):
    """Runs a config string eagerly on one example, and returns plain values."""
    return plain(tfpp.get_preprocess_fn(pp)(features))


def texts_dataset(texts):
    return tf.data.Dataset.from_tensor_slices({"text": texts})
