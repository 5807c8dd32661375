"""Ops on text that need no tokenizer.

`strings.py` changes, formats, joins, measures and hashes texts. `multiple_choice.py` writes the
choices of a question as one text.
"""
