"""The cases of tests/ops/test_every_op.py. Each module here has a list named CASES."""

import dataclasses
from typing import Callable

import tensorflow as tf

TEXTS = [
    "The cat sat on the mats.",
    "",
    "a dog ran",
    "Straße, 東京 and [MASK] <mask>",
    "the " * 40,
    "cats",
    "A dog sat. A cat ran.",
]


def texts():
    return {"text": tf.constant(TEXTS)}


@dataclasses.dataclass(frozen=True)
class Case:
    """A config string, in which {bert}, {gpt2}, {roberta} and {t5} stand for those models."""

    pp: str
    # Returns the features of a few examples, stacked; ragged ones become vectors of any length.
    features: Callable[[], dict] = texts
    # Whether the default tests also run it through tf.data, and not only eagerly.
    is_traced_by_default: bool = False
