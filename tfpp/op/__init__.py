"""The interface for writing ops, which tfpp's own ops use too. docs/writing_ops.md is the guide.

An op has two parts. Its factory runs once, when the pipeline is built, and takes the arguments in
the config string. The function that the factory returns is traced, and takes the feature dict.

>>> import tensorflow as tf
>>> @tfpp.op.register("count_words")
... def count_words(key="text"):
...     def count(data):
...         return {"words": tf.size(tf.strings.split(tfpp.op.read_text(data, key)))}
...     return tfpp.op.Map(count, reads=[key], writes=["words"])
>>> int(tfpp.get_preprocess_fn("count_words")({"text": "the cat sat"})["words"])
3

Start at `kinds.py`, which has what an op declares, together with `facts.py` and `effects.py`.

For factories:

    building.py         registers a factory, and tells it what earlier ops declared
    arguments.py        checks its arguments
    token_arguments.py  resolves the keys, the model and the pad value of a token op
    models.py           loads a tokenizer

For their functions:

    context.py          tells a function whether it has a batch, and which results are needed
    reading.py          reads features, with clear errors
    randomness.py       gives random numbers for each example
    padding.py          tells tokens from padding
    per_example.py      runs code that is written for one example on a batch
    lists.py            handles features that hold a list for each example
    aligned.py          moves aligned features along with their tokens
    image_cuts.py       keeps truncation from cutting through an image's tokens
    autograph.py        applies AutoGraph to users' functions
"""

from tfpp.graph.tensors import Features, Tensor
from tfpp.op.aligned import moving
from tfpp.op.arguments import check_choice, check_flags, check_fraction, check_int, check_keys
from tfpp.op.building import (
    all_facts,
    default_key,
    engine_name,
    facts_of,
    hidden_key,
    register,
    vocabulary_of,
    warn,
)
from tfpp.op.context import batch_size, is_batched, is_needed, token_limit
from tfpp.op.effects import Adds, Bounds, Cuts, Describes, Divides, Effect, Locates, Pads, Tokenizes
from tfpp.op.facts import Facts
from tfpp.op.kinds import Expand, Filter, Map, NewRows, Op, Stage
from tfpp.op.models import load_tokenizer
from tfpp.op.padding import Padding
from tfpp.op.per_example import each_example, for_every_example, on_feature
from tfpp.op.randomness import Random
from tfpp.op.reading import example_rank, read, read_sequences, read_text, read_tokens
from tfpp.op.token_arguments import Filler, TokenKeys, pad_value_of, token_keys

__all__ = [
    "Adds",
    "Bounds",
    "Cuts",
    "Describes",
    "Divides",
    "Effect",
    "Expand",
    "Facts",
    "Features",
    "Filler",
    "Filter",
    "Locates",
    "Map",
    "NewRows",
    "Op",
    "Padding",
    "Pads",
    "Random",
    "Stage",
    "Tensor",
    "TokenKeys",
    "Tokenizes",
    "all_facts",
    "batch_size",
    "check_choice",
    "check_flags",
    "check_fraction",
    "check_int",
    "check_keys",
    "default_key",
    "each_example",
    "engine_name",
    "example_rank",
    "facts_of",
    "for_every_example",
    "hidden_key",
    "is_batched",
    "is_needed",
    "load_tokenizer",
    "moving",
    "on_feature",
    "pad_value_of",
    "read",
    "read_sequences",
    "read_text",
    "read_tokens",
    "register",
    "token_keys",
    "token_limit",
    "vocabulary_of",
    "warn",
]
