"""A tokenizer as plain data, the same whatever files it came from. Start at description.py."""
