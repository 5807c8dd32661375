"""The built-in ops. Importing this package registers all of them.

An op is registered as a factory: a function that takes the op's arguments from the config string,
checks them, and returns the function to run with a declaration of what it reads and writes.
`tfpp.op` holds the parts that factories are made of, and docs/writing_ops.md explains them.
`text/strings.py` has the simplest ops, and is the place to start.

Each folder is a family in `tfpp ops`:

    text/         Text to text, or to a number.
    features/     Selecting, joining, reshaping and converting features of any kind.
    tokenizing/   Text to token ids, and back.
    sequences/    Adding, cutting, padding and shifting tokens.
    encoding/     A model's whole input as transformers makes it, and labels for its tokens.
    objectives/   Inputs and targets for pretraining.
    rows/         The ops that change the number of examples, such as `pack`.
    chat/         Conversations, through a model's chat template.
    images/       Decoding, resizing and augmenting images.

A factory's docstring is the op's entry in docs/ops.md. tests/ops/test_reference.py runs the
examples in it that have an `in:` line.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
