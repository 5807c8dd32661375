"""Stores the facts about a prepared folder's features, and restores them.

Ops rely on facts such as which tokenizer made a feature and where its padding is. With those in the
manifest, ops that run on the folder behave as if they were the rest of the config string that made
it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from tfpp.data.sources.prepared_folder import TOKENIZERS, PreparedFolder, Record
from tfpp.graph.tensors import Features
from tfpp.op import Facts, Map, Padding
from tfpp.op.building import KnownFacts
from tfpp.op.effects import Bounds, Event, max_length_after
from tfpp.op.facts import HIDDEN, ChatImages, EncodingFacts, is_hidden
from tfpp.op.models import read_tokenizer
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.tokenizers.tokenizer import Tokenizer

_CARRIED = "_tfpp_carried"
# The facts that JSON can hold as they are.
_PLAIN_FACTS = ("filler", "is_packed", "may_be_padded", "masked", "loss")


def _stored_name(key: Any) -> Any:
    """Renames a hidden feature, because a later config string numbers its own from 1 again."""
    return f"{HIDDEN}stored_{key[len(HIDDEN) :]}" if is_hidden(key) else key


def keep_hidden_features(plan: Plan) -> Plan:
    """Adds a last step that keeps the hidden features which later ops may need.

    A plan drops its hidden features at the end, so the step copies them into one ordinary feature.
    `unpack_hidden_features` unpacks that.
    """
    known = plan.known

    def iter_referenced(keys: Any) -> Iterator[Any]:
        """Yields the features to which the facts of some keys refer."""
        for facts in map(known.__getitem__, keys):
            yield from [facts.segments] if facts.is_packed else Padding(facts).reads
            yield from filter(is_hidden, facts.aligned)
        for encoding in filter(None, (facts.encoding for _, facts in known.items())):
            yield from (encoding.gaps, encoding.split_words)

    def carry(batch: Features) -> Features:
        visible = [key for key in batch if not is_hidden(key)]
        hidden = sorted(set(filter(is_hidden, iter_referenced(visible))))
        return {_CARRIED: {_stored_name(key): batch[key] for key in hidden if key in batch}}

    reads = list(filter(is_hidden, iter_referenced(known.features)))
    last = Step(Map(carry, reads, [_CARRIED], batchable=True), "prepare", known=known)
    return plan.with_steps([*plan.steps, last])


def unpack_hidden_features(batch: Features) -> Features:
    """Returns a batch with the features that `keep_hidden_features` kept."""
    return {**{key: batch[key] for key in batch if key != _CARRIED}, **batch[_CARRIED]}


def serialize_facts(known: KnownFacts) -> tuple[Record, dict[str, bytes]]:
    """Returns the facts as entries of a manifest, and the files of their tokenizers by name."""
    tokenizers = list(dict.fromkeys(f.tokenizer for _, f in known.items() if f.tokenizer))
    files = {
        f"{TOKENIZERS}/{index}/{name}": data
        for index, tokenizer in enumerate(tokenizers)
        for name, data in _save_tokenizer(tokenizer)
    }
    features = {
        _stored_name(key): _facts_to_json(known[key], tokenizers) for key in sorted(known.features)
    }
    record = {
        "facts": features,
        "token_key": known.token_key,
        "tokenizer_files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    return record, files


def restore_facts(folder: PreparedFolder, manifest: Record) -> KnownFacts:
    """The inverse of `serialize_facts`."""
    if fault := next(find_tokenizer_faults(folder, manifest), None):
        raise folder.damage_error(fault)
    indices = {record["tokenizer"] for record in manifest["facts"].values()} - {None}
    tokenizers = {i: read_tokenizer(folder / f"{TOKENIZERS}/{i}") for i in sorted(indices)}
    features = {
        key: _facts_from_json(key, record, tokenizers) for key, record in manifest["facts"].items()
    }
    return KnownFacts(features, manifest["token_key"])


def find_tokenizer_faults(folder: PreparedFolder, manifest: Record) -> Iterator[str]:
    """Yields a sentence for each of the tokenizers' files that is missing or changed."""
    for name, digest in manifest["tokenizer_files"].items():
        data = folder.read(name)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            yield f"{name} is {'missing' if data is None else 'changed'}."


def _save_tokenizer(tokenizer: Tokenizer) -> list[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(scratch)
        files = sorted(path for path in pathlib.Path(scratch).rglob("*") if path.is_file())
        return [(os.path.relpath(path, scratch), path.read_bytes()) for path in files]


def _facts_to_json(facts: Facts, tokenizers: list[Tokenizer]) -> Record:
    most, encoding = max_length_after(facts.history), facts.encoding
    hidden = {n: _stored_name(getattr(encoding, n)) for n in ("gaps", "split_words") if encoding}
    images = facts.images and facts.images.replace(marks=_stored_name(facts.images.marks))
    return {
        **({"images": dataclasses.asdict(images)} if images else {}),
        "tokenizer": tokenizers.index(facts.tokenizer) if facts.tokenizer else None,
        # This is for programs other than tfpp, which itself uses the tokenizer and `ids`.
        "special_ids": dict(sorted(facts.roles.items())),
        "ids": facts.ids,
        "aligned": list(map(_stored_name, facts.aligned)),
        "segments": _stored_name(facts.segments),
        "encoding": encoding and {**dataclasses.asdict(encoding), **hidden},
        "longest": None if most == math.inf else most,
        **{name: getattr(facts, name) for name in _PLAIN_FACTS},
    }


def _facts_from_json(key: str, record: Record, tokenizers: Mapping[int, Tokenizer]) -> Facts:
    most, encoding = record["longest"], record["encoding"]
    return Facts(
        tokenizers.get(record["tokenizer"]),
        ids=tuple(map(tuple, record["ids"])),
        aligned=tuple(record["aligned"]),
        segments=record["segments"],
        encoding=encoding and EncodingFacts(**{**encoding, "texts": tuple(encoding["texts"])}),
        images=ChatImages(**record["images"]) if "images" in record else None,
        history=() if most is None else (Event("tfpp prepare", Bounds(key, most)),),
        **{name: record[name] for name in _PLAIN_FACTS},
    )
