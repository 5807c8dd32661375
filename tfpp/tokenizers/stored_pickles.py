"""Lets the tokenizers that earlier releases pickled find their classes, which have since moved.

A pickle names each class by its module. Importing this module makes the old names importable, by
putting empty modules that hold only those classes into `sys.modules`. That is the only hook that a
plain `pickle.load` offers. Whoever moves one of these classes after a release must add its released
name here, and nobody may rename their attributes.
"""

from __future__ import annotations

import sys
import types

from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp.tokenizers.tokenizer import Tokenizer

_OLD_MODULES: dict[str, dict[str, type]] = {
    "tfpp.engines": {},
    "tfpp.engines.tokenizer": {"Tokenizer": Tokenizer},
    "tfpp.tokenizers.files": {"File": ModelFile},
    "tfpp.tokenizers.options": {"Options": Options},
    "tfpp.tokenizers.source": {"Options": Options, "Source": TokenizerSource},
}

for _name, _classes in _OLD_MODULES.items():
    sys.modules[_name] = types.ModuleType(_name)
    vars(sys.modules[_name]).update(_classes)
