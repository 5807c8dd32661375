"""Builds a plan from a config string: its ops as steps, with the facts between them.

A plan lets tfpp refuse a wrong config, and skip needless work, before it sees any data. Start at
`build.py`. `steps.py` and `plan.py` define its result, and each other file answers one question:

    needs.py             Which features are still needed after each step?
    limits.py            Where may a tokenizer stop early?
    ordering.py          Which steps can wait for the batch, or for a host's own rows?
    fusing.py            May the steps use the kernel's ops on rows?
    drift.py             Do masks and indices still line up with their tokens?
    misplaced_tokens.py  Is a special token likely to be misplaced?
    identity.py          Do two config strings do the same?
"""
