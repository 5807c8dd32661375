"""Turns ids back into text, in the same way whichever engine made them.

Every kind of decoder is first reduced to one table, a `Spelling`, which says what each id adds to
the text. Start at spelling.py.

    spelling.py       makes that table, with added_tokens.py
    detokenizer.py    applies it with graph ops, with byte_fallback.py and moses.py
    in_python.py      applies it in Python, which is faster for a few texts
    unknown_text.py   recovers the text of unknown tokens from their offsets
"""
