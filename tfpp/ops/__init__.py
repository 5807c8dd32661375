"""The op factories. Importing this package registers them."""

from tfpp.ops import detokenize, masking, regex_tokenize, select, sequence, tokenize  # noqa: F401
