"""The names that ops are written with, tfpp's own included. docs/writing_ops.md shows them."""

from tfpp.graph.tensors import Features, Tensor
from tfpp.op.arguments import check_choice, check_flags, check_fraction, check_int, check_keys
from tfpp.op.building import (
    all_facts,
    default_key,
    engine_name,
    facts_of,
    hidden_key,
    register,
    warn,
)
from tfpp.op.context import batch_size, is_batched, is_needed, token_limit
from tfpp.op.effects import Adds, Bounds, Cuts, Describes, Divides, Effect, Locates, Pads, Tokenizes
from tfpp.op.examples import each_example, for_every_example, on_feature, vocabulary_of
from tfpp.op.facts import Facts
from tfpp.op.kinds import Expand, Filter, Map, NewRows, Op, Stage
from tfpp.op.models import load_tokenizer
from tfpp.op.padding import Padding
from tfpp.op.randomness import Random
from tfpp.op.reading import example_rank, read, read_sequences, read_text, read_tokens
from tfpp.op.token_ops import Filler, TokenKeys, moving, pad_value_of, token_keys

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
