"""The op factories. Importing this package registers them."""

from tfpp.ops import masking, select, sequence, tokenize  # noqa: F401
