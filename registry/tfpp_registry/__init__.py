"""The registry and the config-string language. Imports no TensorFlow."""

from tfpp_registry.errors import ConfigError, ConfigWarning
from tfpp_registry.helpers import maybe_repeat, parse_name
from tfpp_registry.keys import InKeyOutKey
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
