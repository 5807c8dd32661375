"""A tokenizer as plain, immutable data, which is the same whatever files it came from.

Start at description.py.

    description.py    `Description`: the tokens, the special tokens and the steps
    steps.py          the steps from text to ids
    decoders.py       the ways from ids back to text
    common_steps.py   builds the steps that several file formats share
    moses.py          builds BioGPT's step
    unicode.py        the Unicode tables from which steps take their sets of characters
    byte_level.py     GPT-2's way to spell bytes as characters

sentencepiece_proto.py has the schema of a .model file, which both reading and decoding need.
"""
