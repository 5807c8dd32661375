"""Writes token files as each program does, from its published layout and without tfpp."""

import itertools
import pathlib
import random
import struct

import numpy as np

EOS = 7


def documents(count, longest=40, first=10):
    """Documents of very uneven lengths that end in EOS. The other ids ascend."""
    rng, ids = random.Random(count), itertools.count(first)
    sizes = [rng.randint(0, longest * (10 if rng.random() < 0.03 else 1)) for _ in range(count)]
    return [[*itertools.islice(ids, size), EOS] for size in sizes]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


def raw(path, docs, dtype="uint16"):
    np.array(flat(docs), dtype).tofile(path)


def llm_c(path, docs, dtype="uint16"):
    header = np.zeros(256, "<i4")
    header[:3] = *{"uint16": (20240520, 1), "uint32": (20240801, 7)}[dtype], len(flat(docs))
    pathlib.Path(path).write_bytes(header.tobytes() + np.array(flat(docs), dtype).tobytes())


def npy(path, docs, dtype="int64"):
    np.save(path, np.array(flat(docs), dtype))


def datatrove(path, docs, dtype="uint16"):
    raw(path, docs, dtype)
    np.cumsum(list(map(len, docs))).astype("<u8").tofile(f"{path}.index")
    pathlib.Path(f"{path}.metadata").write_text("gpt2|2")


def megatron(path, docs, dtype="uint16", sentence=None, marks_documents=True):
    """With `sentence`, a document is sequences of that length, and an empty one has none."""
    raw(path, docs, dtype)
    parts = [
        [doc[at : at + sentence] for at in range(0, len(doc), sentence)] if sentence else [doc]
        for doc in docs
    ]
    sizes = np.array([len(sequence) for sequence in flat(parts)], "<i4")
    offsets = (np.cumsum(sizes) - sizes).astype("<i8") * np.dtype(dtype).itemsize
    firsts = np.cumsum([0, *map(len, parts)] if marks_documents else [0]).astype("<i8")
    code = {"uint16": 8, "int32": 4, "int64": 5}[dtype]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sizes), len(firsts))
    content = header + sizes.tobytes() + offsets.tobytes() + firsts.tobytes()
    pathlib.Path(path).with_suffix(".idx").write_bytes(content)
