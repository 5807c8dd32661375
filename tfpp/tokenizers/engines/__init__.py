"""A tokenizer description to graph ops."""
