"""The public names. Everything else in the package is private."""

import tfpp.big_vision as big_vision
from tfpp.engines.tokenizer import Tokenizer
from tfpp.ops.models import get_tokenizer
from tfpp.pipeline.apply import apply
from tfpp.pipeline.config_arg import parse_arg
from tfpp.pipeline.encoding import encode
from tfpp.pipeline.export import export
from tfpp.pipeline.function import get_preprocess_fn
from tfpp.records.tfrecords import read_records
from tfpp_registry import ConfigError, InKeyOutKey, Registry, batchable, temporary_ops

__all__ = [
    "ConfigError",
    "InKeyOutKey",
    "Registry",
    "Tokenizer",
    "apply",
    "batchable",
    "big_vision",
    "encode",
    "export",
    "get_preprocess_fn",
    "get_tokenizer",
    "parse_arg",
    "read_records",
    "temporary_ops",
]
