"""The registry and the config-string language. Imports no TensorFlow."""

from tfpp_registry.errors import ConfigError
from tfpp_registry.keys import InKeyOutKey
from tfpp_registry.registry import Registry, temporary_ops
from tfpp_registry.traits import batchable

__all__ = ["ConfigError", "InKeyOutKey", "Registry", "batchable", "temporary_ops"]
