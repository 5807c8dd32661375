"""The public names, which `tfpp/__init__.py` exports.

Two modules are imported only for their effect: `one_of` registers that op, and `stored_pickles`
lets the pickles of earlier releases open.
"""

import tfpp.big_vision as big_vision
import tfpp.formats as formats
import tfpp.op as op
import tfpp.run.one_of
import tfpp.tokenizers.stored_pickles  # noqa: F401
from tfpp.config_arg import parse_arg
from tfpp.data.count_and_locate import count
from tfpp.data.entry_points import iterate, load, load_eval
from tfpp.data.read import read
from tfpp.data.read_records import read_records
from tfpp.data.upgrades.checkpoints import position_from_checkpoint
from tfpp.op.models import get_tokenizer
from tfpp.run.apply import apply
from tfpp.run.encoding import encode
from tfpp.run.export import export
from tfpp.run.function import get_preprocess_fn
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import (
    ConfigError,
    ConfigWarning,
    InKeyOutKey,
    Registry,
    batchable,
    maybe_repeat,
    parse_name,
    temporary_ops,
)

__all__ = [
    "ConfigError",
    "ConfigWarning",
    "InKeyOutKey",
    "Registry",
    "Tokenizer",
    "apply",
    "batchable",
    "big_vision",
    "count",
    "encode",
    "export",
    "formats",
    "get_preprocess_fn",
    "get_tokenizer",
    "iterate",
    "load",
    "load_eval",
    "maybe_repeat",
    "op",
    "parse_arg",
    "parse_name",
    "position_from_checkpoint",
    "read",
    "read_records",
    "temporary_ops",
]
