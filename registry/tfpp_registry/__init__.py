"""The registry of ops, and the language of config strings.

This package imports no TensorFlow, so a config can be parsed without it. `tfpp` exports the same
public names. Start at `registry.py`.

    registry.py            maps names to factories
    language.py            parses a config string into calls
    errors.py              the errors that a user's mistake raises
    refusals.py            refuses configs that would give wrong batches
    reserved.py            the names of ops that a user's op may not take
    in_key_out_key.py      makes an op of a function of one tensor
    traits.py              what a plain function can declare about itself
    big_vision_helpers.py  two functions that ops written for big_vision call
    big_vision_ops.py      the ops of big_vision that tfpp lacks
"""

from tfpp_registry.big_vision_helpers import maybe_repeat, parse_name
from tfpp_registry.errors import ConfigError, ConfigWarning
from tfpp_registry.in_key_out_key import InKeyOutKey
from tfpp_registry.registry import Registry, temporary_ops
from tfpp_registry.traits import batchable

__all__ = [
    "ConfigError",
    "ConfigWarning",
    "InKeyOutKey",
    "Registry",
    "batchable",
    "maybe_repeat",
    "parse_name",
    "temporary_ops",
]
